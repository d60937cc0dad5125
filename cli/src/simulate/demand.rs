//! What callers ask of a policy in a simulation: a scenario, traces, and the flags that change them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use jiff::Timestamp;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use weirgate_config::values::Share;

use super::USUAL_START;
use crate::humanize::time;
use crate::plan::{Plan, Replay, Staging, Who};
use crate::policy_file::PolicyFile;
use crate::scenario::Scenario;
use crate::trace::Trace;
use crate::traffic::{Call, Caller, Turn, hash, in_order};

const MAX_CALLS: usize = 2_000_000;
/// A copy of a call comes before the next call, and at most this much later than its original.
const MAX_SPREAD: Duration = Duration::from_secs(10);

#[derive(Args, Debug)]
pub struct Options {
    /// The model that callers ask for, unless they name one [default: the one that most fallbacks stand in for]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Multiplies the traffic, by copying or dropping calls
    #[arg(long, value_name = "X", default_value_t = 1.0, value_parser = load)]
    load: f64,
    /// Leaves out the start of the traces
    #[arg(long, value_name = "TIME", requires = "trace", value_parser = humantime::parse_duration)]
    skip: Option<Duration>,
    /// Plays only this much of the traces [default: all, or the scenario's length]
    #[arg(long, value_name = "TIME", requires = "trace", conflicts_with_all = ["scenario", "all"])]
    #[arg(value_parser = humantime::parse_duration)]
    length: Option<Duration>,
    /// Callers, classes or tenants that must get useful answers [default: the default class and those above it]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    protect: Vec<String>,
    /// The least share of each one's calls that is useful [default: 90%]
    #[arg(long, value_name = "N%", value_parser = share)]
    target: Option<f64>,
    /// How soon a first output must come to be useful, where it matters at all [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    on_time: Option<Duration>,
    /// How often callers repeat a call that failed [default: 2, as the vendors' SDKs do]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(..=20))]
    retries: Option<u32>,
}

fn load(text: &str) -> Result<f64> {
    text.parse().ok().filter(|load| (0.001..=1000.0).contains(load)).context("give a number from 0.001 to 1000")
}

fn share(text: &str) -> Result<f64> {
    Ok(serde_json::from_value::<Share>(text.into())?.0)
}

pub struct Demand<'a> {
    options: &'a Options,
    staging: Staging,
    scenario: Scenario,
    replays: Vec<Replay<'a>>,
    length: Duration,
    /// The wall clock at the start.
    pub started: Timestamp,
}

impl<'a> Demand<'a> {
    /// With no scenario, the traces play whole and nothing goes wrong.
    pub fn new(options: &'a Options, scenario: Option<Scenario>, traces: &'a [Trace], seed: u64) -> Result<Self> {
        let (skip, (origin, offsets)) = (options.skip.unwrap_or_default(), alignment(traces));
        let span = traces.iter().zip(&offsets).map(|(trace, offset)| *offset + trace.span()).max().unwrap_or_default();
        ensure!(skip <= span, "--skip leaves nothing, as the traces span {}", time(span));
        let whole = Duration::from_secs((span - skip).as_secs() + 1);
        let length = scenario.as_ref().map_or(whole.min(options.length.unwrap_or(whole)), |it| it.written.length());

        let replays = traces.iter().zip(offsets).filter_map(|(trace, offset)| {
            let before = |at| trace.rows.partition_point(|row| offset + row.at < at);
            let rows = &trace.rows[before(skip)..before(skip + length)];
            Some(Replay { trace, rows, from: offset + rows.first()?.at - skip })
        });
        let replays: Vec<_> = replays.collect();
        ensure!(traces.is_empty() || !replays.is_empty(), "no request of the traces lies in the part that is played");
        require_few(replays.iter().map(|replay| replay.rows.len()).sum::<usize>() as f64)?;

        let mut scenario = scenario.map_or_else(|| untroubled(traces), Ok)?;
        if !traces.is_empty() {
            scenario.written.usual_load = Some(Share(0.0));
        }
        Ok(Self {
            options,
            staging: Staging { seed, model: options.model.clone(), ..Staging::default() },
            scenario,
            replays,
            length,
            started: origin.map_or(Ok(USUAL_START), |origin| Timestamp::UNIX_EPOCH.checked_add(origin + skip))?,
        })
    }

    /// A scenario's traffic is a multiple of a policy's capacity: that of `sized_by`, if it is given.
    pub fn plan(&self, policy: &PolicyFile, sized_by: Option<&PolicyFile>) -> Result<Plan> {
        let of_scenario = |policy, other: Option<&Plan>| {
            Plan::with_calls_of(other, policy, &self.scenario, &self.staging).context(self.scenario.name.clone())
        };
        let sized = sized_by.map(|policy| of_scenario(policy, None)).transpose()?;
        let mut plan = of_scenario(policy, sized.as_ref())?;
        plan.length = self.length;
        if !self.replays.is_empty() {
            plan.add_traces(&self.replays, self.staging.model.as_deref())?;
            plan.notes.extend(self.replays.iter().flat_map(|replay| self.notes_on(replay)));
        }
        self.options.apply(&mut plan)?;
        Ok(plan)
    }

