//! A scenario's traffic: the flows that it writes out, and the usual ones that come from the policy.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::HeaderName;
use serde::Serialize;
use weirgate_config::values::{Span, Text};
use weirgate_core::policy::{Class, ClassIndex, Model, Policy, TenantLimits};

use super::entitlement::{Entitlement, is_low};
use super::scale::Scale;
use super::{agents, callers};
use crate::scenario::{self, Document};
use crate::seconds;
use crate::traffic::{CALL_ID_HEADER, Caller, Flow, OUTPUT_TOKENS_HEADER, POOL_HEADER, Pace};

const DRILLS_HEADERS: [&str; 8] = [
    "x-weirgate-class",
    "x-weirgate-tenant",
    "host",
    "content-length",
    "content-type",
    CALL_ID_HEADER,
    OUTPUT_TOKENS_HEADER,
    POOL_HEADER,
];

#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub label: String,
    #[serde(serialize_with = "seconds::range")]
    pub during: Range<Duration>,
}

const USUAL_LOAD: f64 = 0.6;
/// How the usual load is split between the classes above the default one, that one, and those below it.
const USUAL_SPLIT: [f64; 3] = [0.15, 0.6, 0.25];
const USUAL_TOKENS: f64 = 100.0;
const USUAL_LOW_TOKENS: f64 = 200.0;
/// A median answer takes at most this share of its class's deadline, so that nearly all can end in time.
const SHARE_OF_DEADLINE: f64 = 1.0 / 6.0;
const ON_TIME: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(60);
/// The SDKs' own defaults.
const LOW_PATIENCE: Duration = Duration::from_secs(600);
const SDK_RETRIES: u32 = 2;
const MAX_RETRIES: u32 = 20;
const MAX_LOAD: f64 = 100.0;

/// A caller that would spend `times` what is left of its budget.
#[derive(Debug)]
pub struct Burn {
    pub caller: Caller,
    pub times: f64,
}

pub struct Traffic<'a> {
    policy: &'a Policy,
    scale: &'a Scale,
    pace: Pace,
    model: &'a str,
    pub flows: Vec<Flow>,
    pub events: Vec<Event>,
    pub culprits: BTreeSet<String>,
    pub burns: Vec<Burn>,
    pub notes: Vec<String>,
}

impl<'a> Traffic<'a> {
    pub fn new(policy: &'a Policy, scale: &'a Scale, pace: Pace, model: &'a str) -> Self {
        let (flows, events, culprits, burns, notes) = Default::default();
        Self { policy, scale, pace, model, flows, events, culprits, burns, notes }
    }

    pub fn add_all(&mut self, written: &Document) -> Result<()> {
        let by_default = if written.traffic().is_empty() { USUAL_LOAD } else { 0.0 };
        let usual_load = written.usual_load.as_ref().map_or(by_default, |share| share.0);
        if usual_load > 0.0 {
            self.add_usual(usual_load)?;
        }
        for (at, flow) in written.traffic().iter().enumerate() {
            self.add_written(flow).with_context(|| format!("traffic[{at}]"))?;
        }
        Ok(())
    }

    /// One caller for each class, and one more for each workload that the class treats apart.
    fn add_usual(&mut self, load: f64) -> Result<()> {
        let policy = self.policy;
        let default = policy.classes[policy.default_class].terms.priority;
        let mut tiers: [Vec<Caller>; 3] = Default::default();
        for class in &policy.classes {
            let tier = (class.terms.priority.cmp(&default) as isize + 1) as usize;
            let fallbacks = class.fallbacks.iter().filter(|entry| entry.from.matches(self.model));
            let named: BTreeSet<_> = fallbacks.filter_map(|entry| entry.workloads.0.as_ref()?.first()).collect();
            for workload in [None].into_iter().chain(named.into_iter().map(Some)) {
                let tenant = format!("tenant-{}", tiers.iter().map(Vec::len).sum::<usize>() + 1);
                let mut caller = self.caller(class, &tenant);
                if let Some(workload) = workload {
                    caller.name = format!("{}/{workload}", class.name);
                    caller.headers.push(("x-weirgate-workload".into(), workload.clone()));
                }
                let Some(caller) = callers::admitted(policy, &caller) else {
                    self.notes.push(format!("No tenant may use the class `{}`, so it has no traffic.", class.name));
                    break;
                };
                tiers[tier].push(caller);
            }
        }
        let in_use: f64 = tiers.iter().zip(USUAL_SPLIT).filter(|(tier, _)| !tier.is_empty()).map(|it| it.1).sum();
        ensure!(in_use > 0.0, "the policy lets no tenant call `{}`; name another model with --model", self.model);
        for (tier, split) in tiers.into_iter().zip(USUAL_SPLIT) {
            let share = load * split / in_use / tier.len() as f64;
            for caller in tier {
                let entitlement = Entitlement::of(policy, &caller)?;
                let mut flow = Flow::new(caller, 0.0, self.usual_tokens(entitlement.class));
                // It stays well inside its tenant's own limits, as that tenant's real traffic would.
                let own =
                    self.capacity(policy.tenant(&entitlement.tenant).limits.unwrap_or_default(), &flow) * load / 2.0;
                flow.slots = own.min(share * self.capacity_of(entitlement.primary.model, &flow));
                self.flows.push(flow);
            }
        }
        Ok(())
    }

