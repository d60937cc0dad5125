//! The filter's metrics. Envoy's have no labels, so each label is written into the name, for `stats_tags` to lift out.

use std::fmt;
use std::rc::Rc;

use hashbrown::{HashMap, HashSet};

use crate::admission::{Ledger, PoolReason};
use crate::health::Outcome;
use crate::host::{Host, MetricKind};
use crate::policy::{Class, Policy, Pool, Power};
use crate::request::{Actions, Decision};
use crate::{Duration, Id, Instant, Money, Reason, SECOND, Usage};

/// Every label that a metric name can carry, for Envoy's `stats_tags`.
pub const METRIC_LABELS: &[&str] =
    &["action", "class", "kind", "model", "outcome", "policy", "pool", "reason", "tenant"];

/// Beyond this many series on one worker, new ones have `other` for each tenant and model that is not listed.
const MAX_SERIES: usize = 20_000;

/// A label's value, with a key that is quick to look up.
#[derive(Clone, Copy, Debug)]
pub struct Name<'a>(pub Id, pub &'a str);

pub const OTHER: Name = Name(Id::OVERFLOW, "other");
pub const NONE: Name = Name(Id::NONE, "none");

/// Whom a request is counted under.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub class: Name<'a>,
    pub tenant: Name<'a>,
    pub model: Name<'a>,
}

#[derive(Clone, Copy)]
pub enum Timing {
    QueueWait,
    FirstOutput,
    Duration,
}

impl Timing {
    const ALL: [Timing; 3] = [Timing::QueueWait, Timing::FirstOutput, Timing::Duration];

    fn name(self) -> &'static str {
        match self {
            Timing::QueueWait => "queue_wait_ms",
            Timing::FirstOutput => "first_output_ms",
            Timing::Duration => "duration_ms",
        }
    }
}

/// A label's value that is one of a fixed few.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Word {
    Text(&'static str),
    Actions(Actions),
}

impl fmt::Display for Word {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Word::Text(text) => text.fmt(out),
            Word::Actions(actions) => actions.fmt(out),
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct SeriesKey {
    metric: &'static str,
    names: [Id; 3],
    words: [Option<Word>; 2],
}

pub struct Metrics {
    host: Rc<dyn Host>,
    /// The label that every name starts with, if the policy has a name.
    prefix: String,
    /// The tenants and models that the policy names. A flood of others never costs them their labels.
    listed: HashSet<Id>,
    handles: HashMap<SeriesKey, Option<u32>>,
    /// The fractions of a millionth that each cost counter is still owed.
    carried: HashMap<u32, Money>,
    /// What this worker last wrote to each gauge, and when it will write them all again.
    published: HashMap<u32, u64>,
    republish_at: Instant,
}

impl Metrics {
    pub fn new(host: Rc<dyn Host>, policy: &Policy) -> Metrics {
        Metrics {
            host,
            prefix: policy.name.as_ref().map(|name| labelled("policy", name)).unwrap_or_default(),
            listed: policy
                .tenants
                .values()
                .map(|it| it.id)
                .chain(policy.models.iter().map(|it| it.id))
                .chain([OTHER.0, NONE.0])
                .collect(),
            handles: HashMap::new(),
            carried: HashMap::new(),
            published: HashMap::new(),
            republish_at: Instant::ZERO,
        }
    }

