//! Compiles each section, and checks them against each other.

use weirgate_core::Id;
use weirgate_core::policy::{ClassIndex, Mode, Pattern, Policy, PolicyError};

use super::callers::{identity, rule, tenant};
use super::classes::{built_in_classes, classes};
use super::common::{MAX_NAME_BYTES, MIB, Result, check_prices, class_named, each, fail};
use super::models::{default_pool, group_pools, models, settle_homes};
use super::pools::pool;
use super::{control, credential, fleet, store};
use crate::document::Document;

/// A body is copied into the worker's memory, of which Envoy allows 1 GiB.
const LARGEST_BODY: u64 = 256 * MIB;
const MAX_POOLS: usize = 256;

pub fn compile(document: Document) -> Result<Policy> {
    if document.version.0 != 1 {
        return fail("version", "this release reads only version 1; write `version: 1`");
    }
    let max_body_bytes = document.max_body_bytes.map_or(32 * MIB, |size| size.0);
    if max_body_bytes > LARGEST_BODY {
        return fail("max_body_bytes", "a worker cannot hold a body that large; use at most 256MiB");
    }
    if !(1..=MAX_POOLS).contains(&document.pools.len()) {
        return fail("pools", format!("give 1 to {MAX_POOLS} pools, such as `main: {{cluster: llm, max_active: 16}}`"));
    }
    let mut pools = each("pools", document.pools, pool)?.into();
    let mut models = models(document.models.unwrap_or_default(), &pools)?;
    group_pools(&mut pools, &models);
    let mode = document.mode.unwrap_or(Mode::Enforce);
    let classes = classes(
        document.classes.unwrap_or_else(built_in_classes),
        &models,
        mode,
        document.max_queued_bytes.map(|size| size.0),
    )?;
    let default_class = match (document.default_class, classes.len()) {
        (Some(name), _) => class_named("default_class", &name.0, &classes)?,
        (None, 1) => ClassIndex::default(),
        (None, _) => class_named("", "interactive", &classes)
            .or(fail("default_class", "there is no class `interactive` to default to; name another"))?,
    };
    let rules = document.rules.unwrap_or_default().into_iter().enumerate();
    let rules = rules.map(|(at, written)| rule(&format!("rules[{at}]"), written, &classes)).collect::<Result<_>>()?;

    let mut listed = document.tenants.unwrap_or_default();
    let unlisted_tenant = tenant("tenants.*", "*", listed.remove(&"*".into()).flatten(), &classes, default_class)?;
    let tenants = each("tenants", listed, |path, name, written| {
        if name.contains('*') {
            return fail(path, "a tenant's name cannot be a pattern; list each tenant, or use \"*\" for all others");
        }
        tenant(path, &name, written, &classes, default_class).map(|tenant| (name, tenant))
    })?;

    let name = document.name.map(|name| name.0);
    if name.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES) {
        return fail("name", format!("it is too long; use at most {MAX_NAME_BYTES} bytes"));
    }
    let default_pool = default_pool(document.default_pool, &pools, &models, &classes)?;
    settle_homes(&mut models, default_pool);
    let policy = Policy {
        fleet: document.fleet.map(|written| fleet::fleet(written, name.as_deref())).transpose()?,
        name,
        document: String::new(),
        hash: String::new(),
        id: Id::NONE,
        mode,
        store: document.store.map(store::store).transpose()?,
        operators: control::operators(document.operators.unwrap_or_default())?,
        escalations: Vec::new(),
        promotions: Vec::new(),
        other_requests: document.other_requests,
        max_body_bytes,
        forgets_spend: document.spend.is_some(),
        identity: identity(document.identity.and_then(|identity| identity.tenant))?,
        default_pool,
        pools,
        models,
        classes,
        default_class,
        rules,
        tenants: tenants.into_iter().collect(),
        unlisted_tenant,
    };
    store::check(&policy)?;
    credential::check_signers(&policy)?;
    check_tenants_models(&policy)?;
    if let Some(owner) = policy.first_budget() {
        check_prices(&policy.models, &format!("{owner}.budget"))?;
    }
    Ok(Policy { escalations: control::escalations(document.escalations.unwrap_or_default(), &policy)?, ..policy })
}

/// A mistyped name would lock the tenant out of the model that was meant.
fn check_tenants_models(policy: &Policy) -> Result<()> {
    let is_served = |allowed: &Pattern| {
        policy.models.iter().any(|it| it.name.matches(allowed.as_str()) || allowed.matches(it.name.as_str()))
    };
    for (name, tenant) in policy.listed_tenants().chain([("*", &policy.unlisted_tenant)]) {
        if let Some(stray) = tenant.models.iter().flat_map(|list| list.iter()).find(|it| !is_served(it)) {
            let known = policy.models.iter().map(|model| model.name.as_str());
            return Err(PolicyError::dangling(&format!("tenants.{name}.models"), "model", stray.as_str(), known));
        }
    }
    Ok(())
}
