//! `weirgate drill`: plays a scenario through real Envoy, against simulated providers on loopback.

mod command;
mod lag;
mod progress;
mod side;
mod stock;
mod store;

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join;
use jiff::Timestamp;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::Instant;

pub use self::command::{Demo, Drill};
pub use self::lag::Lag;
pub use self::side::Gateway;
pub use self::side::MOST_ENVOYS;
use self::side::Side;
pub use self::stock::{Lane, stock_envoy, stock_envoy_on};
use crate::evaluation::{Engine, Evaluation};
use crate::plan::Plan;
use crate::traffic::{Ending, Record};

/// In any one second of a drill.
const MOST_CALLS: usize = 1000;
const MOST_INPUT_TOKENS: u64 = 5_000_000;
/// Beyond these, the machine may have decided a verdict: our own latest timer, and the usual trip through Envoy.
const HARMLESS_LAG: Duration = Duration::from_millis(250);
const HARMLESS_TRIP: Duration = Duration::from_millis(50);

/// Plays the plan through Weirgate and through its first-come-first-served twin at once.
pub async fn drill(plan: &Plan, gateway: &Gateway) -> Result<Evaluation> {
    raise_open_files_limit();
    let (ours, twin) = tokio::try_join!(Side::weirgate(plan, gateway), Side::twin(plan))?;

    let (start, started, mut lag) = (Instant::now(), Timestamp::now(), Lag::default());
    let playing = lag.during(try_join(ours.play(plan, start), twin.play(plan, start)));
    let (ours, twin) = progress::show(plan, start, playing).await?;

    let mut evaluation = Evaluation::judge(plan, Engine::Envoy, started, ours, twin)?;
    let trip = slow_trip(&evaluation.weirgate.record).filter(|trip| *trip > HARMLESS_TRIP);
    if let Some(lag) = lag.worst().filter(|lag| *lag > HARMLESS_LAG).max(trip) {
        let note =
            format!("This machine ran {lag:.0?} late at times, which may have made calls late. Try a quieter one.");
        eprintln!("warning: {note}");
        evaluation.notes.push(note);
    }
    Ok(evaluation)
}

/// The 90th percentile of the time from caller to provider, less the wait in a queue. Envoy can be short of CPU
/// while our own timers keep time.
fn slow_trip(record: &Record) -> Option<Duration> {
    let attempts = record.attempts_by_call();
    let trips = record.calls.iter().filter_map(|(call, seen)| match (&seen.tries[..], &attempts.get(&call.id)?[..]) {
        ([only], [arrival]) if only.ending == Ending::Whole => {
            Some(arrival.from.saturating_sub(only.sent + only.queued))
        }
        _ => None,
    });
    let mut trips: Vec<_> = trips.collect();
    trips.sort_unstable();
    trips.get(trips.len() * 9 / 10).copied()
}

/// Every queued call holds a connection. Where the limit cannot be raised, it may still be enough.
pub fn raise_open_files_limit() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok();
}

fn check_rate(plan: &Plan) -> Result<()> {
    for second in plan.calls.chunk_by(|one, next| one.at.as_secs() == next.at.as_secs()) {
        let (calls, tokens) = (second.len(), second.iter().map(|call| u64::from(call.input_tokens)).sum::<u64>());
        ensure!(
            calls <= MOST_CALLS && tokens <= MOST_INPUT_TOKENS,
            "the traffic reaches {calls} calls and {tokens} input tokens a second, and a drill plays at most \
             {MOST_CALLS} and {MOST_INPUT_TOKENS}; lower `load`, `input_tokens` or --max-slots, or use `weirgate simulate`"
        );
    }
    Ok(())
}
