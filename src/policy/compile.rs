//! From the written document to a `Policy`: defaults filled in, names resolved, numbers cross-checked.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hashbrown::HashMap;

use super::document::{self as written, Document};
use super::terms::{BreakerTerms, Budget, ClassTerms, PoolTerms, Rate, TenantLimits};
use super::values::{List, PerMinute, Positive, Share, Text};
use super::*;
use crate::clock::{MINUTE, SECOND};
use crate::money::Money;

type Result<T> = std::result::Result<T, PolicyError>;

const MIB: u64 = 1 << 20;
/// A body is copied into the worker's memory, of which Envoy allows 1 GiB.
const LARGEST_BODY: u64 = 256 * MIB;
const MAX_NAME_BYTES: usize = 256;
const MAX_POOLS: usize = 256;
const MAX_CLASSES: usize = 32;

/// Name, deadline, `max_wait` and `max_queue`, in order of priority.
const BUILT_IN_CLASSES: [(&str, Micros, Micros, u32); 3] = [
    ("critical", 5 * MINUTE, 30 * SECOND, 200),
    ("interactive", 5 * MINUTE, 10 * SECOND, 500),
    ("background", 30 * MINUTE, 2 * MINUTE, 1000),
];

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
    let classes = classes(document.classes.unwrap_or_else(built_in_classes), &models)?;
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

    let policy = Policy {
        other_requests: document.other_requests,
        max_body_bytes,
        identity: identity(document.identity.and_then(|identity| identity.tenant))?,
        default_pool: default_pool(document.default_pool, &pools, &models, &classes)?,
        pools,
        models,
        classes,
        rules,
        tenants: tenants.into_iter().collect(),
        unlisted_tenant,
    };
    check_prices(&policy)?;
    Ok(policy)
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

fn pool(path: &str, name: String, written: written::Pool) -> Result<Pool> {
    let max_active = written.max_active.0;
    let min_active = written.adaptive.map(|adaptive| adaptive.min_active.map_or(1, |min| min.0));
    if min_active > Some(max_active) {
        return fail(
            format!("{path}.adaptive.min_active"),
            format!("it is above `max_active`; use at most {max_active}"),
        );
    }
    let preemptions = written.preemptions_per_minute.map_or(6.0 * f64::from(max_active), |rate| rate.0);
    Ok(Pool {
        id: Id::of(&name),
        cluster: written.cluster.map_or_else(|| name.clone(), |cluster| cluster.0),
        name,
        url: written.url.map(|url| url.0),
        credential: written
            .credential
            .map(|written| Credential { env: written.env.0, header: written.header.map(|header| header.0) }),
        trusted_for: lower_case(written.trusted_for.unwrap_or_default()),
        stream_usage: written.stream_usage.unwrap_or(true),
        terms: PoolTerms {
            max_active,
            min_active,
            requests: request_rate(path, written.requests_per_minute, written.burst)?,
            tokens: written.tokens_per_minute.map(token_rate),
            preemptions: Rate { per_minute: preemptions, burst: (preemptions / 12.0).max(1.0) },
            breaker: breaker(path, written.breaker.unwrap_or_default())?,
        },
    })
}

fn breaker(path: &str, written: written::Breaker) -> Result<BreakerTerms> {
    let failure_rate = written.failure_rate.map_or(0.5, |rate| rate.0);
    if failure_rate == 0.0 {
        return fail(format!("{path}.breaker.failure_rate"), "at 0% a healthy pool would be shut; try 50%");
    }
    Ok(BreakerTerms {
        min_samples: written.min_samples.map_or(10, |count| count.0),
        failure_rate,
        window: written.window.map_or(10 * SECOND, |span| span.0),
        cooldown: written.cooldown.map_or(15 * SECOND, |span| span.0),
        probes: written.probes.map_or(2, |count| count.0),
        ramp: written.ramp.map_or(30 * SECOND, |span| span.0),
    })
}

