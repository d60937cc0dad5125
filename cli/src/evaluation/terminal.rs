//! A result as the terminal shows it: the verdicts, then a short table.

use std::fmt;

use super::Evaluation;
use super::figures::{CallerFigures, Tally};
use crate::humanize::{paragraph, per_cent, time};
use crate::table::table;

impl fmt::Display for Evaluation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (verdict, number) in self.verdicts.iter().zip(1..) {
            writeln!(out, "{number}. {:40}{}", verdict.question.text(), verdict.finding.word())?;
            writeln!(out, "{}", paragraph(&verdict.answer, "   "))?;
        }
        let (from, until) = (time(self.incident.start), time(self.incident.end));
        writeln!(out, "\nCalls that arrived from {from} to {until}. Useful is whole, on time and not cut short.\n")?;
        let total = &self.weirgate.figures.total;
        let mut header =
            vec!["", "calls", "late", "refused", "failed", "rerouted", "p90 delay", "useful", "first come"];
        header.extend(reliefs(total, total).map(|(name, _)| name));
        let rows = self.weirgate.figures.callers.iter().zip(&self.twin.figures.callers);
        let hidden = rows.len().saturating_sub(Self::MOST_ROWS);
        writeln!(out, "{}", table(&header, rows.take(Self::MOST_ROWS).map(|(ours, twin)| row(ours, twin, total))))?;
        if hidden > 0 {
            writeln!(out, " and {hidden} more callers, which --json lists")?;
        }
        self.least_capacity.iter().try_for_each(|found| writeln!(out, "\n{}", paragraph(&found.to_string(), "")))
    }
}

fn row(ours: &CallerFigures, twin: &CallerFigures, total: &Tally) -> Vec<String> {
    let tally = &ours.tally;
    let failed = tally.failed + tally.cut_short + tally.unfinished;
    let mut row = vec![ours.name.clone()];
    row.extend([tally.calls, tally.late, tally.refused, failed, tally.rerouted].map(|count| count.to_string()));
    let shares = [tally, &twin.tally].map(|tally| tally.useful_share().map(per_cent));
    row.extend([tally.p90_delay.map(time)].into_iter().chain(shares).map(|cell| cell.unwrap_or_else(|| "-".into())));
    row.extend(reliefs(tally, total).map(|(_, count)| count));
    row
}

/// The columns that appear only if some caller has a count in them.
fn reliefs(tally: &Tally, total: &Tally) -> impl Iterator<Item = (&'static str, String)> {
    let all = [("cached", tally.cached, total.cached), ("deferred", tally.deferred, total.deferred)];
    all.into_iter().filter(|(.., total)| *total > 0).map(|(name, count, _)| (name, count.to_string()))
}