    fn notes_on(&self, Replay { trace, rows, from }: &Replay) -> Vec<String> {
        let last = *from + (rows[rows.len() - 1].at - rows[0].at);
        let mut notes = trace.notes.clone();
        if rows.len() < trace.rows.len() {
            notes.push(format!("{} of its {} requests lie in the part that is played", rows.len(), trace.rows.len()));
        } else if last < self.length / 2 {
            notes.push(format!("it ends after {} of the run's {}", time(last), time(self.length)));
        }
        notes.into_iter().map(|note| format!("`{}`: {note}.", trace.path.display())).collect()
    }
}

impl Options {
    fn apply(&self, plan: &mut Plan) -> Result<()> {
        for name in &self.protect {
            let is_named = |Call { caller, .. }: &Call| [&caller.name, &caller.class, &caller.tenant].contains(&name);
            ensure!(plan.calls.iter().any(is_named), "--protect: no caller, class or tenant is called `{name}`");
        }
        if !self.protect.is_empty() {
            plan.expect.protected = self.protect.iter().cloned().map(Who::Named).collect();
        }
        plan.expect.useful = self.target.unwrap_or(plan.expect.useful);

        let mut changed = HashMap::new();
        for Call { caller, .. } in &mut plan.calls {
            let own = changed.entry(caller.name.clone()).or_insert_with(|| {
                let on_time = caller.on_time.map(|usual| self.on_time.unwrap_or(usual));
                Arc::new(Caller { on_time, retries: self.retries.unwrap_or(caller.retries), ..Caller::clone(caller) })
            });
            *caller = Arc::clone(own);
        }
        if self.load != 1.0 {
            require_few(plan.calls.len() as f64 * self.load)?;
            plan.calls = multiplied(&plan.calls, self.load, plan.length, plan.seed);
            plan.notes.push(format!("The traffic is multiplied by {}.", self.load));
        }
        plan.check()
    }
}

fn require_few(calls: f64) -> Result<()> {
    ensure!(
        calls <= MAX_CALLS as f64,
        "that is {calls:.0} calls, and a simulation plays at most {MAX_CALLS}; use --skip and --length, or lower --load"
    );
    Ok(())
}

/// The time since 1970 at which the run starts, if that is known, and how much later each trace does.
///
/// Traces of the same period keep their places in it. Any others all start together.
fn alignment(traces: &[Trace]) -> (Option<Duration>, Vec<Duration>) {
    let starts: Option<Vec<_>> = traces.iter().map(|trace| trace.start).collect();
    let first_end = traces.iter().filter_map(|trace| Some(trace.start? + trace.span())).min();
    match starts.filter(|starts| starts.iter().max() <= first_end.as_ref()) {
        Some(starts) => {
            let origin = starts.iter().copied().min();
            (origin, starts.iter().map(|start| *start - origin.unwrap_or_default()).collect())
        }
        None => (None, vec![Duration::ZERO; traces.len()]),
    }
}

fn untroubled(traces: &[Trace]) -> Result<Scenario> {
    let names = traces.iter().map(|trace| trace.path.file_name().unwrap_or_default().to_string_lossy());
    // The plan is given the traces' length later, since a scenario's is at most a day.
    let text = b"{length: 1s, description: 'Recorded traffic, with providers that stay healthy.'}";
    Scenario::parse(&names.collect::<Vec<_>>().join(" + "), text)
}

/// Keeps the traffic's shape over time, which playing it faster would not.
fn multiplied(calls: &[Call], load: f64, length: Duration, seed: u64) -> Vec<Call> {
    let (mut random, mut all) = (StdRng::seed_from_u64(seed), Vec::new());
    for (call, next) in calls.iter().zip(calls.iter().skip(1).map(|next| next.at).chain([length])) {
        // A conversation is kept or dropped whole.
        let of_turn = call.turn.as_ref().map(|turn| (hash(turn.conversation) as f64) < load.fract() * u64::MAX as f64);
        let has_extra = of_turn.unwrap_or_else(|| random.random_bool(load.fract()));
        let (copies, room) = (load as usize + usize::from(has_extra), next - call.at);
        for copy in 0..copies {
            let delay = if copy == 0 { Duration::ZERO } else { room.min(MAX_SPREAD).mul_f64(random.random()) };
            // More traffic asks more questions, or the load would raise the share of repeats.
            let question = call.question.map(|question| question.wrapping_add((copy as u64) << 32));
            let turn = call.turn.clone().map(|turn| Turn { conversation: hash((turn.conversation, copy)), ..turn });
            all.push(Call { at: call.at + delay, question, turn, ..call.clone() });
        }
    }
    in_order(all)
}