fn models(mut written: BTreeMap<String, Option<written::Model>>, pools: &[Pool]) -> Result<Vec<Model>> {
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
            None if pools.len() == 1 => 0,
            None => return fail(path, "`pool` is missing; with several pools, each model names its own"),
        };
        let price = written.price.map(|price| Price {
            input: price.input.0,
            output: price.output.map_or(Money::ZERO, |amount| amount.0),
            cache_read: price.cache_read.map_or(price.input.0, |amount| amount.0),
            cache_write: price.cache_write.map_or(price.input.0, |amount| amount.0),
        });
        let upstream_name = written.upstream_name.map(|name| name.0);
        Ok(Model { id: Id::of(&name), name: Pattern::new(path, name)?, pool, upstream_name, price })
    })?;
    models.sort_by_key(|model| (!model.name.is_exact(), Reverse(model.name.as_str().len())));
    Ok(models)
}

fn built_in_classes() -> BTreeMap<String, Option<written::Class>> {
    let shares = [(0.07, 0.0), (0.5, 0.0), (0.0, 0.1)];
    let class = |(reserve, min_share)| written::Class {
        reserve: Some(Share(reserve)),
        min_share: Some(Share(min_share)),
        ..written::Class::default()
    };
    BUILT_IN_CLASSES.iter().zip(shares).map(|((name, ..), shares)| (name.to_string(), Some(class(shares)))).collect()
}

fn classes(written: BTreeMap<String, Option<written::Class>>, models: &[Model]) -> Result<Vec<Class>> {
    if !(1..=MAX_CLASSES).contains(&written.len()) {
        return fail(
            "classes",
            format!("give 1 to {MAX_CLASSES} classes, or leave the key out for the built-in three"),
        );
    }
    let is_alone = written.len() == 1;
    let mut classes = each("classes", written, |path, name, written| {
        class(path, name, written.unwrap_or_default(), is_alone, models)
    })?;
    classes.sort_by_key(|class| class.terms.priority);
    let promised: f64 = classes.iter().map(|class| class.terms.reserve.max(class.terms.min_share)).sum();
    if promised > 1.0 + 1e-9 {
        let message =
            format!("`reserve` and `min_share` add up to {:.0}%; lower them to 100% or less", promised * 100.0);
        return fail("classes", message);
    }
    Ok(classes)
}

fn class(path: &str, name: String, written: written::Class, is_alone: bool, models: &[Model]) -> Result<Class> {
    let built_in = BUILT_IN_CLASSES.iter().position(|(known, ..)| *known == name);
    let (_, deadline, max_wait, max_queue) = BUILT_IN_CLASSES[built_in.unwrap_or(1)];
    let priority = match (written.priority, built_in) {
        (Some(priority), _) => priority.0,
        (None, Some(rank)) => rank as u32,
        (None, None) if is_alone => 0,
        (None, None) => return fail(path, "`priority` is missing; add it (a lower number goes first)"),
    };
    let deadline = written.deadline.map_or(deadline, |span| span.0);
    let fallbacks = written.fallback.unwrap_or_default().into_iter().enumerate();
    Ok(Class {
        id: Id::of(&name),
        name,
        deadline,
        max_output_tokens: written.max_output_tokens.map(|count| count.0.into()),
        fallbacks: fallbacks
            .map(|(at, written)| fallback(&format!("{path}.fallback[{at}]"), written, models))
            .collect::<Result<_>>()?,
        terms: ClassTerms {
            priority,
            max_wait: written.max_wait.map_or(max_wait.min(deadline), |span| span.0),
            max_queue: written.max_queue.map_or(max_queue, |count| count.0),
            max_queued_bytes: written.max_queued_bytes.map_or(256 * MIB, |size| size.0),
            reserve: written.reserve.map_or(0.0, |share| share.0),
            min_share: written.min_share.map_or(0.0, |share| share.0),
            preemptible: written.preemptible.unwrap_or(false),
            budget: written.budget.map(budget),
        },
    })
}

