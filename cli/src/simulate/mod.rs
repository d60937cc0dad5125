//! `weirgate simulate`: plays traces and scenarios through the filter's own core, on a fake clock.

mod capacity;
mod command;
mod demand;
mod filter;
mod reply_stream;
mod subrequests;
mod twin;
mod world;

use std::time::Duration;
use std::{panic, thread};

use anyhow::Result;
use jiff::Timestamp;

pub use self::command::Simulate;
pub use self::filter::play as play_policy;
pub use self::twin::play as play_first_come;
pub use self::world::Script;
use crate::evaluation::{Engine, Evaluation};
use crate::plan::Plan;
use crate::traffic::Record;

/// The wall clock at the start, unless a trace has dates: the start of 2026, so that every budget is whole.
pub const USUAL_START: Timestamp = Timestamp::constant(1_767_225_600, 0);
/// Calls that are still open this long after the last one could arrive count as unfinished.
const DRAIN: Duration = Duration::from_secs(3600);

/// Plays the plan through Weirgate and through its first-come-first-served twin. `started` is the wall clock.
pub fn simulate(plan: &Plan, started: Timestamp) -> Result<Evaluation> {
    let (ours, twin) = thread::scope(|threads| {
        let twin = threads.spawn(|| play_twin(plan));
        let ours = play_ours(plan, started);
        (ours, twin.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    });
    Evaluation::judge(plan, Engine::Simulator, started, ours?, twin)
}

fn play_ours(plan: &Plan, started: Timestamp) -> Result<Record> {
    filter::play(script(plan), plan.policy(), started, plan.seed)
}

fn play_twin(plan: &Plan) -> Record {
    twin::play(script(plan), plan.twin_queue())
}

fn script(plan: &Plan) -> Script<'_> {
    Script { calls: &plan.calls, providers: &plan.providers, end: plan.length + DRAIN }
}
