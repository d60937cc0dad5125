//! From the written document to a `Policy`: defaults filled in, names resolved, numbers cross-checked.

mod cache;
mod callers;
mod classes;
mod control;
mod fleet;
mod orders;
mod pools;
mod price;
mod store;

use std::collections::BTreeMap;

use self::callers::{identity, rule, tenant};
use self::classes::{built_in_classes, classes};
use self::pools::{default_pool, models, pool};
use super::document::{self as written, Document};
use super::terms::{Budget, Rate};
use super::values::{List, PerMinute, Positive, Text};
use super::{Class, Mode, Model, Policy, PolicyError, Pool};
use crate::id::Id;

type Result<T> = std::result::Result<T, PolicyError>;

const MIB: u64 = 1 << 20;
/// A body is copied into the worker's memory, of which Envoy allows 1 GiB.
const LARGEST_BODY: u64 = 256 * MIB;
const MAX_NAME_BYTES: usize = 256;
const MAX_POOLS: usize = 256;

fn fail<T>(path: impl Into<String>, message: impl Into<String>) -> Result<T> {
    Err(PolicyError::new(path, message))
}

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
    let pools = each("pools", document.pools, pool)?;
    let models = models(document.models.unwrap_or_default(), &pools)?;
    let mode = document.mode.unwrap_or(Mode::Enforce);
    let classes = classes(document.classes.unwrap_or_else(built_in_classes), &models, mode)?;
    let default_class = match (document.default_class, classes.len()) {
        (Some(name), _) => class_named("default_class", &name.0, &classes)?,
        (None, 1) => 0,
        (None, _) => class_named("", "interactive", &classes)
            .or(fail("default_class", "there is no class `interactive` to default to; name another"))?,
    };
    let rules = document.rules.unwrap_or_default().into_iter().enumerate();
    let rules = rules.map(|(at, written)| rule(&format!("rules[{at}]"), written, &classes)).collect::<Result<_>>()?;

    let mut listed = document.tenants.unwrap_or_default();
    let unlisted_tenant = tenant("tenants.*", "*", listed.remove("*").flatten(), &classes, default_class)?;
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
        identity: identity(document.identity.and_then(|identity| identity.tenant))?,
        default_pool: default_pool(document.default_pool, &pools, &models, &classes)?,
        pools,
        models,
        classes,
        default_class,
        rules,
        tenants: tenants.into_iter().collect(),
        unlisted_tenant,
    };
    store::check(&policy)?;
    if let Some(owner) = first_budget(&policy) {
        check_prices(&policy.models, &format!("{owner}.budget"))?;
    }
    Ok(Policy { escalations: control::escalations(document.escalations.unwrap_or_default(), &policy)?, ..policy })
}

/// Compiles each entry of a map whose keys are names.
fn each<W, T>(
    section: &str,
    entries: BTreeMap<String, W>,
    compile: impl Fn(&str, String, W) -> Result<T>,
) -> Result<Vec<T>> {
    let compile_entry = |(name, written): (String, W)| {
        let path = format!("{section}.{}", name.escape_debug());
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) || name.trim() != name {
            return fail(path, format!("a name is 1 to {MAX_NAME_BYTES} bytes on one line, with no space around it"));
        }
        compile(&path, name, written)
    };
    entries.into_iter().map(compile_entry).collect()
}

fn position<'a>(path: &str, kind: &str, name: &str, known: impl Iterator<Item = &'a str> + Clone) -> Result<usize> {
    known.clone().position(|other| other == name).ok_or_else(|| PolicyError::dangling(path, kind, name, known))
}

fn pool_named(path: &str, name: &str, pools: &[Pool]) -> Result<usize> {
    position(path, "pool", name, pools.iter().map(|pool| pool.name.as_str()))
}

/// The entry that serves a model to which requests are sent.
fn model_named(path: &str, name: &str, models: &[Model]) -> Result<usize> {
    match models.iter().position(|model| model.name.matches(name)) {
        None => Err(PolicyError::dangling(path, "model", name, models.iter().map(|model| model.name.as_str()))),
        Some(_) if name.contains('*') => fail(path, "a request cannot be sent to a pattern; name one model"),
        Some(at) => Ok(at),
    }
}

fn class_named(path: &str, name: &str, classes: &[Class]) -> Result<usize> {
    position(path, "class", name, classes.iter().map(|class| class.name.as_str()))
}

fn lower_case(list: List<Text>) -> Vec<String> {
    list.0.iter().map(|text| text.0.to_ascii_lowercase()).collect()
}

fn request_rate(path: &str, per_minute: Option<PerMinute>, burst: Option<Positive>) -> Result<Option<Rate>> {
    match (per_minute, burst) {
        (None, None) => Ok(None),
        (None, Some(_)) => fail(format!("{path}.burst"), "a burst needs a rate; add `requests_per_minute`"),
        (Some(PerMinute(per_minute)), burst) => {
            let one_second = (per_minute / 60.0).floor().max(1.0);
            Ok(Some(Rate { per_minute, burst: burst.map_or(one_second, |burst| burst.0.into()) }))
        }
    }
}

/// Providers let a whole minute's tokens go at once, and one request may need most of them.
fn token_rate(PerMinute(per_minute): PerMinute) -> Rate {
    Rate { per_minute, burst: per_minute }
}

fn budget(written: written::Budget) -> Budget {
    Budget { amount: written.amount.0, per: written.per }
}

fn first_budget(policy: &Policy) -> Option<String> {
    let tenants = policy.tenants.iter().map(|(name, tenant)| (name.as_str(), tenant));
    let by_tenant = tenants.chain([("*", &policy.unlisted_tenant)]).filter(|(_, tenant)| tenant.has_budget());
    let by_class = policy.classes.iter().filter(|class| class.terms.budget.is_some());
    by_tenant
        .map(|(name, _)| format!("tenants.{name}"))
        .chain(by_class.map(|class| format!("classes.{}", class.name)))
        .min()
}

fn check_prices(models: &[Model], budget: &str) -> Result<()> {
    match models.iter().find(|model| model.price.is_none()) {
        Some(model) => fail(
            format!("models.{}.price", model.name.as_str()),
            format!("`{budget}` cannot be kept without it; add a price such as {{input: 3, output: 15}}"),
        ),
        None => Ok(()),
    }
}