fn fallback(path: &str, written: written::Fallback, models: &[Model]) -> Result<Fallback> {
    let names = || models.iter().map(|model| model.name.as_str());
    let serving = |name: &str| models.iter().position(|model| model.name.matches(name));
    let (from_path, to_path) = (format!("{path}.from"), format!("{path}.to"));
    let (from, to_name) = (Pattern::new(&from_path, written.from.0)?, written.to.0);
    if serving(from.as_str()).is_none() && !names().any(|name| from.matches(name)) {
        return Err(PolicyError::dangling(&from_path, "model", from.as_str(), names()));
    }
    let to = serving(&to_name).ok_or_else(|| PolicyError::dangling(&to_path, "model", &to_name, names()))?;
    if to_name.contains('*') {
        return fail(to_path, "a request cannot be sent to a pattern; name one model");
    }
    if from.as_str() == to_name {
        return fail(to_path, "a model cannot stand in for itself; name a model in another pool");
    }
    Ok(Fallback { from, to, to_name, workloads: written.workloads.map(lower_case) })
}

fn rule(path: &str, written: written::Rule, classes: &[Class]) -> Result<Rule> {
    let pattern = |key: &str, text: Option<Text>| {
        text.map(|text| Pattern::new(&format!("{path}.match.{key}"), text.0)).transpose()
    };
    let headers =
        each(&format!("{path}.match.header"), written.when.header.unwrap_or_default(), |path, name, value| {
            Ok((name.to_ascii_lowercase(), Pattern::new(path, value.0)?))
        })?;
    Ok(Rule {
        app: pattern("app", written.when.app)?,
        tenant: pattern("tenant", written.when.tenant)?,
        model: pattern("model", written.when.model)?,
        path: pattern("path", written.when.path.map(|path| Text(path.0.to_ascii_lowercase())))?,
        headers,
        sets_class: written.class.map(|name| class_named(&format!("{path}.class"), &name.0, classes)).transpose()?,
        sets_workload: written.workload.map(|name| name.0.to_ascii_lowercase()),
        adds_sensitivity: lower_case(written.sensitivity.unwrap_or_default()),
    })
}

fn tenant(path: &str, name: &str, written: Option<written::Tenant>, all: &[Class], default: usize) -> Result<Tenant> {
    let written = written.unwrap_or_default();
    let classes_path = format!("{path}.classes");
    let classes: Vec<_> = match &written.classes {
        Some(List(names)) => {
            names.iter().map(|name| class_named(&classes_path, &name.0, all)).collect::<Result<_>>()?
        }
        None => {
            let below = (0..all.len()).filter(|class| all[*class].terms.priority > all[default].terms.priority);
            std::iter::once(default).chain(below).collect()
        }
    };
    if classes.is_empty() {
        return fail(classes_path, "the list is empty; name at least one class, or leave the key out");
    }
    let limits = TenantLimits {
        max_active: written.max_active.map(|count| count.0),
        requests: request_rate(path, written.requests_per_minute, written.burst)?,
        tokens: written.tokens_per_minute.map(token_rate),
        budget: written.budget.map(budget),
    };
    Ok(Tenant {
        id: Id::of(name),
        classes,
        is_confined: written.classes.is_some(),
        weight: written.weight.map_or(1.0, |weight| weight.0),
        limits: (limits != TenantLimits::default()).then_some(limits),
    })
}