    fn add_written(&mut self, written: &scenario::Flow) -> Result<()> {
        let load = f64::from(written.load.0);
        ensure!(load <= MAX_LOAD, "`load` is a multiple of the pool's capacity, such as 0.5 or 3; at most {MAX_LOAD}");
        let Some(caller) = self.written_caller(written)? else { return Ok(()) };
        let entitlement = Entitlement::of(self.policy, &caller)?;
        let tokens =
            written.output_tokens.as_ref().map_or(self.usual_tokens(entitlement.class), |count| count.0.into());
        let mut flow = Flow::new(caller, 0.0, tokens);
        flow.input_tokens = written.input_tokens.as_ref().map_or(flow.input_tokens, |count| count.0);
        flow.questions = written.questions.as_ref().map(|count| count.0);
        flow.during = self.scale.during(written.from.as_ref(), written.until.as_ref())?;
        if let Some(agents) = &written.agents {
            let agent = agents::agent(written, agents, tokens, self.scale).context("agents")?;
            (flow.input_tokens, flow.caller.on_time) =
                (agent.mean_input() as u32, written.on_time.as_ref().and(flow.caller.on_time));
            flow.caller.agent = Some(agent);
        }
        flow.slots = load * self.capacity_of(entitlement.primary.model, &flow);

        let name = &flow.caller.name;
        if written.from.is_some() || written.until.is_some() {
            let label = format!("`{name}` asks for {} times the capacity", written.load.0);
            self.events.push(Event { label, during: flow.during.clone() });
            self.culprits.insert(name.clone());
        }
        if let Some(times) = &written.overspends {
            self.burns.push(Burn { caller: flow.caller.clone(), times: times.0.into() });
            self.culprits.insert(name.clone());
        }
        self.flows.push(flow);
        Ok(())
    }

    /// `None` if the policy has no place for it.
    fn written_caller(&mut self, written: &scenario::Flow) -> Result<Option<Caller>> {
        let text = |text: &Option<Text>| text.as_ref().map(|text| text.0.clone());
        let own_tenant = text(&written.name).unwrap_or_else(|| format!("tenant-{}", self.flows.len() + 1));
        let is_left_to_us = written.overspends.is_some() && written.tenant.is_none() && written.class.is_none();
        let budgeted = is_left_to_us.then(|| callers::budgeted(self.policy, &own_tenant)).flatten();
        let tenant = text(&written.tenant).or_else(|| budgeted.as_ref()?.1.clone());
        let class = match (text(&written.class), budgeted, &tenant) {
            (Some(class), ..) => self.class_named(&class)?,
            (None, Some((class, _)), _) => class,
            (None, None, Some(tenant)) => self.policy.tenant(tenant).classes[0],
            (None, None, None) => self.policy.default_class,
        };

        let mut caller = self.caller(&self.policy.classes[class], tenant.as_ref().unwrap_or(&own_tenant));
        let detail = text(&written.workload).or(text(&written.tenant));
        caller.name = text(&written.name).or(detail.map(|it| format!("{}/{it}", caller.name))).unwrap_or(caller.name);
        ensure!(
            self.flows.iter().all(|flow| flow.caller.name != caller.name),
            "other traffic is also called `{}`; give this a `name`",
            caller.name
        );
        caller.model = text(&written.model).unwrap_or(caller.model);
        let is_cached = text(&written.class).as_deref() == Some("$cached");
        let cache = self.policy.classes[class].cache.as_ref().filter(|_| is_cached);
        let workload = text(&written.workload).or_else(|| cache?.workloads.0.as_ref()?.first().cloned());
        let mut sensitivity = text(&written.sensitivity);
        if sensitivity.as_deref() == Some("$trusted") {
            let pool = Entitlement::of(self.policy, &caller)?.primary.model.home().pool;
            sensitivity = self.policy.pools[pool].trusted_for.first().cloned();
            if sensitivity.is_none() {
                self.notes.push(format!("`{}` is left out, since its pool is `trusted_for` nothing.", caller.name));
                return Ok(None);
            }
        }
        for (name, value) in [("workload", workload), ("app", text(&written.app)), ("sensitivity", sensitivity)] {
            caller.headers.extend(value.map(|value| (format!("x-weirgate-{name}"), value)));
        }
        for (name, value) in written.headers.iter().flatten() {
            let name: HeaderName =
                name.parse().ok().with_context(|| format!("headers: `{}` is no header's name", name.escape_debug()))?;
            ensure!(!DRILLS_HEADERS.contains(&name.as_str()), "headers: `{name}` is set by the drill; remove it");
            caller.headers.push((name.to_string(), value.0.clone()));
        }
        let span = |span: &Option<Span>| span.as_ref().map(|span| self.scale.span(Duration::from(span.0)));
        if written.respond_async == Some(true) {
            caller.accept_jobs();
            let defer = self.policy.classes[class].defer.as_ref().filter(|_| written.workload.is_none());
            let workload = defer.and_then(|defer| defer.workloads.0.as_ref()?.first().cloned());
            caller.headers.extend(workload.map(|name| ("x-weirgate-workload".into(), name)));
        }
        caller.uses_hosted_tools = written.hosted_tools.unwrap_or(false);
        caller.streams = written.stream.unwrap_or(true);
        caller.max_tokens = written.max_tokens.as_ref().map(|count| count.0);
        caller.patience = span(&written.patience).or(caller.patience);
        // A plain reply's first output is its whole answer, which the usual time is not meant for.
        caller.on_time = span(&written.on_time).or(caller.on_time.filter(|_| caller.streams));
        caller.retries = written.retries.as_ref().map_or(caller.retries, |count| count.0);
        ensure!(caller.retries <= MAX_RETRIES, "`retries` may be at most {MAX_RETRIES}");

        let found = if tenant.is_none() { callers::admitted(self.policy, &caller) } else { None };
        let caller = found.unwrap_or_else(|| callers::addressed(self.policy, caller));
        if !Entitlement::of(self.policy, &caller)?.may_use_class {
            let who = tenant.map_or("no tenant may".into(), |tenant| format!("the tenant `{tenant}` may not"));
            bail!("by the policy, {who} use the class `{}`; change `class`, or the policy's `tenants`", caller.class);
        }
        Ok(Some(caller))
    }

