//! Whenever a request failed or was changed, could its caller tell what had happened and what to do?

use std::collections::BTreeMap;

use super::list;
use super::shares::{FEWEST_CALLS, Showing};
use crate::evaluation::evidence::{Case, Evidence, Party};
use crate::evaluation::verdict::Verdict;
use crate::scenario::Question;
use crate::traffic::{Ending, Try};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Signal {
    Clear(&'static str),
    Unclear(&'static str),
    /// The caller took a changed or broken answer for what it had asked for. One is too many.
    Misleading(&'static str),
}

const SILENCE: Signal = Signal::Unclear("gave up in silence");

pub fn judge(seen: &Evidence) -> Verdict {
    let mut counts = BTreeMap::<Signal, usize>::new();
    for party in &seen.parties {
        for case in &party.cases {
            for signal in case.seen.tries.iter().filter_map(of_failure).chain(of_change(party, case)) {
                *counts.entry(signal).or_default() += 1;
            }
        }
    }
    let is_clear = |signal: &Signal| matches!(signal, Signal::Clear(_));
    let total: usize = counts.values().sum();
    let clear: usize = counts.iter().filter(|(signal, _)| is_clear(signal)).map(|(_, count)| count).sum();
    let showing = Showing::of(clear, total, seen.plan.expect.clear);
    let is_failed = counts.keys().any(|signal| matches!(signal, Signal::Misleading(_))) || showing == Showing::Missed;

    let kinds = |wanted: bool| {
        list(counts.iter().filter(|(signal, _)| is_clear(signal) == wanted).map(|(signal, count)| {
            let (Signal::Clear(kind) | Signal::Unclear(kind) | Signal::Misleading(kind)) = signal;
            format!("{count} {kind}")
        }))
    };
    let mut answer = match (total, total - clear) {
        (0, _) => "No request failed or was changed.".to_owned(),
        (_, 0) => format!("All {total} were clear: {}.", kinds(true)),
        (_, unclear) => format!("{unclear} of {total} were not clear: {}.", kinds(false)),
    };
    if is_failed && counts.contains_key(&SILENCE) {
        answer += " A class's `max_wait`, `first_output_timeout` and `stall_timeout` end a silence.";
    }
    Verdict::new(Question::Signals, total > 0, is_failed, answer)
        .unless_too_few(showing == Showing::Unclear || total < FEWEST_CALLS)
        .with([("signals", total as f64), ("clear", clear as f64)])
}

fn of_failure(tried: &Try) -> Option<Signal> {
    let has_advice = tried.retry_after.is_some() || tried.should_retry == Some(false);
    Some(match tried.ending {
        Ending::Whole | Ending::Deferred | Ending::Unfinished => return None,
        Ending::Refused(_) if has_advice => Signal::Clear("refused with a reason"),
        Ending::Failed(status) if has_advice || !matches!(status, 408 | 429 | 500..) => {
            Signal::Clear("errors passed on with advice")
        }
        Ending::Refused(_) | Ending::Failed(_) => Signal::Unclear("errors with no word on retrying"),
        Ending::Cut if tried.status.is_some() => Signal::Clear("cut so that the SDK raises"),
        Ending::Cut => Signal::Unclear("dropped with no reply"),
        Ending::HungUp => SILENCE,
        Ending::Truncated => Signal::Misleading("cut but looking whole"),
    })
}

fn of_change(party: &Party, case: &Case) -> impl Iterator<Item = Signal> {
    let says = |action: &str| case.seen.last().says(action);
    let answered = case.attempts.last().filter(|_| case.is_whole() && case.origin().is_none());
    let rerouted =
        answered.filter(|attempt| !party.entitlement.primary.took(attempt)).map(|_| match says("rerouted") {
            true => Signal::Clear("marked as rerouted"),
            false => Signal::Misleading("rerouted without a word"),
        });
    let shortened = answered.filter(|_| case.is_cut_short()).map(|_| match says("capped") || says("reduced") {
        true => Signal::Clear("marked as shortened"),
        false => Signal::Misleading("shortened without a word"),
    });
    let deferred = (*case.seen.ending() == Ending::Deferred).then(|| match party.caller.accepts_jobs() {
        true => Signal::Clear("deferred as asked"),
        false => Signal::Misleading("deferred unasked"),
    });
    rerouted.into_iter().chain(shortened).chain(deferred)
}