    fn handle(&mut self, metric: &'static str, names: &[(&str, Name)], words: &[(&str, Word)]) -> Option<u32> {
        let key = SeriesKey {
            metric,
            names: std::array::from_fn(|at| names.get(at).map_or(Id::NONE, |(_, name)| name.0)),
            words: std::array::from_fn(|at| words.get(at).map(|(_, word)| *word)),
        };
        if let Some(handle) = self.handles.get(&key) {
            return *handle;
        }
        let is_open =
            |(label, name): &(&str, Name)| matches!(*label, "tenant" | "model") && !self.listed.contains(&name.0);
        if self.handles.len() >= MAX_SERIES && names.iter().any(is_open) {
            let names: Vec<_> = names.iter().map(|it| if is_open(it) { (it.0, OTHER) } else { *it }).collect();
            return self.handle(metric, &names, words);
        }
        let words = words.iter().map(|(label, word)| labelled(label, &word.to_string()));
        let labels: String = names.iter().map(|(label, name)| labelled(label, name.1)).chain(words).collect();
        let kind = match metric {
            _ if metric.ends_with("_total") => MetricKind::Counter,
            _ if Timing::ALL.iter().any(|timing| timing.name() == metric) => MetricKind::Histogram,
            _ => MetricKind::Gauge,
        };
        let handle = self.host.define_metric(kind, &format!("weirgate.{}{labels}{metric}", self.prefix));
        *self.handles.entry(key).or_insert(handle)
    }

    fn add(&mut self, metric: &'static str, names: &[(&str, Name)], words: &[(&str, Word)], amount: u64) {
        if let Some(handle) = (amount > 0).then(|| self.handle(metric, names, words)).flatten() {
            self.host.add_to_counter(handle, amount);
        }
    }

    /// `would` is what a policy that only observes would have done.
    pub fn count_request(&mut self, subject: Subject, done: Decision, would: Option<Decision>) {
        let names = [("class", subject.class), ("tenant", subject.tenant), ("model", subject.model)];
        for (metric, Decision { actions, reason }) in
            [("requests_total", done)].into_iter().chain(would.map(|it| ("observed_total", it)))
        {
            let reason = Word::Text(reason.map_or(NONE.1, Reason::name));
            self.add(metric, &names, &[("action", Word::Actions(actions)), ("reason", reason)], 1);
        }
    }

    pub fn count_scarcity(&mut self, pool: Id, name: &str) {
        self.add("scarcity_events_total", &[("pool", Name(pool, name))], &[], 1);
    }

    pub fn count_lookup(&mut self, class: &Class, outcome: &'static str) {
        self.add(
            "cache_lookups_total",
            &[("class", Name(class.id, &class.name))],
            &[("outcome", Word::Text(outcome))],
            1,
        );
    }

    pub fn set_cache_bytes(&mut self, class: &Class, bytes: u64) {
        if let Some(handle) = self.handle("cache_bytes", &[("class", Name(class.id, &class.name))], &[]) {
            self.host.record(handle, bytes);
        }
    }

    pub fn count_batch(&mut self, class: &Class, outcome: &'static str) {
        self.add("batches_total", &[("class", Name(class.id, &class.name))], &[("outcome", Word::Text(outcome))], 1);
    }

    /// A job may be older than the policy, and its class gone.
    pub fn count_job(&mut self, policy: &Policy, class: &str, outcome: &'static str) {
        let class = policy.classes.iter().find(|it| it.name == class).map_or(OTHER, |it| Name(it.id, &it.name));
        self.add("jobs_total", &[("class", class)], &[("outcome", Word::Text(outcome))], 1);
    }

    pub fn count_store_calls(&mut self, good: u64, bad: u64) {
        for (outcome, count) in [("success", good), ("failure", bad)] {
            self.add("store_calls_total", &[], &[("outcome", Word::Text(outcome))], count);
        }
    }

    pub fn publish_jobs(&mut self, waiting: u32, is_store_up: bool) {
        for (metric, value) in [("jobs_waiting", waiting.into()), ("store_up", is_store_up.into())] {
            if let Some(handle) = self.handle(metric, &[], &[]) {
                self.host.record(handle, value);
            }
        }
    }

    pub fn time(&mut self, subject: Subject, timing: Timing, took: Duration) {
        let names = [("class", subject.class), ("model", subject.model)];
        if let Some(handle) = self.handle(timing.name(), &names, &[]) {
            self.host.record(handle, took.as_millis());
        }
    }

