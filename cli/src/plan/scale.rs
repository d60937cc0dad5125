//! Fits minutes and hundreds of slots into seconds on a small machine.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use weirgate_config::values::{PerMinute, Positive, Span, Wait};
use weirgate_core::policy::{Policy, TenantLimits};

/// How a scenario is to be played. The default changes nothing of the policy's times and sizes.
#[derive(Clone, Debug)]
pub struct Staging {
    pub seed: u64,
    /// What callers ask for, unless the scenario says. `None` chooses the policy's main model.
    pub model: Option<String>,
    /// How many times as fast as written.
    pub speed: f64,
    /// The policy shrinks until no model that callers ask for has more slots.
    pub most_slots: Option<u32>,
}

impl Default for Staging {
    fn default() -> Self {
        Self { seed: 1, model: None, speed: 1.0, most_slots: None }
    }
}

/// The first part of every span keeps its length. Were it shortened too, a busy machine's delays would decide verdicts.
const KEPT: Duration = Duration::from_millis(500);
/// A shrunken breaker or ladder still waits for this many samples, unless the policy asks for fewer.
const FEWEST_SAMPLES: u32 = 10;

#[derive(Debug)]
pub struct Scale {
    speed: f64,
    /// Sizes are divided by this.
    shrink: f64,
    /// Of the scenario, as written.
    length: Duration,
}

