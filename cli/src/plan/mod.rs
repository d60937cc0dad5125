//! A scenario made definite for one policy: every call, each provider's behaviour, and what is expected.

mod agents;
mod callers;
mod entitlement;
mod expectations;
mod faults;
mod flows;
mod recorded;
mod sandbox;
mod scale;

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use weirgate_core::Instant;
use weirgate_core::policy::Policy;

pub use self::agents::is_for_agents;
pub use self::entitlement::{Destination, Entitlement, cost, unknown};
pub use self::expectations::{Expectations, Who};
pub use self::flows::Event;
use self::flows::Traffic;
pub use self::recorded::Replay;
pub use self::sandbox::DUMMY_KEY;
use self::scale::Scale;
pub use self::scale::Staging;
use crate::policy_file::PolicyFile;
use crate::scenario::{self, Question, Scenario};
use crate::traffic::{Behaviour, Call, Flow, Pace, Server, schedule};

const MAX_CALLS: f64 = 1e6;

/// Its times are as played, and count from the run's start.
#[derive(Debug)]
pub struct Plan {
    pub name: String,
    pub description: String,
    pub seed: u64,
    /// What to play. It has no real URL, cluster or credential, and its tenants come from a header.
    pub file: PolicyFile,
    /// The `fleet` that was taken out of it, or null.
    pub fleet: serde_json::Value,
    /// The policy with all its escalations in force, if it has any.
    pub escalated: Option<Policy>,
    /// The pools at which real agents' turns would be translated.
    pub translating: BTreeSet<usize>,
    /// One for each pool.
    pub providers: Vec<Behaviour>,
    pub calls: Vec<Call>,
    /// No call starts after this.
    pub length: Duration,
    /// The faults, and the traffic that comes and goes.
    pub events: Vec<Event>,
    /// The names of the callers that are part of the incident. Roles such as `$foreground` leave them out.
    pub culprits: BTreeSet<String>,
    pub expect: Expectations,
    /// How what is played differs from what was written, in sentences.
    pub notes: Vec<String>,
}

impl Plan {
    pub fn new(file: &PolicyFile, scenario: &Scenario, staging: &Staging) -> Result<Self> {
        Self::with_calls_of(None, file, scenario, staging)
    }

    /// A scenario's traffic is a multiple of a policy's capacity: that of the `other` plan's, if one is given.
    pub fn with_calls_of(
        other: Option<&Plan>,
        file: &PolicyFile,
        scenario: &Scenario,
        staging: &Staging,
    ) -> Result<Self> {
        let written = &scenario.written;
        let as_written = file.policy();
        let model = callers::main_model(as_written, staging.model.as_deref())?;
        let asked_for = written.traffic().iter().filter_map(|flow| flow.model.as_ref()).map(|name| name.0.as_str());
        let scale = Scale::new(staging, as_written, asked_for.chain([model.as_str()]), written.length());

        let (mut notes, fleet) = (scale.notes(), file.document()["fleet"].clone());
        let file = file.edit(|document| {
            sandbox::detach(document, as_written, &mut notes);
            sandbox::adapt_caches(document, as_written, &mut notes);
            sandbox::enforce(document, &mut notes);
            scale.apply(document, as_written);
        })?;
        let policy = file.policy();
        let (length, pace) = (scale.instant(written.length()), pace(written.provider.as_ref(), &scale));

        let mut traffic = Traffic::new(policy, &scale, pace, &model);
        traffic.add_all(written)?;
        let calls = match other {
            Some(other) => recorded::readdressed(&other.calls, policy)?,
            None => schedule_few(&traffic.flows, pace, length, staging.seed)?,
        };
        let Traffic { mut events, culprits, burns, notes: traffic_notes, .. } = traffic;
        notes.extend(traffic_notes);
        let file = sandbox::drain_budgets(&file, policy, &burns, &calls, &mut notes)?;

        let mut providers = faults::healthy(policy, pace, staging.seed);
        for provider in &mut providers {
            provider.server = server(written, provider.slots, &scale)?;
        }
        let main_pool = policy.model_entry(&model).map_or(0, |model| model.home().pool.into());
        for (at, fault) in written.faults().iter().enumerate() {
            let event = faults::add(fault, policy, main_pool, &scale, &mut providers);
            events.push(event.with_context(|| format!("faults[{at}]"))?);
        }
        events.iter_mut().for_each(|event| event.during.end = event.during.end.min(length));
        events.sort_by_key(|event| event.during.start);

        Ok(Self {
            name: scenario.name.clone(),
            description: written.description(),
            seed: staging.seed,
            expect: Expectations::new(written.expect.as_ref(), &scale)?,
            escalated: escalated(file.policy()),
            translating: agents::pools_that_translate(as_written, &model),
            file,
            fleet,
            providers,
            calls,
            length,
            events,
            culprits: other.map_or(culprits, |other| other.culprits.clone()),
            notes,
        })
    }

    pub fn policy(&self) -> &Policy {
        self.file.policy()
    }

    pub fn has_agents(&self) -> bool {
        self.calls.iter().any(|call| call.caller.agent.is_some())
    }

    /// Such as `120 calls`, or `120 calls and 16 agents`.
    pub fn traffic(&self) -> String {
        match self.calls.iter().filter(|call| call.caller.agent.is_some()).count() {
            0 => format!("{} calls", self.calls.len()),
            agents => format!("{} calls and {agents} agents", self.calls.len() - agents),
        }
    }

