//! Classes, and what they may do under stress: retry, reduce and fall back.

use weirgate_core::policy::{
    Batch, Class, ClassIndex, ClassTerms, Fallback, Mode, Model, ModelIndex, Pattern, PolicyError, Reduce, Retry,
    TiVec, Workloads,
};
use weirgate_core::protocol::embeddings::MAX_INPUTS;
use weirgate_core::{Duration, HOUR, Id, Instant, SortedMap, sorted};

use super::cache::cache;
use super::common::{MIB, Result, budget, each, fail, lower_case, model_named};
use crate::document as written;
use crate::values::Share;

const MAX_CLASSES: usize = 32;
/// The front hop's own ceiling must lie above this.
const MAX_ATTEMPTS: u32 = 10;

/// Longer than any real answer. A dead call is ended sooner, by its silence.
const DEADLINE: Duration = HOUR;
/// With Envoy's own copies, it fits the 1 GiB that Istio gives a gateway.
const MAX_QUEUED_BYTES: u64 = 256 * MIB;
/// Name, the longest silence, `max_wait` and `max_queue`, in order of priority. A model may reason in silence for
/// ten minutes, and a flex tier may queue a call for fifteen.
const BUILT_IN_CLASSES: [(&str, Duration, Duration, u32); 3] = [
    ("critical", Duration::from_mins(15), Duration::from_secs(30), 200),
    ("interactive", Duration::from_mins(15), Duration::from_secs(10), 500),
    ("background", Duration::from_mins(30), Duration::from_mins(2), 1000),
];

pub fn built_in_classes() -> SortedMap<String, Option<written::Class>> {
    let shares = [(0.07, 0.0), (0.5, 0.0), (0.0, 0.1)];
    let class = |(reserve, min_share)| written::Class {
        reserve: Some(Share(reserve)),
        min_share: Some(Share(min_share)),
        ..written::Class::default()
    };
    BUILT_IN_CLASSES.iter().zip(shares).map(|((name, ..), shares)| (name.to_string(), Some(class(shares)))).collect()
}

pub fn classes(
    written: SortedMap<String, Option<written::Class>>,
    models: &TiVec<ModelIndex, Model>,
    mode: Mode,
    max_queued_bytes: Option<u64>,
) -> Result<TiVec<ClassIndex, Class>> {
    if !(1..=MAX_CLASSES).contains(&written.len()) {
        return fail(
            "classes",
            format!("give 1 to {MAX_CLASSES} classes, or leave the key out for the built-in three"),
        );
    }
    let is_alone = written.len() == 1;
    let mut classes = each("classes", written, |path, name, written| {
        class(path, name, written.unwrap_or_default(), is_alone, models, mode)
    })?;
    sorted::sort_by_key(&mut classes, |class| class.terms.priority);
    let largest = classes.iter().map(|class| class.terms.max_queued_bytes).fold(MAX_QUEUED_BYTES, u64::max);
    classes.iter_mut().for_each(|class| class.terms.max_bytes_in_all = max_queued_bytes.unwrap_or(largest));
    let promised: f64 = classes.iter().map(|class| class.terms.reserve.max(class.terms.min_share)).sum();
    if promised > 1.0 + 1e-9 {
        let message =
            format!("`reserve` and `min_share` add up to {:.0}%; lower them to 100% or less", promised * 100.0);
        return fail("classes", message);
    }
    Ok(classes.into())
}