fn identity(written: Option<written::TenantSource>) -> Result<Identity> {
    const PATH: &str = "identity.tenant";
    let Some(written) = written else { return Ok(Identity::OneTenant) };
    let property =
        |path: &[&str], source| Identity::Property { path: path.iter().map(|&step| step.into()).collect(), source };
    match (written.header, written.jwt_claim, written.jwt_payload, written.mtls, written.api_keys) {
        (Some(header), None, None, None, None) => Ok(Identity::Header(header.0)),
        (None, Some(Text(claim)), payload, None, None) => {
            let payload = payload.as_ref().map_or("jwt", |key| &key.0);
            let mut path = vec!["metadata", "filter_metadata", "envoy.filters.http.jwt_authn", payload];
            // Custom claims are often named by a URL, whose dots do not mean nesting.
            let is_url = claim.contains("://");
            path.extend(claim.split(|letter| letter == '.' && !is_url));
            Ok(property(&path, "a verified JWT"))
        }
        (None, None, None, Some(field), None) => {
            let field = match field {
                MtlsField::UriSan => "uri_san_peer_certificate",
                MtlsField::DnsSan => "dns_san_peer_certificate",
                MtlsField::Subject => "subject_peer_certificate",
            };
            Ok(property(&["connection", field], "a client certificate"))
        }
        (None, None, None, None, Some(keys)) => api_keys(&format!("{PATH}.api_keys"), keys),
        _ => fail(
            PATH,
            "give exactly one of `header`, `jwt_claim` (with `jwt_payload` if needed), `mtls` and `api_keys`",
        ),
    }
}

fn api_keys(path: &str, written: BTreeMap<String, List<values::KeyHash>>) -> Result<Identity> {
    let mut owners = HashMap::new();
    for (tenant, hashes) in each(path, written, |_, tenant, hashes| Ok((tenant, hashes.0)))? {
        for hash in hashes {
            if let Some(other) = owners.insert(hash.0, tenant.clone()).filter(|other| *other != tenant) {
                return fail(format!("{path}.{tenant}"), format!("`{other}` has the same key; give each its own"));
            }
        }
    }
    Ok(Identity::ApiKeys(owners))
}

fn default_pool(
    named: Option<Text>,
    pools: &[Pool],
    models: &[Model],
    classes: &[Class],
) -> Result<Option<DefaultPool>> {
    if let Some(name) = named {
        return Ok(Some(DefaultPool { pool: pool_named("default_pool", &name.0, pools)?, is_guess: false }));
    }
    let is_stand_in = |model| classes.iter().flat_map(|class| &class.fallbacks).any(|fallback| fallback.to == model);
    let mut homes: Vec<_> = (0..models.len()).filter(|model| !is_stand_in(*model)).map(|at| models[at].pool).collect();
    homes.dedup();
    let guess = || {
        let catch_all = models.iter().find(|model| model.name.as_str() == "*").map(|model| model.pool);
        catch_all.or_else(|| pools.iter().position(|pool| pool.name == "main"))
    };
    Ok(match (pools, homes.as_slice()) {
        ([_], _) => Some(DefaultPool { pool: 0, is_guess: false }),
        (_, &[pool]) => Some(DefaultPool { pool, is_guess: false }),
        _ => guess().map(|pool| DefaultPool { pool, is_guess: true }),
    })
}

fn check_prices(policy: &Policy) -> Result<()> {
    let tenants = policy.tenants.iter().map(|(name, tenant)| (name.as_str(), tenant));
    let tenants = tenants.chain([("*", &policy.unlisted_tenant)]);
    let by_tenant = tenants.filter(|(_, tenant)| tenant.limits.is_some_and(|limits| limits.budget.is_some()));
    let by_class = policy.classes.iter().filter(|class| class.terms.budget.is_some());
    let budgeted = by_tenant
        .map(|(name, _)| format!("tenants.{name}"))
        .chain(by_class.map(|class| format!("classes.{}", class.name)));
    match (budgeted.min(), policy.models.iter().find(|model| model.price.is_none())) {
        (Some(owner), Some(model)) => fail(
            format!("models.{}.price", model.name.as_str()),
            format!("`{owner}.budget` cannot be kept without it; add a price such as {{input: 3, output: 15}}"),
        ),
        _ => Ok(()),
    }
}
