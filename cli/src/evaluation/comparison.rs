//! The same calls and faults under two policies.

use std::fmt;

use serde::Serialize;

use super::Evaluation;
use super::figures::Tally;
use crate::humanize::{money, per_cent, time};
use crate::table::table;

#[derive(Debug, Serialize)]
pub struct Comparison {
    /// The policies' files.
    pub policies: [String; 2],
    pub results: [Evaluation; 2],
}

impl Comparison {
    /// Each caller's tally under each policy. A policy's rules may have given it another class, and so another name.
    fn callers(&self) -> Vec<(&str, [Option<&Tally>; 2])> {
        self.results[0].weirgate.figures.beside(&self.results[1].weirgate.figures)
    }
}

/// The first policy's result in full, and then what the second changes.
impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let ([one, other], [first, second]) = (&self.policies, &self.results);
        writeln!(out, "{first}\nA is {one}, as above. B is {other}.\n")?;
        let verdicts = first.verdicts.iter().zip(&second.verdicts);
        let rows =
            verdicts.map(|(a, b)| [a.question.text(), a.finding.word(), b.finding.word()].map(Into::into).into());
        writeln!(out, "{}\n", table(&["", "A", "B"], rows))?;

        let totals = ("in all", self.results.each_ref().map(|result| Some(&result.weirgate.figures.total)));
        let rows = self.callers().into_iter().take(Evaluation::MOST_ROWS).chain([totals]).map(|(name, tallies)| {
            let columns: [fn(&Tally) -> Option<String>; 3] = [
                |tally| tally.useful_share().map(per_cent),
                |tally| tally.p90_delay.map(time),
                |tally| (tally.cost > 0.0).then(|| money(tally.cost)),
            ];
            let cells = columns.into_iter().flat_map(|cell| tallies.map(|it| it.and_then(cell).unwrap_or("-".into())));
            [name.to_owned()].into_iter().chain(cells).collect()
        });
        writeln!(out, "{}", table(&["", "useful: A", "B", "p90 delay: A", "B", "cost: A", "B"], rows))
    }
}
