//! What would happen to one request.

use serde_json::{Value, json};
use weirgate::gate::preview::{Batching, Candidate, Explanation, Fate, PoolCandidate, Reading};
use weirgate_core::policy::Policy;

use super::words::{self, list, section};
use super::{cache, limits};

pub fn describe(policy: &Policy, explanation: &Explanation) -> (String, Value) {
    let Explanation { reading, fate, pools, fallbacks } = explanation;
    let mut text = section("What would happen", outcome(fate, reading.as_ref()));
    let mut json = json!({"outcome": fate, "request": reading, "limits": null, "pools": pools, "fallbacks": fallbacks});
    if let Some((reading, class)) = reading.as_ref().and_then(|it| Some((it, policy.class(&it.class)?))) {
        let mut class = policy.classes[class].clone();
        (class.deadline, class.terms.max_wait) = (reading.deadline.into(), reading.max_wait.into());
        let tenant = policy.tenant(&reading.tenant).limits.unwrap_or_default();
        let pool = if let Fate::Admitted { pool, .. } = fate { pool } else { &reading.pool };
        let pool = policy.pools.iter().find(|other| other.name == *pool);
        let shared = [
            limits::of_holder(&format!("The tenant {}", reading.tenant), tenant),
            pool.and_then(|pool| limits::of_holder(&format!("The pool {}", pool.name), pool.terms.limits())),
        ];
        let none = fallbacks.is_empty().then(|| "Its class names none for this model.".into());
        text += &section("Not enforced", class.terms.is_observed.then(|| words::only_observed(&[&class.name])));
        text += &section("The request", request(reading));
        let cached = class.cache.as_ref().zip(reading.cache.as_ref());
        text += &section("The cache", cached.into_iter().flat_map(|(terms, own)| cache::of_request(terms, own)));
        text += &section("Its limits", limits::of_class(&class).into_iter().chain(shared.into_iter().flatten()));
        text += &section("Its model's pools", pools.iter().map(candidate));
        text += &section("Its fallbacks, in order", fallbacks.iter().map(fallback).chain(none));

        json["limits"] = json!({
            "class": limits::class_as_json(&class),
            "tenant": limits::holder_as_json(tenant),
            "pool": pool.map(|it| limits::holder_as_json(it.terms.limits())),
        });
        json["limits"]["tenant"]["budget"] = tenant.budget.map(limits::budget_as_json).into();
    }
    (text.trim_end().to_owned() + "\n", json)
}

fn outcome(fate: &Fate, reading: Option<&Reading>) -> Vec<String> {
    match fate {
        Fate::Passed => vec!["It is no inference call, so it passes without a slot and is not metered.".into()],
        Fate::Refused { status, message, .. } => {
            vec![format!("It is refused with the status {status} and this message:"), message.clone()]
        }
        Fate::Deferred { reason } => {
            vec![format!(
                "It cannot start ({reason}), so it is stored as a job. Its caller gets 202 and the job's URL."
            )]
        }
        Fate::Admitted {
            waits,
            is_paused,
            action,
            model,
            pool,
            pool_reason,
            cap,
            reduced,
            translated_to,
            dropped,
            may_be_deferred,
            full_job_class,
        } => {
            let job = may_be_deferred.then(|| "If its turn has not come by then, it becomes a job.".into());
            let full = full_job_class.as_ref().map(|class| {
                format!("The whole request also becomes a job of the class {class}, and the reply links to it.")
            });
            let why = pool_reason.map(|reason| format!(" (chosen as `{reason}`)")).unwrap_or_default();
            let place = format!("{} in the pool {pool}{why}", words::model(model));
            let wait = reading.map(|it| it.max_wait);
            let wait = humantime::format_duration(wait.unwrap_or_default());
            let start = match (waits, is_paused) {
                (false, _) => format!("It goes at once to {place}."),
                (true, false) => format!("It waits up to {wait} for {place}."),
                (true, true) => format!("Its class is paused. It waits up to {wait} for {place}."),
            };
            let cuts = reduced.iter().flat_map(|names| names.split(',')).filter_map(|name| match name {
                "duplicates" => Some("Repeated context is dropped.".into()),
                "reasoning" => Some("Its reasoning effort is lowered.".into()),
                _ => None,
            });
            let cap = cap.map(|cap| format!("Its answer is capped at {cap} tokens."));
            let translation = translated_to.map(|protocol| format!("It is translated to {protocol}."));
            let dropped = (!dropped.is_empty()).then(|| format!("It goes without {}.", list(dropped)));
            let cuts = translation.into_iter().chain(dropped).chain(cuts);
            let (before, says) = match reading.and_then(|it| it.batching.as_ref()) {
                Some(Batching::GathersForMs(wait)) => (
                    Some(format!("It first waits up to {wait}ms for others like it, to share one call with them.")),
                    format!("Its reply says `{action}`, or names `batched` if others came."),
                ),
                Some(Batching::AloneBecause(why)) => {
                    (Some(format!("It is not batched, because {why}.")), format!("Its reply says `{action}`."))
                }
                None => (None, format!("Its reply says `{action}`.")),
            };
            before.into_iter().chain([start]).chain(job).chain(cuts).chain(cap).chain([says]).chain(full).collect()
        }
    }
}

fn request(reading: &Reading) -> Vec<String> {
    let Reading { tenant, class, why_class, pool, stage, prompt_tokens, .. } = reading;
    let workload = reading.workload.as_ref().map_or("It has no workload".into(), |it| format!("Its workload is {it}"));
    let labels: Vec<_> = reading.sensitivities.iter().map(String::as_str).collect();
    let uses = if reading.uses.is_empty() { "only text".into() } else { list(&reading.uses) };
    let sentences = [
        Some(format!("Its class is {class}: {why_class}.")),
        Some(format!("{workload}, and its tenant is {tenant}.")),
        (!labels.is_empty()).then(|| format!("Its data is {}.", list(&labels))),
        Some(format!("It asks for {} in the pool {pool}, whose stage is {stage}.", words::model(&reading.model))),
        Some(format!("Its prompt is about {prompt_tokens} tokens, and it uses {uses}.")),
    ];
    sentences.into_iter().flatten().collect()
}

fn candidate(PoolCandidate { pool, stage, why, .. }: &PoolCandidate) -> String {
    format!("The pool {pool} ({stage}) {why}.")
}

fn fallback(Candidate { model, pool, stage, allowed, why }: &Candidate) -> String {
    let verdict = if *allowed { "Allowed" } else { "Not allowed" };
    format!("{verdict}: {model} (pool {pool}, {stage}) {why}.")
}
