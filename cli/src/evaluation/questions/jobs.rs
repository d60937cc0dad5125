//! Did each job that was accepted end with an answer, run one at a time, and drain soon after the incident?

use std::collections::BTreeMap;

use super::list;
use super::shares::{FEWEST_CALLS, Showing};
use crate::evaluation::evidence::{Case, Evidence};
use crate::evaluation::verdict::Verdict;
use crate::humanize::time;
use crate::scenario::Question;
use crate::traffic::{Attempt, Ending};

/// `None` if no caller would take a job.
pub fn judge(seen: &Evidence) -> Option<Verdict> {
    seen.parties.iter().find(|party| party.caller.accepts_jobs())?;
    let (plan, incident) = (seen.plan, seen.plan.incident());
    let jobs: Vec<_> = seen.cases().filter(|case| *case.seen.ending() == Ending::Deferred).collect();
    if jobs.is_empty() {
        let answer = match plan.policy().classes.iter().any(|class| class.defer.is_some()) {
            true => "No call became a job.",
            false => "No class has `defer`.",
        };
        return Some(Verdict::new(Question::Jobs, false, false, answer.into()));
    }

    let mut fates = BTreeMap::<&str, usize>::new();
    jobs.iter().for_each(|case| *fates.entry(fate(case)).or_default() += 1);
    let count = |fate| fates.get(fate).copied().unwrap_or(0);
    let (done, unfinished) = (count("done"), count("unfinished"));
    let is_broken = [LOST, TWICE].iter().any(|fate| count(fate) > 0);
    let last_end = jobs.iter().filter_map(|case| answers(case).last()?.until).max();
    let taken = last_end.filter(|_| unfinished == 0).map(|end| end.saturating_sub(incident.end));
    let is_due = plan.length - incident.end >= plan.expect.recovery;
    let is_late = taken.map_or(unfinished > 0 && is_due, |taken| taken > plan.expect.recovery);

    let fates = list(fates.iter().map(|(fate, count)| format!("{count} {fate}")));
    let (allowed, mut answer) = (time(plan.expect.recovery), format!("{} calls became jobs: {fates}.", jobs.len()));
    match taken {
        Some(taken) => answer += &format!(" The last was done {} after the end; {allowed} is allowed.", time(taken)),
        None if is_late => answer += &format!(" All should have ended within {allowed} of the end."),
        None if unfinished > 0 => answer += " The run ended before they were due. Raise `length`.",
        None => {}
    }
    let showing = Showing::of(done + unfinished, jobs.len(), plan.expect.useful);
    let is_failed = is_broken || is_late || showing == Showing::Missed;
    let figures = [("jobs", jobs.len()), ("done", done), ("lost", count(LOST)), ("overlapping", count(TWICE))];
    let verdict = Verdict::new(Question::Jobs, unfinished == 0, is_failed, answer);
    Some(
        verdict
            .unless_too_few(showing == Showing::Unclear || jobs.len() < FEWEST_CALLS)
            .with(figures.map(|(name, count)| (name, count as f64)))
            .with(taken.map(|taken| ("drained_after", taken.as_secs_f64()))),
    )
}

const LOST: &str = "lost";
const TWICE: &str = "run twice at once";

/// The attempts of its job that a provider took on and did not spoil.
fn answers<'a>(case: &'a Case) -> impl Iterator<Item = &'a Attempt> {
    let is_answer =
        |attempt: &&Attempt| attempt.from >= case.seen.last().sent && attempt.is_served() && !attempt.is_broken;
    case.attempts.iter().copied().filter(is_answer)
}

/// What its URL said at the end, unless the provider saw otherwise.
fn fate<'a>(case: &Case<'a>) -> &'a str {
    let overlaps = |(one, next): (&Attempt, &Attempt)| one.until.is_none_or(|until| next.from < until);
    match case.seen.job.as_deref() {
        _ if answers(case).zip(answers(case).skip(1)).any(overlaps) => TWICE,
        Some("done") if answers(case).next().is_none() => LOST,
        Some("queued" | "running") => "unfinished",
        Some(status) => status,
        None => LOST,
    }
}
