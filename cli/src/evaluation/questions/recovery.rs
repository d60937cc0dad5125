//! How soon after the incident was new low-priority work served promptly again?

use super::shares::{FEWEST_CALLS, falls_short};
use crate::evaluation::evidence::{Case, Evidence};
use crate::evaluation::verdict::Verdict;
use crate::humanize::{per_cent, time};
use crate::scenario::Question;
use crate::traffic::Ending;

/// Work has recovered where this many calls in a row are served promptly, and `LASTING` of all later ones are.
const STREAK: usize = 5;
const LASTING: f64 = 0.75;

pub fn judge(seen: &Evidence) -> Verdict {
    let (plan, incident) = (seen.plan, seen.plan.incident());
    let skipped = |answer: &str| Verdict::new(Question::Recovery, false, false, answer.into());
    let low = seen.parties.iter().filter(|party| party.entitlement.is_low && !party.is_culprit);
    // A spent budget stays spent, whatever becomes of the incident.
    let has_money = |case: &&Case| !matches!(case.seen.ending(), Ending::Refused(why) if why == "budget_exhausted");
    let is_prompt = |case: &Case| case.is_useful() && case.delay() <= Some(plan.expect.max_delay);
    let mut calls: Vec<_> =
        low.flat_map(|party| &party.cases).filter(has_money).map(|case| (case.call.at, is_prompt(case))).collect();
    calls.sort_unstable();
    if calls.is_empty() {
        return skipped("There was no steady traffic below the default class.");
    }
    let before = |time| calls.partition_point(|(at, _)| *at < time);
    let (during, after) = (&calls[before(incident.start)..before(incident.end)], &calls[before(incident.end)..]);
    if after.len() < 2 * STREAK {
        return skipped("Too few low-priority calls came after the incident to tell.");
    }

    let count_prompt = |calls: &[(_, bool)]| calls.iter().filter(|(_, is_prompt)| *is_prompt).count();
    let mut prompt_from_here = count_prompt(after);
    let recovered = after.windows(STREAK).enumerate().position(|(at, streak)| {
        let is_lasting = !falls_short(prompt_from_here, after.len() - at, LASTING);
        prompt_from_here -= usize::from(streak[0].1);
        is_lasting && count_prompt(streak) == STREAK
    });
    let taken = recovered.map(|at| if at == 0 { incident.end } else { after[at].0 } - incident.end);

    let in_incident = count_prompt(during) as f64 / during.len().max(1) as f64;
    let is_exercised = in_incident < LASTING;
    let first = format!("{} of it was served promptly during the incident", per_cent(in_incident));
    let allowed = time(plan.expect.recovery);
    let answer = match taken {
        Some(taken) if !is_exercised && taken <= plan.expect.recovery => format!("It was not held back: {first}."),
        Some(taken) => format!("{first}. It was back {} after the end; {allowed} is allowed.", time(taken)),
        None if plan.length - incident.end < plan.expect.recovery => {
            return skipped(&format!("{first}, and the run ended before it was due back. Raise `length`."));
        }
        None => format!("{first}, and it was not back {} after the end.", time(plan.length - incident.end)),
    };
    Verdict::new(Question::Recovery, is_exercised, taken.is_none_or(|taken| taken > plan.expect.recovery), answer)
        .unless_too_few(during.len() < FEWEST_CALLS)
        .with([("prompt_during", in_incident), ("allowed", plan.expect.recovery.as_secs_f64())])
        .with(taken.map(|taken| ("recovered_after", taken.as_secs_f64())))
}