    pub fn count_attempt(&mut self, pool: &Pool, outcome: Outcome) {
        self.add(
            "attempts_total",
            &[("pool", Name(pool.id, &pool.name))],
            &[("outcome", Word::Text(outcome.name()))],
            1,
        );
    }

    /// For a request that had a choice of pools.
    pub fn count_placement(&mut self, pool: &Pool, reason: PoolReason) {
        let (names, words) = ([("pool", Name(pool.id, &pool.name))], [("reason", Word::Text(reason.name()))]);
        self.add("placements_total", &names, &words, (reason != PoolReason::Only).into());
    }

    pub fn count_usage(&mut self, subject: Subject, usage: Usage, is_estimate: bool, cost: Money) {
        let names = [("tenant", subject.tenant), ("model", subject.model)];
        let Usage { input, cache_read, cache_write, output } = usage;
        for (kind, tokens) in
            [("input", input), ("cache_read", cache_read), ("cache_write", cache_write), ("output", output)]
        {
            self.add("tokens_total", &names, &[("kind", Word::Text(kind))], tokens);
            self.add(
                "estimated_tokens_total",
                &names,
                &[("kind", Word::Text(kind))],
                if is_estimate { tokens } else { 0 },
            );
        }
        if let Some(handle) = (cost > Money::ZERO).then(|| self.handle("cost_micros_total", &names, &[])).flatten() {
            let carried = self.carried.entry(handle).or_default();
            let (micros, rest) = (*carried + cost).split_micros();
            *carried = rest;
            if micros > 0 {
                self.host.add_to_counter(handle, micros);
            }
        }
    }

    /// Gauges are set from the ledger, since counting up and down would drift when a worker dies.
    pub fn publish(&mut self, policy: &Policy, ledger: &Ledger, is_file_rejected: bool, now: Instant) {
        // Another worker may have written a passing value, and then died.
        if now >= self.republish_at {
            self.published.clear();
            self.republish_at = now + SECOND;
        }
        let mut set = |metric, names: &[(&str, Name)], value: u64| {
            if let Some(handle) = self.handle(metric, names, &[])
                && self.published.insert(handle, value) != Some(value)
            {
                self.host.record(handle, value);
            }
        };
        if policy.can_be_overridden() || ledger.overrides().revision > 0 {
            for power in Power::ALL {
                let count = ledger.overrides().active.iter().filter(|active| active.order.power == power).count();
                set("overrides", &[("kind", Name(Id::of(power.name()), power.name()))], count as u64);
            }
        }
        set("policy_rejected", &[], is_file_rejected.into());
        if let Some(lease) = ledger.lease().filter(|lease| !lease.terms.is_alone) {
            set("fleet_connected", &[], lease.is_connected(now).into());
            set("fleet_members", &[], if lease.heard > 0 { lease.members.into() } else { 0 });
        }
        for pool in &policy.pools {
            let name = ("pool", Name(pool.id, &pool.name));
            set("active", &[name], ledger.active(pool.id).into());
            set("limit", &[name], ledger.limit(pool.id, now).unwrap_or(0).into());
            set("scarce", &[name], ledger.scarcity().open.contains_key(&pool.id).into());
            set("pool_stage", &[name], ledger.stage(pool.id, now) as u64);
            set("conversations", &[name], ledger.conversations(pool.id, now).map_or(0, |it| it.under_way as u64));
            for class in &policy.classes {
                let (names, (queued, oldest)) =
                    ([name, ("class", Name(class.id, &class.name))], ledger.queued_first_for(pool.id, class.id));
                set("queued", &names, queued.into());
                set("oldest_queued_ms", &names, oldest.map_or(0, |arrived| (now - arrived).as_millis()));
            }
        }
    }
}

/// A caller's text cannot close its label or forge another.
fn labelled(label: &str, value: &str) -> String {
    let is_safe = |letter: char| letter.is_ascii_alphanumeric() || "._-/@,+".contains(letter);
    let value: String = value.chars().take(128).map(|letter| if is_safe(letter) { letter } else { '_' }).collect();
    format!("{label}=.={value};.;")
}
