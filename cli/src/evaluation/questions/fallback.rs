//! Did every attempt go to the model that was asked for, or to one that is approved in its place?

use super::list;
use crate::evaluation::evidence::Evidence;
use crate::evaluation::verdict::Verdict;
use crate::scenario::Question;

pub fn judge(seen: &Evidence) -> Verdict {
    let pinned = seen.among(&seen.plan.expect.never_rerouted);
    let (mut approved, mut forbidden) = (Vec::new(), Vec::new());
    for party in &seen.parties {
        let (name, entitlement) = (&party.caller.name, &party.entitlement);
        let is_pinned = pinned.iter().any(|other| other.caller.name == *name);
        let attempts = party.cases.iter().flat_map(|case| case.attempts.iter().map(|attempt| (case.call, attempt)));
        let elsewhere = attempts.filter(|(_, attempt)| !(entitlement.is_trusted && entitlement.primary.took(attempt)));
        let (good, bad): (Vec<_>, Vec<_>) = elsewhere.partition(|(call, attempt)| {
            !is_pinned
                && party
                    .entitlements()
                    .flat_map(|own| &own.fallbacks)
                    .any(|to| to.took(attempt) && to.has_room_for(call))
        });
        for (attempts, group) in [(good, &mut approved), (bad, &mut forbidden)] {
            let Some((_, first)) = attempts.first() else { continue };
            let pool = &seen.plan.policy().pools.raw[first.pool].name;
            group.push((attempts.len(), format!("{} from `{name}` to `{pool}`", attempts.len())));
        }
    }

    let names = |group: &[(usize, String)]| list(group.iter().map(|(_, text)| text.clone()));
    let answer = match (approved.is_empty(), forbidden.is_empty()) {
        (true, true) => "No attempt went to a fallback.".to_owned(),
        (false, true) => format!("Attempts at a fallback, all approved: {}.", names(&approved)),
        (_, false) => format!("Attempts that the policy or the scenario forbids: {}.", names(&forbidden)),
    };
    let total = |group: &[(usize, String)]| group.iter().map(|(count, _)| count).sum::<usize>() as f64;
    Verdict::new(Question::Fallback, !approved.is_empty(), !forbidden.is_empty(), answer)
        .with([("approved", total(&approved)), ("forbidden", total(&forbidden))])
}
