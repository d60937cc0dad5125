//! Pools, and the models that they serve.

use std::cmp::Reverse;

use weirgate_core::policy::{
    Abilities, BreakerTerms, Class, ClassIndex, Credential, DefaultPool, Model, ModelIndex, Pattern, Pool, PoolIndex,
    PoolTerms, Rate, SlowdownTerms, TiVec,
};
use weirgate_core::protocol::Provider;
use weirgate_core::{Duration, Id, SortedMap, sorted};

use super::common::{Result, each, fail, lower_case, pool_named, request_rate, token_rate};
use super::price::tariff;
use crate::document as written;
use crate::values::Text;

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
    Ok(Pool {
        id: Id::of(&name),
        cluster: written.cluster.map_or_else(|| name.clone(), |cluster| cluster.0),
        name,
        provider: written.provider.or_else(|| Provider::at(&written.url.as_ref()?.0)),
        url: written.url.map(|url| url.0),
        passes_gate_keys: matches!(written.credential, Some(written::PoolKey::Callers(_))),
        credential: match written.credential {
            Some(written::PoolKey::Own(own)) => Some(Credential { env: own.env.0, header: own.header.map(|it| it.0) }),
            Some(written::PoolKey::Callers(_)) | None => None,
        },
        trusted_for: lower_case(written.trusted_for.unwrap_or_default()),
        stream_usage: written.stream_usage.unwrap_or(true),
        terms: PoolTerms {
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

pub fn models(
    mut written: SortedMap<String, Option<written::Model>>,
    pools: &TiVec<PoolIndex, Pool>,
) -> Result<TiVec<ModelIndex, Model>> {
    if written.is_empty() {
        if pools.len() > 1 {
            return fail("models", "with several pools, say which serves each model, as in `\"*\": {pool: main}`");
        }
        written.insert("*".to_owned(), None);
    }
    let mut models = each("models", written, |path, name, written| {
        let written = written.unwrap_or_default();
        let pool = match written.pool {
            Some(pool) => pool_named(&format!("{path}.pool"), &pool.0, pools)?,
            None if pools.len() == 1 => PoolIndex::default(),
            None => return fail(path, "`pool` is missing; with several pools, each model names its own"),
        };
        let price = written.price.map(|price| tariff(price, pools[pool].provider.is_none_or(Provider::has_tiers)));
        let upstream_name = written.upstream_name.map(|name| name.0);
        let abilities = Abilities {
            context: written.context.map(|tokens| tokens.0),
            supports: written.supports.unwrap_or_default().0,
            protocols: written.protocols.map(|list| list.0),
        };
        Ok(Model { id: Id::of(&name), name: Pattern::new(path, name)?, pool, upstream_name, price, abilities })
    })?;
    sorted::sort_by_key(&mut models, |model| (!model.name.is_exact(), Reverse(model.name.as_str().len())));
    Ok(models.into())
}

pub fn default_pool(
    named: Option<Text>,
    pools: &TiVec<PoolIndex, Pool>,
    models: &TiVec<ModelIndex, Model>,
    classes: &TiVec<ClassIndex, Class>,
) -> Result<Option<DefaultPool>> {
    if let Some(name) = named {
        return Ok(Some(DefaultPool { pool: pool_named("default_pool", &name.0, pools)?, is_guess: false }));
    }
    let is_stand_in = |model| classes.iter().flat_map(|class| &class.fallbacks).any(|fallback| fallback.to == model);
    let mut homes: Vec<_> = models.keys().filter(|model| !is_stand_in(*model)).map(|at| models[at].pool).collect();
    homes.dedup();
    let guess = || {
        let catch_all = models.iter().find(|model| model.name.as_str() == "*").map(|model| model.pool);
        catch_all.or_else(|| pools.position(|pool| pool.name == "main"))
    };
    Ok(match (pools.len(), homes.as_slice()) {
        (1, _) => Some(DefaultPool { pool: PoolIndex::default(), is_guess: false }),
        (_, &[pool]) => Some(DefaultPool { pool, is_guess: false }),
        _ => guess().map(|pool| DefaultPool { pool, is_guess: true }),
    })
}
