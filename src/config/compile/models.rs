//! Models, and the pools that serve each.

use std::cmp::Reverse;

use weirgate_core::policy::{
    Abilities, Class, ClassIndex, DefaultPool, Deployment, Model, ModelIndex, Pattern, Pool, PoolIndex, TiVec,
};
use weirgate_core::protocol::Provider;
use weirgate_core::{Id, SortedMap, sorted};

use super::common::{Result, each, fail, pool_named};
use super::price::tariff;
use crate::document as written;
use crate::values::Text;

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
        let mut written = written.unwrap_or_default();
        let deployments = deployments(path, &mut written, pools)?;
        let abilities = Abilities {
            context: written.context.map(|tokens| tokens.0),
            supports: written.supports.unwrap_or_default().0,
            protocols: written.protocols.map(|list| list.0),
        };
        Ok(Model { id: Id::of(&name), name: Pattern::new(path, name)?, deployments, abilities })
    })?;
    sorted::sort_by_key(&mut models, |model| (!model.name.is_exact(), Reverse(model.name.as_str().len())));
    Ok(models.into())
}

fn deployments(path: &str, model: &mut written::Model, pools: &TiVec<PoolIndex, Pool>) -> Result<Vec<Deployment>> {
    let one = |name| vec![(format!("{path}.pool"), written::ModelPool::Name(name))];
    let entries = match (model.pool.take(), model.pools.take(), &pools.raw[..]) {
        (Some(_), Some(_), _) => return fail(path, "it has both `pool` and `pools`; list them all under `pools`"),
        (Some(name), None, _) => one(name),
        (None, Some(all), _) => all.into_iter().zip(0..).map(|(it, at)| (format!("{path}.pools[{at}]"), it)).collect(),
        (None, None, [only]) => one(Text(only.name.clone())),
        (None, None, _) => return fail(path, "`pool` is missing; with several pools, each model names its own"),
    };
    let mut deployments = Vec::<Deployment>::new();
    for (path, entry) in entries {
        let entry = written::Deployment::from(entry);
        let pool = pool_named(&path, &entry.pool.0, pools)?;
        if deployments.iter().any(|earlier| earlier.pool == pool) {
            return fail(path, format!("`{}` is listed twice; give each tier a pool of its own", entry.pool.0));
        }
        let has_tiers = pools[pool].provider.is_none_or(Provider::has_tiers);
        deployments.push(Deployment {
            pool,
            upstream_name: entry.upstream_name.or(model.upstream_name.clone()).map(|name| name.0),
            price: entry.price.or(model.price.clone()).map(|price| tariff(price, has_tiers)),
            service_tier: entry.service_tier.map(|tier| tier.0.to_ascii_lowercase()),
            is_overflow: entry.overflow.unwrap_or(false),
        });
    }
    sorted::sort_by_key(&mut deployments, |deployment| deployment.is_overflow);
    match deployments.first() {
        Some(first) if !first.is_overflow => Ok(deployments),
        _ => fail(format!("{path}.pools"), "list at least one pool that is not for `overflow`"),
    }
}

/// Puts pools that share a model, directly or through others, into one group. It is named after its first pool.
pub fn group_pools(pools: &mut TiVec<PoolIndex, Pool>, models: &TiVec<ModelIndex, Model>) {
    for model in models.iter().filter(|model| model.deployments.len() > 1) {
        let joined: Vec<_> = model.pools().map(|pool| pools[pool].terms.group).collect();
        let mut name = None;
        for pool in pools.iter_mut().filter(|pool| joined.contains(&pool.terms.group)) {
            pool.terms.group = *name.get_or_insert(pool.id);
        }
    }
}

/// Files are uploaded to the default pool, so it is the home of each model that it serves.
pub fn settle_homes(models: &mut TiVec<ModelIndex, Model>, default: Option<DefaultPool>) {
    let is_home = |it: &Deployment| !it.is_overflow && default.is_some_and(|default| default.pool == it.pool);
    models.iter_mut().for_each(|model| sorted::sort_by_key(&mut model.deployments, |it| !is_home(it)));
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
    let mut homes: Vec<_> =
        models.keys().filter(|model| !is_stand_in(*model)).map(|at| models[at].home().pool).collect();
    homes.dedup();
    let guess = || {
        let catch_all = models.iter().find(|model| model.name.as_str() == "*").map(|model| model.home().pool);
        catch_all.or_else(|| pools.position(|pool| pool.name == "main"))
    };
    Ok(match (pools.len(), homes.as_slice()) {
        (1, _) => Some(DefaultPool { pool: PoolIndex::default(), is_guess: false }),
        (_, &[pool]) => Some(DefaultPool { pool, is_guess: false }),
        _ => guess().map(|pool| DefaultPool { pool, is_guess: true }),
    })
}