impl Scale {
    pub fn new<'a>(
        staging: &Staging,
        policy: &Policy,
        models: impl Iterator<Item = &'a str>,
        length: Duration,
    ) -> Self {
        let sizes = models.filter_map(|name| Some(super::callers::slots(policy, policy.model_entry(name)?)));
        let shrink = sizes.max().zip(staging.most_slots).map(|(size, most)| f64::from(size) / f64::from(most));
        Self { speed: staging.speed, shrink: shrink.unwrap_or(1.0).max(1.0), length }
    }

    /// For tokens a second.
    pub fn speed(&self, written: u32) -> f64 {
        f64::from(written) * self.speed
    }

    /// For a point on the scenario's timeline, or a stretch of it.
    pub fn instant(&self, written: Duration) -> Duration {
        written.div_f64(self.speed)
    }

    /// For a timer. Of two timers, the longer stays the longer.
    pub fn span(&self, written: Duration) -> Duration {
        written.min(KEPT) + written.saturating_sub(KEPT).div_f64(self.speed)
    }

    pub fn during(&self, from: Option<&Wait>, until: Option<&Span>) -> Result<Range<Duration>> {
        let from = from.map_or(Duration::ZERO, |from| from.0.into());
        let until = until.map(|until| Duration::from(until.0));
        ensure!(from < self.length, "`from` is not before the scenario's end; lower it, or raise `length`");
        ensure!(until.is_none_or(|until| from < until), "`until` is not after `from`; both count from the start");
        ensure!(until <= Some(self.length), "`until` is after the scenario's end; lower it, or raise `length`");
        Ok(self.instant(from)..until.map_or(Duration::MAX, |until| self.instant(until)))
    }

    pub fn notes(&self) -> Vec<String> {
        let (speed, shrink, example) = (self.speed, self.shrink, Duration::from_secs(30));
        let time = format!(
            "Time runs {speed:.1} times as fast, and all figures are as played. Timers keep their first {KEPT:?} \
             ({example:?} becomes {:.2?}), and rates rise to match.",
            self.span(example)
        );
        let size = format!(
            "Slots, queues and rates are divided by {shrink:.1}. A smaller pool takes bursts less well than yours."
        );
        [(speed > 1.0).then_some(time), (shrink > 1.0).then_some(size)].into_iter().flatten().collect()
    }

    /// Writes out the defaults too, since they must change with the rest.
    pub fn apply(&self, document: &mut Value, policy: &Policy) {
        if self.speed == 1.0 && self.shrink == 1.0 {
            return;
        }
        for pool in &policy.pools {
            let written = &mut document["pools"][&pool.name];
            self.limits(written, pool.terms.limits());
            written["preemptions_per_minute"] = self.rate(pool.terms.preemptions.per_minute);
            if let Some(slots) = pool.terms.min_active {
                written["adaptive"] = serde_json::json!({"min_active": self.count(slots)});
            }
            if let Some(slowdown) = pool.terms.slowdown {
                written["slowdown"]["first_output"] = self.timer(slowdown.first_output);
                written["slowdown"]["min_samples"] = self.samples(slowdown.min_samples);
                written["slowdown"]["sustain"] = self.timer(slowdown.sustain);
            }
            let (written, breaker) = (&mut written["breaker"], pool.terms.breaker);
            written["last_resort"] = breaker.is_last_resort.into();
            written["min_samples"] = self.samples(breaker.min_samples);
            written["probes"] = self.count(breaker.probes).max(breaker.probes.min(2)).into();
            for (key, span) in [("window", breaker.window), ("cooldown", breaker.cooldown), ("ramp", breaker.ramp)] {
                written[key] = self.timer(span);
            }
        }
        for class in &policy.classes {
            let written = &mut document["classes"][&class.name];
            written["max_queue"] = self.count(class.terms.max_queue).into();
            written["deadline"] = self.timer(class.deadline);
            written["max_wait"] = self.timer(class.terms.max_wait);
            for (key, span) in
                [("first_output_timeout", class.first_output_timeout), ("stall_timeout", class.stall_timeout)]
            {
                written[key] = span.map(|span| self.timer(span)).into();
            }
            if let Some(cache) = &class.cache {
                written["cache"]["ttl"] = self.timer(cache.ttl);
            }
            for (at, fallback) in class.fallbacks.iter().enumerate() {
                written["fallback"][at]["spill_after"] = fallback.spill_after.map(|span| self.timer(span)).into();
            }
            if let Some(defer) = &class.defer {
                written["defer"]["max_age"] = self.timer(defer.max_age);
            }
            // Writing `classes` out would otherwise drop the built-in classes' shares.
            written["reserve"] = share(class.terms.reserve);
            written["min_share"] = share(class.terms.min_share);
        }
        for escalation in document.get_mut("escalations").and_then(Value::as_array_mut).into_iter().flatten() {
            self.escalation(escalation);
        }
        for (name, tenant) in policy.listed_tenants().chain([("*", &policy.unlisted_tenant)]) {
            if let Some(written) = document.get_mut("tenants").and_then(|tenants| tenants.get_mut(name)) {
                self.limits(written, tenant.limits.unwrap_or_default());
            }
        }
    }

    fn escalation(&self, written: &mut Value) {
        fn change<T: DeserializeOwned>(within: &mut Value, path: &str, scaled: impl Fn(T) -> Value) {
            if let Some(value) = within.pointer_mut(path)
                && let Ok(old) = T::deserialize(&*value)
            {
                *value = scaled(old);
            }
        }
        change(written, "/when/for", |Wait(span)| self.timer(span));
        for path in ["/when/queued", "/limit/max_active", "/limit/burst"] {
            change(written, path, |Positive(count)| self.count(count).into());
        }
        for path in ["/limit/requests_per_minute", "/limit/tokens_per_minute"] {
            change(written, path, |PerMinute(rate)| self.rate(rate));
        }
    }

    fn limits(&self, written: &mut Value, limits: TenantLimits) {
        if let Some(slots) = limits.max_active {
            written["max_active"] = self.count(slots).into();
        }
        if let Some(rate) = limits.requests {
            written["requests_per_minute"] = self.rate(rate.per_minute);
            written["burst"] = self.count(rate.burst as u32).into();
        }
        if let Some(rate) = limits.tokens {
            written["tokens_per_minute"] = self.rate(rate.per_minute);
        }
    }

    fn timer(&self, written: impl Into<Duration>) -> Value {
        format!("{}us", self.span(written.into()).as_micros()).into()
    }

    fn count(&self, written: u32) -> u32 {
        ((f64::from(written) / self.shrink).round() as u32).max(written.min(1))
    }

    fn samples(&self, written: u32) -> Value {
        self.count(written).max(written.min(FEWEST_SAMPLES)).into()
    }

    fn rate(&self, per_minute: f64) -> Value {
        (per_minute * self.speed / self.shrink).clamp(0.01, 1e12).into()
    }
}

fn share(share: f64) -> Value {
    format!("{}%", share * 100.0).into()
}
