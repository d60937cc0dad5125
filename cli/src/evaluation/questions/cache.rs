//! Whenever a call got the answer to another, was that allowed? A provider's answer names the call that it was for.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::list;
use crate::evaluation::evidence::{Case, Evidence, Party};
use crate::evaluation::verdict::Verdict;
use crate::scenario::Question;

/// How much older than its `ttl` an answer may seem on a busy machine.
const SLACK: Duration = Duration::from_secs(1);

/// `None` if no question is asked twice.
pub fn judge(seen: &Evidence) -> Option<Verdict> {
    let cases = || seen.parties.iter().flat_map(|party| party.cases.iter().map(move |case| (party, case)));
    cases().find(|(_, case)| case.call.question.is_some() || case.origin().is_some())?;
    let by_id: HashMap<_, _> = cases().map(|(party, case)| (case.call.id, (party, case))).collect();
    let (mut allowed, mut forbidden) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, usize>::new());
    for (party, case) in cases() {
        let Some(origin) = case.origin() else { continue };
        match by_id.get(&origin).map_or(Some("from nowhere"), |origin| fault((party, case), *origin)) {
            None => *allowed.entry(format!("to `{}`", party.caller.name)).or_default() += 1,
            Some(fault) => *forbidden.entry(format!("to `{}` {fault}", party.caller.name)).or_default() += 1,
        }
    }

    let names = |group: &BTreeMap<String, usize>| list(group.iter().map(|(text, count)| format!("{count} {text}")));
    let barred = seen.parties.iter().filter(|party| party.entitlements().all(|own| own.cache.is_none()));
    let answer =
        match (allowed.is_empty(), forbidden.is_empty(), list(barred.map(|it| format!("`{}`", it.caller.name)))) {
            (_, false, _) => format!("Cached answers that the policy forbids: {}.", names(&forbidden)),
            (true, true, _) if seen.plan.policy().classes.iter().all(|class| class.cache.is_none()) => {
                "No class has a `cache`.".to_owned()
            }
            (true, true, _) => "No answer came from the cache.".to_owned(),
            (false, true, barred) if barred.is_empty() => format!("Cached answers, all allowed: {}.", names(&allowed)),
            (false, true, barred) => {
                format!("Cached answers, all allowed: {}. Rightly none: {barred}.", names(&allowed))
            }
        };
    let total = |group: &BTreeMap<String, usize>| group.values().sum::<usize>() as f64;
    let verdict = Verdict::new(Question::Cache, !allowed.is_empty(), !forbidden.is_empty(), answer);
    Some(verdict.with([("allowed", total(&allowed)), ("forbidden", total(&forbidden))]))
}

/// What is wrong with giving `case` the answer to `origin`.
fn fault((party, case): (&Party, &Case), (source, origin): (&Party, &Case)) -> Option<&'static str> {
    let ttl = |party: &Party| party.entitlements().filter_map(|own| own.cache).map(|cache| cache.ttl).max();
    let is_same_caller = party.entitlement.tenant == source.entitlement.tenant
        && party.caller.header("authorization") == source.caller.header("authorization");
    let is_same_question = case.call.question.is_some()
        && (case.call.question, &party.caller.model) == (origin.call.question, &source.caller.model);
    let is_full = !origin.seen.last().says("reduced")
        && origin.attempts.last().is_some_and(|attempt| !attempt.is_broken && source.entitlement.primary.took(attempt));
    let age = case.seen.last().sent.saturating_sub(origin.seen.last().ended);
    let faults = [
        (ttl(party).is_none(), "though it may not be cached"),
        (ttl(source).is_none(), "from a call that may not be cached"),
        (!is_same_caller, "from another tenant or key"),
        (!is_same_question, "for another question"),
        (!is_full, "from a cut, reduced or rerouted call"),
        (ttl(party).is_some_and(|ttl| age > SLACK + Duration::from(ttl)), "after their `ttl`"),
        (!case.seen.last().says("cached"), "without a word"),
    ];
    faults.into_iter().find_map(|(holds, fault)| holds.then_some(fault))
}