    fn class_named(&self, name: &str) -> Result<ClassIndex> {
        let classes = &self.policy.classes;
        let is_usable = |class: &Class| callers::admitted(self.policy, &self.caller(class, "tenant")).is_some();
        let found = match name {
            "$highest" => classes.position(is_usable),
            "$default" => Some(self.policy.default_class),
            "$cached" => {
                let is_cached = |class: &Class| class.cache.is_some() && is_usable(class);
                classes.position(is_cached).or(Some(self.policy.default_class))
            }
            "$agents" => {
                let is_theirs = |class: &Class| agents::is_for_agents(&class.name) && is_usable(class);
                classes.position(is_theirs).or(Some(self.policy.default_class))
            }
            "$lowest" => classes.rposition(is_usable),
            "$deferring" => {
                let defers = |class: &Class| class.defer.is_some() && is_usable(class);
                classes.rposition(defers).or(classes.rposition(is_usable))
            }
            name => self.policy.class(name),
        };
        let known = classes.iter().map(|class| class.name.as_str()).chain([
            "$highest",
            "$default",
            "$lowest",
            "$agents",
            "$cached",
            "$deferring",
        ]);
        found.with_context(|| super::entitlement::unknown("class", name, known))
    }

    pub fn caller(&self, class: &Class, tenant: &str) -> Caller {
        let is_low = is_low(self.policy, class);
        Caller {
            name: class.name.clone(),
            model: self.model.to_owned(),
            patience: Some(self.scale.span(if is_low { LOW_PATIENCE } else { PATIENCE })),
            retries: SDK_RETRIES,
            on_time: (!is_low).then(|| self.scale.span(ON_TIME)),
            ..Caller::new(&class.name, tenant)
        }
    }

    fn usual_tokens(&self, class: &Class) -> f64 {
        let usual = if is_low(self.policy, class) { USUAL_LOW_TOKENS } else { USUAL_TOKENS };
        let in_time = self.pace.tokens_by(class.deadline.mul_f64(SHARE_OF_DEADLINE).into(), usual as u32);
        // Answers vary in length, and few should meet the class's cap.
        let under_cap = class.max_output_tokens.map_or(f64::INFINITY, |cap| cap as f64 / 6.0);
        f64::from(in_time).min(under_cap).max(1.0)
    }

    fn capacity_of(&self, model: &Model, flow: &Flow) -> f64 {
        callers::usual_pools(model).map(|pool| self.capacity(self.policy.pools[pool].terms.limits(), flow)).sum()
    }

    /// How many slots calls like these can keep busy under the tightest of `limits`.
    fn capacity(&self, limits: TenantLimits, flow: &Flow) -> f64 {
        let minutes = self.pace.mean_duration(flow.mean_tokens()).as_secs_f64() / 60.0;
        let tokens = f64::from(flow.input_tokens) + flow.mean_tokens();
        let calls =
            limits.requests.map(|it| it.per_minute).into_iter().chain(limits.tokens.map(|it| it.per_minute / tokens));
        calls.map(|rate| rate * minutes).chain(limits.max_active.map(f64::from)).fold(f64::INFINITY, f64::min)
    }
}
