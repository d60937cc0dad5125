//! How many more attempts did providers get because callers and the gateway tried again?

use std::collections::BTreeSet;

use super::shares::FEWEST_CALLS;
use crate::evaluation::evidence::Evidence;
use crate::evaluation::verdict::Verdict;
use crate::humanize::per_cent;
use crate::scenario::Question;

/// Allowed beside the scenario's share, as every retry budget lets a few through however little traffic there is.
const FLOOR: f64 = 15.0;

#[derive(Default)]
struct Count {
    calls: usize,
    repeats: usize,
    failures: usize,
}

impl Count {
    fn of(seen: &Evidence) -> Self {
        let (mut count, incident) = (Self::default(), seen.plan.incident());
        for case in seen.parties.iter().flat_map(|party| party.during(&incident)) {
            count.calls += 1;
            // The first attempt at each pool is no repeat: it adds no load to the one that failed.
            let pools: BTreeSet<_> = case.attempts.iter().map(|it| it.pool).collect();
            count.repeats += case.attempts.len() - pools.len();
            count.failures += case.attempts.iter().filter(|it| !it.is_served() || it.is_broken).count();
        }
        count
    }

    fn share(&self) -> f64 {
        self.repeats as f64 / self.calls.max(1) as f64
    }
}

pub fn judge(seen: &Evidence, twin: &Evidence) -> Verdict {
    let (ours, theirs, most) = (Count::of(seen), Count::of(twin), seen.plan.expect.max_retries);
    let allowed = (most * ours.calls as f64 + FLOOR).floor();
    // A provider's 429 for a slot that the gateway has only just freed is no incident.
    let is_exercised = (ours.failures + ours.repeats) * 100 > ours.calls;
    let is_failed = ours.repeats as f64 > allowed;
    let mut answer = if is_exercised {
        format!(
            "Providers got {} repeated attempts for {} calls ({}); {allowed} are allowed. First come, first served: {}.",
            ours.repeats,
            ours.calls,
            per_cent(ours.share()),
            theirs.repeats
        )
    } else {
        "Next to no attempt failed at a provider, so there was nothing to retry.".to_owned()
    };
    if is_failed {
        answer += " A class's `retry.budget` bounds its callers' retries too.";
    }
    let counts = [("calls", ours.calls), ("repeats", ours.repeats), ("twin_repeats", theirs.repeats)];
    Verdict::new(Question::Retries, is_exercised, is_failed, answer)
        .unless_too_few(ours.calls < FEWEST_CALLS)
        .with(counts.map(|(name, count)| (name, count as f64)))
        .with([("allowed", allowed)])
}
