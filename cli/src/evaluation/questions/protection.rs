//! Did enough of each protected caller's calls get a useful answer?

use super::list;
use super::shares::{Callers, FEWEST_CALLS, Showing};
use crate::evaluation::evidence::{Evidence, Party};
use crate::evaluation::verdict::Verdict;
use crate::humanize::{per_cent, time};
use crate::plan::Who;
use crate::scenario::Question;

/// With less than this share of calls spoiled, even in the twin, there was nothing to protect anyone from.
const HARM: f64 = 0.02;

pub fn judge(seen: &Evidence, twin: &Evidence) -> Verdict {
    let (expect, incident) = (&seen.plan.expect, seen.plan.incident());
    let window = incident.start + expect.grace..incident.end;
    let count = |party: &Party| {
        let cases = party.during(&window);
        (cases.iter().filter(|case| case.is_useful()).count(), cases.len())
    };
    let protected = seen.among(&expect.protected).into_iter().map(|party| (&party.caller.name, count(party)));
    let protected: Vec<_> = protected.filter(|(_, (_, calls))| *calls > 0).collect();
    if protected.is_empty() {
        let answer = match expect.protected[..] {
            [] => "The scenario expects no one to be protected.",
            [Who::WithFallback] => {
                "Only callers with a fallback or a second pool can be protected, and there are none."
            }
            _ => "Those whom the scenario protects made no call during the incident.",
        };
        return Verdict::new(Question::Protection, false, false, answer.into());
    }

    let share = |(useful, calls): (usize, usize)| useful as f64 / calls as f64;
    let sum = |parties: &mut dyn Iterator<Item = &Party>| {
        parties.map(count).fold((0, 0), |(useful, calls), own| (useful + own.0, calls + own.1))
    };
    let bystanders = |run: &Evidence| share(sum(&mut run.parties.iter().filter(|party| !party.is_culprit)));
    let is_harmful = bystanders(seen).min(bystanders(twin)) < 1.0 - HARM;
    let in_twin = share(sum(&mut twin.among(&expect.protected).into_iter()));
    let callers = Callers(protected.iter().map(|(_, counts)| *counts).collect());
    let worst = callers.worst(expect.useful);

    let mut answer = String::new();
    let headings = [("Not protected", Showing::Missed), ("In doubt", Showing::Unclear), ("Protected", Showing::Met)];
    for (heading, showing) in headings {
        let group =
            protected.iter().filter(|(_, (useful, calls))| Showing::of(*useful, *calls, expect.useful) == showing);
        let shares = list(group.map(|(name, counts @ (useful, calls))| match showing {
            Showing::Unclear => format!("`{name}` {useful} of {calls}"),
            Showing::Met | Showing::Missed => format!("`{name}` {}", per_cent(share(*counts))),
        }));
        if !shares.is_empty() {
            answer += &format!("{heading}: {shares} useful. ");
        }
    }
    if callers.0.iter().filter(|(_, calls)| *calls < FEWEST_CALLS).count() > 1 {
        let together = per_cent(share(callers.small()));
        answer += &format!("Callers with under {FEWEST_CALLS} calls, taken together: {together} useful. ");
    }
    answer += &format!("Expected: {}", per_cent(expect.useful));
    if !expect.grace.is_zero() {
        answer += &format!(", after the first {}", time(expect.grace));
    }
    answer += &format!(". First come, first served: {}.", per_cent(in_twin));
    if !is_harmful && worst == Showing::Met {
        answer = format!("The incident harmed almost no one else, with or without Weirgate. {answer}");
    }
    Verdict::new(Question::Protection, is_harmful || worst != Showing::Met, worst == Showing::Missed, answer)
        .unless_too_few(worst == Showing::Unclear || callers.calls() < FEWEST_CALLS)
        .with(protected.iter().map(|(name, counts)| (format!("useful.{name}"), share(*counts))))
        .with([("expected", expect.useful), ("twin", in_twin), ("met", f64::from(worst == Showing::Met))])
}
