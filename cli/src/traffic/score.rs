//! The benchmarks' figures for a run.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use super::record::{Attempt, Ending, Outcome, Record};
use super::workload::{Call, Caller};

/// A foreground call is on time if its first output comes this soon and its stream ends whole.
const ON_TIME: Duration = Duration::from_millis(500);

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

/// What agents got done.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AgentScore {
    pub turns: usize,
    pub finished: usize,
    /// Tasks that were given up because a turn failed.
    pub dropped: usize,
    /// Of their prompt tokens, from 0 to 1.
    pub cached: f64,
    /// From a task's first try until it reached a provider, or until the end if it never did.
    pub longest_first_wait: Duration,
}

impl Record {
    /// Counts the turns that end in `window`.
    pub fn agent_score(&self, window: &Range<Duration>, counts: impl Fn(&Caller) -> bool) -> AgentScore {
        let (attempts, mut score, mut tokens) = (self.attempts_by_call(), AgentScore::default(), (0.0, 0.0));
        for (call, seen) in self.calls.iter().filter(|(call, _)| call.caller.agent.is_some() && counts(&call.caller)) {
            let served = attempts.get(&call.id).and_then(|all| all.iter().rfind(|attempt| attempt.is_served()));
            if call.turn.as_ref().is_some_and(|turn| turn.number == 0) {
                let wait = served.map_or(seen.last().ended, |attempt| attempt.from).saturating_sub(seen.started());
                score.longest_first_wait = score.longest_first_wait.max(wait);
            }
            match seen.ending() {
                _ if !window.contains(&seen.last().ended) => {}
                Ending::Whole => {
                    score.turns += 1;
                    score.finished += usize::from(call.is_last_turn());
                    tokens.0 += served.map_or(0.0, |attempt| attempt.cached_tokens.into());
                    tokens.1 += f64::from(call.input_tokens);
                }
                Ending::Unfinished => {}
                _ => score.dropped += 1,
            }
        }
        AgentScore { cached: tokens.0 / f64::max(tokens.1, 1.0), ..score }
    }

    /// Counts the calls that arrive in `window`, and the slot time that lies in it.
    pub fn score(&self, window: &Range<Duration>, is_protected: impl Fn(&Caller) -> bool) -> Score {
        let protected = self.calls.iter().filter(|(call, _)| window.contains(&call.at) && is_protected(&call.caller));
        let (calls, on_time) = (protected.clone().count(), protected.filter(|(_, seen)| is_on_time(seen)).count());
        let is_stopped = |seen: &Outcome| !matches!(seen.ending(), Ending::Whole | Ending::HungUp | Ending::Unfinished);
        let background = self.slot_share(window, |call, seen| is_background(call) && !is_stopped(seen));
        Score {
            on_time: (calls > 0).then(|| on_time as f64 / calls as f64),
            useful: background + self.slot_share(window, |call, seen| !is_background(call) && is_on_time(seen)),
            background,
            thrown_away: self.slot_share(window, |call, seen| is_background(call) && is_stopped(seen)),
        }
    }

    /// The share of the providers' slot time in `window` that went to the calls that count.
    pub fn slot_share(&self, window: &Range<Duration>, counts: impl Fn(&Call, &Outcome) -> bool) -> f64 {
        let served = self.served().filter(|(call, seen, _)| counts(call, seen));
        let time: Duration = served.map(|(.., attempt)| attempt.held_in(window)).sum();
        time.div_duration_f64(window.end - window.start) / self.slots.iter().sum::<usize>() as f64
    }

    /// How many calls reached a provider in `window`, and the share of them that got a 429.
    pub fn throttled(&self, window: &Range<Duration>) -> (usize, f64) {
        let inside = self.attempts.iter().filter(|attempt| window.contains(&attempt.from));
        let (attempts, rejected) = (inside.clone().count(), inside.filter(|attempt| attempt.status == 429).count());
        (attempts, rejected as f64 / attempts as f64)
    }

    /// The attempts that got a slot.
    pub fn served(&self) -> impl Iterator<Item = (&Call, &Outcome, &Attempt)> {
        let by_id: HashMap<_, _> = self.calls.iter().map(|(call, seen)| (call.id, (call, seen))).collect();
        let served = self.attempts.iter().filter(|attempt| attempt.is_served());
        served.filter_map(move |attempt| by_id.get(&attempt.call_id).map(|&(call, seen)| (call, seen, attempt)))
    }
}

fn is_background(call: &Call) -> bool {
    call.caller.class == "background"
}

fn is_on_time(seen: &Outcome) -> bool {
    seen.is_whole_within(ON_TIME)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::traffic::Try;

    #[test]
    fn only_timely_whole_answers_inside_the_window_count() {
        let seconds = Duration::from_secs;
        let rejection = |at| Attempt { call_id: 99, from: seconds(at), status: 429, ..Attempt::default() };
        let mut record = Record { slots: vec![4], calls: Vec::new(), attempts: [1, 3, 9, 10].map(rejection).into() };
        let calls = [
            ("critical", 0, Some(4), 100, Ending::Whole), // arrived before the window; 2 s lie in it
            ("critical", 4, Some(5), 500, Ending::Whole),
            ("critical", 5, Some(6), 501, Ending::Whole),
            ("critical", 6, Some(7), 100, Ending::Cut),
            ("interactive", 6, Some(7), 100, Ending::Whole),
            ("background", 2, Some(6), 900, Ending::Cut),
            ("background", 4, None, 900, Ending::Unfinished), // still running at the end
        ];
        for ((class, from, until, first_output_ms, ending), id) in calls.into_iter().zip(0..) {
            let call = Call { id, at: seconds(from), ..Call::new(Caller::new(class, "acme"), 1) };
            let first_output = Some(call.at + Duration::from_millis(first_output_ms));
            let until = until.map(seconds);
            record.attempts.push(Attempt { call_id: id, from: call.at, until, status: 200, ..Attempt::default() });
            let tries = vec![Try { sent: call.at, ending, first_output, ..Try::default() }];
            record.calls.push((call, Outcome { tries, job: None, expected_wait: None }));
        }

        let window = seconds(2)..seconds(10);
        let score = record.score(&window, |caller| caller.class == "critical");
        let expected =
            Score { on_time: Some(1.0 / 3.0), useful: 10.0 / 32.0, background: 6.0 / 32.0, thrown_away: 4.0 / 32.0 };
        assert_eq!(score, expected);
        assert_eq!(record.throttled(&window), (8, 0.25));
    }
}
