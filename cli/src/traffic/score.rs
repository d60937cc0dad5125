//! Judges a run by what its callers and its provider saw.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use super::{Call, Caller, Ending, Occupancy, Outcome};

/// A foreground call is on time if its first output comes this soon and its stream ends whole.
const ON_TIME: Duration = Duration::from_millis(500);

/// Everything that happened in one run.
#[derive(Debug)]
pub struct Record {
    pub start: Instant,
    pub slots: usize,
    pub results: Vec<(Call, Outcome)>,
    pub occupancies: Vec<Occupancy>,
}

/// Shares from 0 to 1. All but the first are of the provider's whole slot time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    /// Of the protected calls. `None` if there were none.
    pub on_time: Option<f64>,
    /// Went to background calls, or to foreground calls that were on time.
    pub useful: f64,
    pub background: f64,
    /// Went to background calls that the gateway then stopped. It is part of the two above.
    pub thrown_away: f64,
}

impl Record {
    /// Counts the calls that arrive in `window`, and the slot time that lies in it.
    pub fn score(&self, window: Range<Duration>, is_protected: impl Fn(&Caller) -> bool) -> Score {
        let protected = self.results.iter().filter(|(call, _)| window.contains(&call.at) && is_protected(&call.caller));
        let (calls, on_time) = (protected.clone().count(), protected.filter(|(_, seen)| is_on_time(seen)).count());

        let (open, close) = (self.start + window.start, self.start + window.end);
        let mut held = HashMap::<u64, Duration>::new();
        for Occupancy { call_id, from, until } in &self.occupancies {
            let until = until.map_or(close, |until| until.min(close));
            *held.entry(*call_id).or_default() += until.saturating_duration_since(open.max(*from));
        }
        let share = |counts: fn(&Call, &Outcome) -> bool| {
            let counted = self.results.iter().filter(|(call, seen)| counts(call, seen));
            let time: Duration = counted.filter_map(|(call, _)| held.get(&call.id)).sum();
            time.div_duration_f64(close - open) / self.slots as f64
        };

        Score {
            on_time: (calls > 0).then(|| on_time as f64 / calls as f64),
            useful: share(|call, seen| is_background(call) || is_on_time(seen)),
            background: share(|call, _| is_background(call)),
            thrown_away: share(|call, seen| {
                is_background(call) && !matches!(seen.ending, Ending::Whole | Ending::HungUp)
            }),
        }
    }
}

fn is_background(call: &Call) -> bool {
    call.caller.class == "background"
}

fn is_on_time(seen: &Outcome) -> bool {
    seen.ending == Ending::Whole && seen.first_output.is_some_and(|after| after <= ON_TIME)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_timely_whole_answers_inside_the_window_count() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let mut record = Record { start, slots: 4, results: Vec::new(), occupancies: Vec::new() };
        let calls = [
            ("critical", 0, Some(4), 100, Ending::Whole), // arrived before the window; 2 s lie in it
            ("critical", 4, Some(5), 500, Ending::Whole),
            ("critical", 5, Some(6), 501, Ending::Whole),
            ("critical", 6, Some(7), 100, Ending::Cut),
            ("interactive", 6, Some(7), 100, Ending::Whole),
            ("background", 2, Some(6), 900, Ending::Cut),
            ("background", 4, None, 900, Ending::HungUp), // still running at the end
        ];
        for ((class, from, until, first_output_ms, ending), id) in calls.into_iter().zip(0..) {
            let call = Call { id, at: seconds(from), caller: Caller::new(class, "acme").into(), output_tokens: 1 };
            let first_output = Some(Duration::from_millis(first_output_ms));
            let until = until.map(|until| start + seconds(until));
            record.occupancies.push(Occupancy { call_id: id, from: start + call.at, until });
            record.results.push((call, Outcome { ending, first_output, ..Outcome::default() }));
        }

        let score = record.score(seconds(2)..seconds(10), |caller| caller.class == "critical");
        let expected =
            Score { on_time: Some(1.0 / 3.0), useful: 14.0 / 32.0, background: 10.0 / 32.0, thrown_away: 4.0 / 32.0 };
        assert_eq!(score, expected);
    }
}