fn class(
    path: &str,
    name: String,
    written: written::Class,
    is_alone: bool,
    models: &TiVec<ModelIndex, Model>,
    mode: Mode,
) -> Result<Class> {
    let built_in = BUILT_IN_CLASSES.iter().position(|(known, ..)| *known == name);
    let (_, longest_silence, max_wait, max_queue) = BUILT_IN_CLASSES[built_in.unwrap_or(1)];
    let priority = match (written.priority, built_in) {
        (Some(priority), _) => priority.0,
        (None, Some(rank)) => rank as u32,
        (None, None) if is_alone => 0,
        (None, None) => return fail(path, "`priority` is missing; add it (a lower number goes first)"),
    };
    let idle_timeout = written.deadline.is_none().then_some(longest_silence);
    let deadline = written.deadline.map_or(DEADLINE, |span| span.0);
    let fallbacks = written.fallback.unwrap_or_default().into_iter().enumerate();
    let preemptible = written.preemptible.unwrap_or(false);
    let deferrable = written.deferrable.unwrap_or(preemptible || name == "background");
    Ok(Class {
        id: Id::of(&name),
        reduce: written.reduce.map(|written| reduce(&format!("{path}.reduce"), &name, written)).transpose()?,
        cache: written.cache.map(|written| cache(&format!("{path}.cache"), written, models)).transpose()?,
        batch: written.batch.map(|written| batch(&format!("{path}.batch"), written)).transpose()?,
        retry: written.retry.map(|written| retry(&format!("{path}.retry"), written)).transpose()?,
        defer: written.defer.map(super::store::defer),
        name,
        deadline,
        idle_timeout,
        first_output_timeout: written.first_output_timeout.map(|span| span.0),
        stall_timeout: written.stall_timeout.map(|span| span.0),
        max_output_tokens: written.max_output_tokens.map(|count| count.0.into()),
        fallbacks: fallbacks
            .map(|(at, written)| fallback(&format!("{path}.fallback[{at}]"), written, models))
            .collect::<Result<_>>()?,
        terms: ClassTerms {
            priority,
            max_wait: written.max_wait.map_or(max_wait.min(deadline), |span| span.0),
            max_queue: written.max_queue.map_or(max_queue, |count| count.0),
            max_queued_bytes: written.max_queued_bytes.map_or(MAX_QUEUED_BYTES, |size| size.0),
            max_bytes_in_all: 0,
            reserve: written.reserve.map_or(0.0, |share| share.0),
            min_share: written.min_share.map_or(0.0, |share| share.0),
            preemptible,
            deferrable,
            is_observed: written.mode.unwrap_or(mode) == Mode::Observe,
            paused_until: Instant::ZERO,
            budget: written.budget.map(budget),
        },
    })
}

fn retry(path: &str, written: written::Retry) -> Result<Retry> {
    let max_attempts = written.max_attempts.map_or(3, |count| count.0);
    if max_attempts > MAX_ATTEMPTS {
        return fail(
            format!("{path}.max_attempts"),
            format!("so many only add to an overload; use at most {MAX_ATTEMPTS}"),
        );
    }
    Ok(Retry { max_attempts, budget: written.budget.map_or(0.1, |share| share.0 as f32) })
}

fn batch(path: &str, written: written::Batch) -> Result<Batch> {
    let max_inputs = written.max_inputs.map_or(256, |count| count.0);
    if !(2..=MAX_INPUTS).contains(&max_inputs) {
        return fail(format!("{path}.max_inputs"), format!("a call can merge 2 to {MAX_INPUTS} inputs; try 256"));
    }
    Ok(Batch {
        max_wait: written.max_wait.map_or(Duration::from_millis(50), |span| span.0),
        max_inputs,
        workloads: Workloads(written.workloads.map(lower_case)),
    })
}

fn reduce(path: &str, class: &str, written: written::Reduce) -> Result<Reduce> {
    if class == "critical" {
        return fail(path, "critical work keeps its quality; remove `reduce`, or give this work another class");
    }
    let duplicates = written.duplicates.unwrap_or(false);
    if !duplicates && written.max_output_tokens.is_none() && written.reasoning_effort.is_none() {
        return fail(path, "it allows nothing; add `duplicates: true`, `max_output_tokens` or `reasoning_effort`");
    }
    Ok(Reduce {
        duplicates,
        max_output_tokens: written.max_output_tokens.map(|count| count.0.into()),
        reasoning_effort: written.reasoning_effort,
        workloads: Workloads(written.workloads.map(lower_case)),
    })
}

pub fn fallback(path: &str, written: written::Fallback, models: &TiVec<ModelIndex, Model>) -> Result<Fallback> {
    let names = || models.iter().map(|model| model.name.as_str());
    let (from_path, to_path) = (format!("{path}.from"), format!("{path}.to"));
    let (from, to_name) = (Pattern::new(&from_path, written.from.0)?, written.to.0);
    if !models.iter().any(|model| model.name.matches(from.as_str()) || from.matches(model.name.as_str())) {
        return Err(PolicyError::dangling(&from_path, "model", from.as_str(), names()));
    }
    let to = model_named(&to_path, &to_name, models)?;
    if from.as_str() == to_name {
        return fail(to_path, "a model cannot stand in for itself; name a model in another pool");
    }
    let (workloads, spill_after) =
        (Workloads(written.workloads.map(lower_case)), written.spill_after.map(|span| span.0));
    Ok(Fallback { from, to, to_name, workloads, spill_after })
}
