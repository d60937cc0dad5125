//! One file for each question. Each is answered from what callers and providers saw.

mod agents;
mod cache;
mod cost;
mod delay;
mod fallback;
mod jobs;
mod protection;
mod recovery;
mod retries;
mod shares;
mod signals;

use anyhow::Result;
use jiff::Timestamp;

use self::shares::FEWEST_CALLS;
use super::evidence::Evidence;
use super::verdict::{Finding, Verdict};

/// The most items that an answer lists.
const LONGEST_LIST: usize = 6;

pub fn answer(seen: &Evidence, twin: &Evidence, started: Timestamp) -> Result<Vec<Verdict>> {
    let mut verdicts = vec![
        protection::judge(seen, twin),
        delay::judge(seen),
        retries::judge(seen, twin),
        fallback::judge(seen),
        recovery::judge(seen),
        signals::judge(seen),
        cost::judge(seen, twin, started)?,
    ];
    verdicts.extend(cache::judge(seen));
    verdicts.extend(jobs::judge(seen));
    verdicts.extend(agents::judge(seen, twin));
    let is_short_run = seen.cases().count() < FEWEST_CALLS;
    let mut verdicts: Vec<_> = verdicts.into_iter().map(|verdict| verdict.unless_too_few(is_short_run)).collect();
    for verdict in &mut verdicts {
        if verdict.finding == Finding::NotExercised && seen.plan.expect.exercised.contains(&verdict.question) {
            verdict.finding = Finding::Failed;
            verdict.answer += " The scenario expects this question to be exercised.";
        }
    }
    Ok(verdicts)
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<_> = items.into_iter().collect();
    if items.len() > LONGEST_LIST {
        let others = items.split_off(LONGEST_LIST - 1).len();
        items.push(format!("and {others} more"));
    }
    items.join(", ")
}
