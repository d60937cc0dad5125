//! Pools, with their limits and their breakers.

use weirgate_core::policy::{BreakerTerms, Pool, PoolTerms, Rate, SlowdownTerms};
use weirgate_core::protocol::{Protocol, Provider, Surface};
use weirgate_core::{Duration, Id, Instant};

use super::common::{Result, fail, lower_case, request_rate, token_rate};
use super::credential::credential;
use crate::document as written;

pub fn pool(path: &str, name: String, written: written::Pool) -> Result<Pool> {
    let max_active = written.max_active.0;
    let min_active = written.adaptive.map(|adaptive| adaptive.min_active.map_or(1, |min| min.0));
    if min_active > Some(max_active) {
        return fail(
            format!("{path}.adaptive.min_active"),
            format!("it is above `max_active`; use at most {max_active}"),
        );
    }
    let preemptions = written.preemptions_per_minute.map_or(12.0 * f64::from(max_active), |rate| rate.0);
    let (id, provider) = (Id::of(&name), written.provider.or_else(|| Provider::at(&written.url.as_ref()?.0)));
    let protocols = written.protocols.map(|list| list.0);
    let is_path = |protocol: &Protocol| matches!(protocol, Protocol::Azure | Protocol::Vertex);
    if protocols.as_ref().is_some_and(|all| all.is_empty() || all.iter().any(is_path)) {
        let advice = "list any of `chat`, `responses`, `messages`, `gemini` and `embeddings`; a cloud is a `provider`";
        return fail(format!("{path}.protocols"), advice);
    }
    let url = written.url.map(|url| url.0);
    Ok(Pool {
        id,
        cluster: written.cluster.map_or_else(|| name.clone(), |cluster| cluster.0),
        name,
        provider,
        surface: Surface::new(provider, protocols, url.as_ref()),
        passes_gate_keys: matches!(written.credential, Some(written::PoolKey::Callers(_))),
        credential: match written.credential {
            Some(written::PoolKey::Own(own)) => Some(credential(&format!("{path}.credential"), *own, url.as_ref())?),
            Some(written::PoolKey::Callers(_)) | None => None,
        },
        url,
        trusted_for: lower_case(written.trusted_for.unwrap_or_default()),
        stream_usage: written.stream_usage.unwrap_or(true),
        terms: PoolTerms {
            group: id,
            is_hosted: provider.is_some_and(Provider::is_hosted),
            drained_until: Instant::ZERO,
            max_active,
            min_active,
            requests: request_rate(path, written.requests_per_minute, written.burst)?,
            tokens: written.tokens_per_minute.map(token_rate),
            preemptions: Rate { per_minute: preemptions, burst: (preemptions / 12.0).max(1.0) },
            breaker: breaker(path, written.breaker.unwrap_or_default())?,
            slowdown: written.slowdown.map(|written| SlowdownTerms {
                first_output: written.first_output.0,
                min_samples: written.min_samples.map_or(20, |count| count.0),
                sustain: written.sustain.map_or(Duration::from_secs(10), |span| span.0),
            }),
        },
    })
}

fn breaker(path: &str, written: written::Breaker) -> Result<BreakerTerms> {
    let has_counts = written.min_samples.is_some() || written.failure_rate.is_some() || written.probes.is_some();
    let has_times = written.window.is_some() || written.cooldown.is_some() || written.ramp.is_some();
    let failure_rate = written.failure_rate.map_or(0.5, |rate| rate.0);
    if failure_rate == 0.0 {
        return fail(format!("{path}.breaker.failure_rate"), "at 0% a healthy pool would be shut; try 50%");
    }
    Ok(BreakerTerms {
        min_samples: written.min_samples.map_or(10, |count| count.0),
        failure_rate,
        window: written.window.map_or(Duration::from_secs(10), |span| span.0),
        cooldown: written.cooldown.map_or(Duration::from_secs(15), |span| span.0),
        probes: written.probes.map_or(2, |count| count.0),
        ramp: written.ramp.map_or(Duration::from_secs(30), |span| span.0),
        is_last_resort: written.last_resort.unwrap_or(!has_counts && !has_times),
    })
}
