//! Judges a run by what its callers and its provider saw.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use super::{Call, Caller, Ending, Occupancy, Outcome, Provider};

/// A foreground call is on time if its first output comes this soon and its stream ends whole.
const ON_TIME: Duration = Duration::from_millis(500);

/// Everything that happened in one run.
#[derive(Debug)]
pub struct Record {
    pub start: Instant,
    pub slots: usize,
    pub results: Vec<(Call, Outcome)>,
    pub occupancies: Vec<Occupancy>,
    pub rejections: Vec<Instant>,
}

/// Shares from 0 to 1. All but the first are of the provider's whole slot time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    /// Of the protected calls. `None` if there were none.
    pub on_time: Option<f64>,
    /// Went to background calls, or to foreground calls that were on time.
    pub useful: f64,
    pub background: f64,
    /// Went to background calls that the gateway then stopped. It is no part of the two above.
    pub thrown_away: f64,
}

impl Record {
    pub fn new(start: Instant, slots: usize, results: Vec<(Call, Outcome)>, provider: &Provider) -> Self {
        Self { start, slots, results, occupancies: provider.occupancies(), rejections: provider.rejections() }
    }

    /// Counts the calls that arrive in `window`, and the slot time that lies in it.
    pub fn score(&self, window: &Range<Duration>, is_protected: impl Fn(&Caller) -> bool) -> Score {
        let protected = self.results.iter().filter(|(call, _)| window.contains(&call.at) && is_protected(&call.caller));
        let (calls, on_time) = (protected.clone().count(), protected.filter(|(_, seen)| is_on_time(seen)).count());
        let is_stopped = |seen: &Outcome| !matches!(seen.ending, Ending::Whole | Ending::HungUp);
        let background = self.slot_share(window, |call, seen| is_background(call) && !is_stopped(seen));
        Score {
            on_time: (calls > 0).then(|| on_time as f64 / calls as f64),
            useful: background + self.slot_share(window, |call, seen| !is_background(call) && is_on_time(seen)),
            background,
            thrown_away: self.slot_share(window, |call, seen| is_background(call) && is_stopped(seen)),
        }
    }

    /// The share of the provider's slot time in `window` that went to the calls that count.
    pub fn slot_share(&self, window: &Range<Duration>, counts: impl Fn(&Call, &Outcome) -> bool) -> f64 {
        let (open, close) = (self.start + window.start, self.start + window.end);
        let held =
            |slot: &Occupancy| slot.until.unwrap_or(close).min(close).saturating_duration_since(open.max(slot.from));
        let time: Duration =
            self.served().filter(|(call, seen, _)| counts(call, seen)).map(|(.., slot)| held(slot)).sum();
        time.div_duration_f64(close - open) / self.slots as f64
    }

    /// How many calls reached the provider in `window`, and the share of them that got a 429.
    pub fn attempts(&self, window: &Range<Duration>) -> (usize, f64) {
        let is_inside = |at: &Instant| window.contains(&(*at - self.start));
        let rejected = self.rejections.iter().copied().filter(is_inside).count();
        let attempts = rejected + self.occupancies.iter().map(|slot| slot.from).filter(is_inside).count();
        (attempts, rejected as f64 / attempts as f64)
    }

    /// The calls that got a slot.
    pub fn served(&self) -> impl Iterator<Item = (&Call, &Outcome, &Occupancy)> {
        let by_id: HashMap<_, _> = self.results.iter().map(|(call, seen)| (call.id, (call, seen))).collect();
        self.occupancies.iter().filter_map(move |slot| by_id.get(&slot.call_id).map(|&(call, seen)| (call, seen, slot)))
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
        let rejections = [1, 3, 9, 10].map(|at| start + seconds(at)).into();
        let mut record = Record { start, slots: 4, results: Vec::new(), occupancies: Vec::new(), rejections };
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
            let call = Call { id, at: seconds(from), ..Call::new(Caller::new(class, "acme"), 1) };
            let first_output = Some(Duration::from_millis(first_output_ms));
            let until = until.map(|until| start + seconds(until));
            record.occupancies.push(Occupancy { call_id: id, from: start + call.at, until });
            record.results.push((call, Outcome { ending, first_output, ..Outcome::default() }));
        }

        let window = seconds(2)..seconds(10);
        let score = record.score(&window, |caller| caller.class == "critical");
        let expected =
            Score { on_time: Some(1.0 / 3.0), useful: 10.0 / 32.0, background: 6.0 / 32.0, thrown_away: 4.0 / 32.0 };
        assert_eq!(score, expected);
        assert_eq!(record.attempts(&window), (8, 0.25));
    }
}
