//! A runner's attempt at one job: it ends the job, frees it from a silent Envoy, or claims and runs it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use weirgate_core::{Backoff, Duration, SECOND};

use crate::attempt_result::{AttemptResult, Fate};
use crate::backlog::Pending;
use crate::claim::{BEATS, Claim, read_state};
use crate::record::{self, End, Phase, Request, State};
use crate::store::{Client, Result, Version};

/// A job fails after so many runs that gave no answer, and may have been paid for.
const MAX_WASTED: u32 = 5;
const BACKOFF: Backoff = Backoff { first: SECOND, longest: Duration::from_mins(5) };
/// An object that is only written to see that writes work.
const PULSE: &str = "pulse";

/// Where an attempt and the gate hand over the job's subrequest.
#[derive(Default)]
pub struct Run {
    /// From the attempt: start this.
    pub order: RefCell<Option<(Request, Vec<u8>)>>,
    /// From the attempt: its claim may have lapsed, so the subrequest must not be sent any more.
    pub is_halted: Cell<bool>,
    /// From the gate.
    pub verdict: RefCell<Option<AttemptResult>>,
}

/// What became of a job at one attempt.
pub enum AttemptEnd {
    /// It has ended, under this status if the attempt ended it.
    Gone(Option<&'static str>),
    /// It could run now.
    Ready,
    /// It is queued again after a run, for so long at least.
    Requeued(Duration),
    /// The same, after it was taken from a silent Envoy.
    Freed(Duration),
    Later(Duration),
}

/// It runs the job only if it is given `run`.
pub async fn attempt(store: &Client, job: &mut Pending, run: Option<Rc<Run>>, token: u128) -> Result<AttemptEnd> {
    let silence = job.silence.take();
    let (state, version) = read_state(store, job.name).await?;
    let state = state.unwrap_or_else(|| State::new(job.metadata.clone()));
    let (now, mut claim) = (store.bucket.clock.unix_ms(), Claim::new(store, job.name, state, version.clone(), token));
    match claim.state.phase {
        Phase::Running { takeover_after_ms } => {
            let looks = count_look(store, silence, &version).await?;
            if looks < BEATS {
                job.silence = Some((version, looks));
                return Ok(AttemptEnd::Later(Duration::from_millis(takeover_after_ms) / BEATS));
            }
            let lost = AttemptResult::without_response(Fate::Wasted);
            return Ok(match settle(store, job, claim, lost).await? {
                AttemptEnd::Requeued(pause) => AttemptEnd::Freed(pause),
                other => other,
            });
        }
        Phase::Queued { .. } if now >= job.metadata.expires_unix_ms => {
            claim.state.phase = Phase::Expired(End::without_response(now, Some("It could not run within `max_age`.")));
            return close(store, job, claim, &[], |_| false).await;
        }
        Phase::Queued { not_before_unix_ms } if now < not_before_unix_ms => {
            let wait = not_before_unix_ms.min(job.metadata.expires_unix_ms) - now;
            return Ok(AttemptEnd::Later(Duration::from_millis(wait).min(BACKOFF.longest)));
        }
        Phase::Queued { .. } => {}
        _ => return store.delete(&job.name.request()).await.map(|()| AttemptEnd::Gone(None)),
    }
    let Some(run) = run else { return Ok(AttemptEnd::Ready) };

    let takeover_after = store.bucket.terms.takeover_after;
    claim.state.phase = Phase::Running { takeover_after_ms: takeover_after.as_millis() };
    if !claim.insist(&[], |_| false).await? {
        return Ok(AttemptEnd::Later(takeover_after / BEATS));
    }
    let verdict = match store.get(&job.name.request()).await {
        // It ended so long ago that its state has gone too. Listing would bring it back if the store were wrong.
        Ok(None) => return store.delete(&job.name.state()).await.map(|()| AttemptEnd::Gone(None)),
        Ok(Some(object)) => hold(store, &mut claim, &run, record::decode(object.bytes)?).await,
        Err(_) => Some(AttemptResult::without_response(Fate::Unsent)),
    };
    match verdict {
        Some(verdict) => settle(store, job, claim, verdict).await,
        None => Ok(AttemptEnd::Later(Duration::ZERO)),
    }
}

/// How many looks in a row have found a claim unchanged. A look counts only if the store takes a write just then,
/// since the claim's holder could not have renewed it otherwise.
async fn count_look(store: &Client, silence: Option<(Version, u64)>, version: &Version) -> Result<u64> {
    let Some((_, looks)) = silence.filter(|(seen, _)| seen == version) else { return Ok(0) };
    store.put(PULSE, b"\n".into()).await?;
    Ok(looks + 1)
}

/// Has the subrequest run, and renews the claim meanwhile. `None` if the job was cancelled, or another Envoy has it.
async fn hold(store: &Client, claim: &mut Claim<'_>, run: &Run, order: (Request, Vec<u8>)) -> Option<AttemptResult> {
    let (clock, takeover_after) = (&store.bucket.clock, store.bucket.terms.takeover_after);
    let is_stale = |claim: &Claim| clock.now() >= claim.written_at + takeover_after / 2;
    if is_stale(claim) && !claim.insist(&[], |_| false).await.ok()? {
        return None;
    }
    run.order.replace(Some(order));
    loop {
        clock.sleep_unless(takeover_after / BEATS, || run.verdict.borrow().is_some()).await;
        if let Some(verdict) = run.verdict.take() {
            return Some(verdict);
        }
        // If it was freed and no one has claimed it yet, this run can still be the only one.
        if claim.write(&[], |phase| matches!(phase, Phase::Queued { .. })).await == Ok(false) {
            return None;
        }
        run.is_halted.set(is_stale(claim));
    }
}

/// Ends the job after a run, or puts it back in the queue.
async fn settle(store: &Client, job: &Pending, mut claim: Claim<'_>, verdict: AttemptResult) -> Result<AttemptEnd> {
    let (now, AttemptResult { fate, response, body, .. }) = (store.bucket.clock.unix_ms(), verdict);
    let state = &mut claim.state;
    state.attempts = state.attempts.saturating_add((fate != Fate::Unsent).into());
    state.wasted = state.wasted.saturating_add((fate == Fate::Wasted).into());
    let end = |error: Option<&str>| End { response, ..End::without_response(now, error) };
    state.phase = match fate {
        Fate::Done => Phase::Done(end(None)),
        Fate::Failed(error) => Phase::Failed(end(Some(error))),
        Fate::Broke | Fate::Wasted if job.has_hosted_tools => {
            Phase::Failed(end(Some("Its run broke off. The provider's tools may have acted, so it is not repeated.")))
        }
        Fate::Wasted if state.wasted >= MAX_WASTED => Phase::Failed(end(Some("Too many of its runs gave no answer."))),
        Fate::Unsent | Fate::TurnedAway | Fate::Broke | Fate::Wasted => {
            let pause =
                if fate == Fate::Unsent { Duration::ZERO } else { BACKOFF.after(state.attempts.saturating_sub(1)) };
            state.phase = Phase::Queued { not_before_unix_ms: now + pause.as_millis() };
            return Ok(if claim.insist(&[], |_| false).await? {
                AttemptEnd::Requeued(pause)
            } else {
                AttemptEnd::Later(Duration::ZERO)
            });
        }
    };
    // An answer is worth keeping even if the claim has lapsed.
    let may_replace = if fate == Fate::Done { |phase: &Phase| phase.end().is_none() } else { |_: &Phase| false };
    close(store, job, claim, &body, may_replace).await
}

async fn close(
    store: &Client,
    job: &Pending,
    mut claim: Claim<'_>,
    body: &[u8],
    may_replace: fn(&Phase) -> bool,
) -> Result<AttemptEnd> {
    if !claim.insist(body, may_replace).await? {
        return Ok(AttemptEnd::Later(Duration::ZERO));
    }
    // If this fails, the next listing brings the job back, to be found ended.
    _ = store.delete(&job.name.request()).await;
    Ok(AttemptEnd::Gone(Some(claim.state.phase.name())))
}
