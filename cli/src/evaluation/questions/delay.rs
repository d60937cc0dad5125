//! Who was kept waiting, and was it within the scenario's limit for the protected and the policy's for all?

use std::time::Duration;

use super::list;
use super::shares::{Callers, FEWEST_CALLS, Showing, falls_short};
use crate::evaluation::evidence::{Case, Evidence};
use crate::evaluation::figures::Tally;
use crate::evaluation::verdict::Verdict;
use crate::humanize::time;
use crate::scenario::Question;

/// A shorter delay can't be told from the trip through a busy gateway.
const NOTICEABLE: Duration = Duration::from_millis(100);
/// How much a wait may seem to pass `max_wait` on a busy machine.
const SLACK: Duration = Duration::from_secs(1);
const WITHIN_MAX_WAIT: f64 = 0.95;

pub fn judge(seen: &Evidence) -> Verdict {
    let (expect, incident) = (&seen.plan.expect, seen.plan.incident());
    let (mut problems, mut answers, mut tries) = (Vec::new(), Callers::default(), Callers::default());
    for party in seen.among(&expect.protected) {
        let cases = party.during(&(incident.start + expect.grace..incident.end));
        let delays: Vec<_> = cases.iter().filter_map(Case::delay).collect();
        let prompt = delays.iter().filter(|delay| **delay <= expect.max_delay).count();
        answers.0.push((prompt, delays.len()));
        if falls_short(prompt, delays.len(), expect.useful) {
            let (name, slow, limit) = (&party.caller.name, delays.len() - prompt, time(expect.max_delay));
            problems.push(format!("{slow} of {} answers to `{name}` were delayed by over {limit}", delays.len()));
        }
    }

    let mut delayed = Vec::new();
    for party in &seen.parties {
        let (name, cases) = (&party.caller.name, party.during(&incident));
        // A repeat may wait for the whole answer to an identical call.
        let is_timed =
            |case: &&Case| case.call.question.is_none() || party.entitlements().all(|own| own.cache.is_none());
        let waits: Vec<_> = cases.iter().filter(is_timed).flat_map(waits).collect();
        let within = waits
            .iter()
            .filter(|wait| party.entitlements().any(|own| **wait <= SLACK + Duration::from(own.class.terms.max_wait)))
            .count();
        tries.0.push((within, waits.len()));
        if falls_short(within, waits.len(), WITHIN_MAX_WAIT) {
            problems.push(format!("`{name}` waited past its `max_wait` {} times", waits.len() - within));
        }
        let p90 = Tally::of([(party, cases)]).p90_delay;
        delayed.extend(p90.filter(|delay| *delay >= NOTICEABLE).map(|delay| (name, delay)));
    }

    let limits = [(&answers, expect.useful, "max_delay"), (&tries, WITHIN_MAX_WAIT, "max_wait")];
    for (callers, share, limit) in limits {
        let (good, all) = callers.small();
        if problems.is_empty() && falls_short(good, all, share) {
            problems.push(format!("callers with few calls each passed `{limit}` {} times of {all}", all - good));
        }
    }
    let is_unclear = limits.iter().any(|(callers, share, _)| callers.worst(*share) == Showing::Unclear);

    let mut answer =
        if problems.is_empty() { String::new() } else { format!("Too long: {}. ", list(problems.clone())) };
    answer += &match list(delayed.iter().map(|(name, delay)| format!("`{name}` {}", time(*delay)))) {
        names if names.is_empty() => {
            format!("Nine in ten of each caller's answers were delayed by under {NOTICEABLE:?}.")
        }
        names => {
            format!("At the 90th percentile: {names}. The protected may be delayed by {}.", time(expect.max_delay))
        }
    };
    Verdict::new(Question::Delay, !delayed.is_empty(), !problems.is_empty(), answer)
        .unless_too_few(is_unclear || tries.calls() < FEWEST_CALLS)
        .with(delayed.iter().map(|(name, delay)| (format!("p90.{name}"), delay.as_secs_f64())))
        .with([("allowed", expect.max_delay.as_secs_f64())])
}

/// For each try, the time until it reached a provider or else ended.
fn waits<'a>(case: &'a Case) -> impl Iterator<Item = Duration> + 'a {
    case.seen.tries.iter().map(|tried| {
        let arrival = case.attempts.iter().map(|attempt| attempt.from).find(|from| *from >= tried.sent);
        // A merged call is the attempt of its first request alone.
        let arrival = if tried.says("batched") { Some(tried.sent + tried.queued) } else { arrival };
        arrival.unwrap_or(tried.ended).min(tried.ended) - tried.sent
    })
}