    pub fn title(&self) -> String {
        if self.description.is_empty() { self.name.clone() } else { format!("{}: {}", self.name, self.description) }
    }

    /// Finds the mistakes that would otherwise pass for a question that was not exercised.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.calls.is_empty(), "there is no traffic; raise `length`, `usual_load` or `load`");
        let incident = self.incident();
        ensure!(
            self.expect.grace.is_zero() || incident.start + self.expect.grace < incident.end,
            "expect.grace: it covers the whole incident; shorten it"
        );
        ensure!(
            !self.expect.exercised.contains(&Question::Jobs) || self.calls.iter().any(|it| it.caller.accepts_jobs()),
            "expect.exercised: no caller would take a job; give some traffic `respond_async: true`"
        );
        ensure!(
            !self.expect.exercised.contains(&Question::Cache) || self.calls.iter().any(|call| call.question.is_some()),
            "expect.exercised: no call repeats another, so nothing can be cached; give some traffic `questions`"
        );
        ensure!(
            !self.expect.exercised.contains(&Question::Agents) || self.has_agents(),
            "expect.exercised: there are no agents; give some traffic `agents`"
        );
        let callers = self.calls.iter().flat_map(|call| [&call.caller.name, &call.caller.class, &call.caller.tenant]);
        let known: BTreeSet<_> = callers.map(String::as_str).collect();
        for (key, whom) in [("protected", &self.expect.protected), ("never_rerouted", &self.expect.never_rerouted)] {
            for who in whom {
                let Who::Named(name) = who else { continue };
                let problem = || unknown("caller, class or tenant in the traffic called", name, known.clone());
                ensure!(known.contains(name.as_str()), "expect.{key}: {}", problem());
            }
        }
        Ok(())
    }

    /// From the start of the first event to the end of the last. With none, the whole run.
    pub fn incident(&self) -> Range<Duration> {
        let start = self.events.iter().map(|event| event.during.start).min();
        let end = self.events.iter().map(|event| event.during.end).max();
        start.unwrap_or_default()..end.unwrap_or(self.length).min(self.length)
    }

    /// The first-come-first-served twin has this many places in one queue at each pool, and answers 503 beyond them.
    /// It keeps to the pool's `max_active`, and has no other limit, timeout, retry or fallback.
    pub fn twin_queue(&self) -> usize {
        self.policy().classes.iter().map(|class| class.terms.max_queue as usize).sum()
    }
}

fn escalated(policy: &Policy) -> Option<Policy> {
    let mut changed = (!policy.escalations.is_empty()).then(|| policy.clone())?;
    for escalation in &policy.escalations {
        // One that clashes with an earlier one changes nothing in the filter either.
        weirgate_config::apply_order(&mut changed, &escalation.order, Instant::ZERO).ok();
    }
    Some(changed)
}

fn schedule_few(flows: &[Flow], pace: Pace, length: Duration, seed: u64) -> Result<Vec<Call>> {
    let expected =
        |flow: &Flow| flow.calls_per_second(pace) * (flow.during.end.min(length) - flow.during.start).as_secs_f64();
    ensure!(
        flows.iter().map(expected).sum::<f64>() <= MAX_CALLS,
        "the traffic comes to more than {MAX_CALLS} calls; lower `length` or `load`"
    );
    schedule(flows, pace, length, seed)
}

/// `None` if nothing in the scenario depends on a prompt cache.
fn server(scenario: &scenario::Document, slots: usize, scale: &Scale) -> Result<Option<Server>> {
    let has_agents = scenario.traffic().iter().any(|flow| flow.agents.is_some());
    let Some(written) = scenario.provider.as_ref() else { return Ok(has_agents.then_some(Server::AMPLE)) };
    let (speed, cache) = (written.reads_per_slot.as_ref(), written.cache_per_slot.as_ref());
    let is_replica = written.replica.unwrap_or(false);
    ensure!(speed.is_some() || !is_replica, "provider: a `replica` needs `reads_per_slot`, such as 2500");
    let server = Server {
        cache_tokens: cache.map_or(Server::AMPLE.cache_tokens, |tokens| u64::from(tokens.0) * slots as u64),
        reading_speed: speed
            .map_or(f64::INFINITY, |it| scale.speed(it.0) * if is_replica { slots as f64 } else { 1.0 }),
        is_replica,
        reports_cache: written.reports_cache.unwrap_or(true),
    };
    Ok((has_agents || server != Server::AMPLE).then_some(server))
}

fn pace(written: Option<&scenario::Provider>, scale: &Scale) -> Pace {
    let mut pace = Pace::TYPICAL;
    if let Some(wait) = written.and_then(|written| written.first_output.as_ref()) {
        pace.first_output = scale.span(Duration::from(wait.0));
    }
    if let Some(speed) = written.and_then(|written| written.tokens_per_second.as_ref()) {
        let speed = f64::from(speed.0);
        pace.tokens_per_chunk = (speed * pace.chunk_interval.as_secs_f64()).ceil() as u32;
        pace.chunk_interval = Duration::from_secs_f64(f64::from(pace.tokens_per_chunk) / speed);
    }
    pace
}
