//! What is legal in a policy but probably not meant.

use weirgate_core::Stage;
use weirgate_core::policy::{Condition, Identity, Mode, OtherRequests, Policy};

/// What is legal but unwise, each with its path.
pub fn warnings(policy: &Policy) -> Vec<String> {
    let mut found = Vec::new();
    pools(policy, &mut found);
    classes(policy, &mut found);
    rules(policy, &mut found);
    jobs(policy, &mut found);
    if policy.mode == Mode::Observe {
        found.push(
            "mode: nothing is limited or refused while it is `observe`; write `enforce` when you are ready".into(),
        );
    }
    for rule in &policy.escalations {
        if let Condition::Stage { pool, at_least } = rule.when
            && at_least < Stage::Open
            && policy.pools.iter().any(|it| it.id == pool && it.terms.slowdown.is_none())
        {
            found.push(format!(
                "{}.when.stage: the pool has no `slowdown`, so only an open breaker sets this off",
                rule.name
            ));
        }
    }
    if matches!(policy.identity, Identity::OneTenant) && policy.tenants.keys().any(|name| name != "default") {
        found.push("tenants: with no `identity`, every caller is the tenant `default`; add `identity.tenant`".into());
    }
    found
}

fn pools(policy: &Policy, found: &mut Vec<String>) {
    for (at, pool) in policy.pools.iter_enumerated() {
        let is_default = policy.default_pool.is_some_and(|default| default.pool == at);
        if !is_default && policy.models.iter().all(|model| model.at(at).is_none()) {
            found.push(format!("pools.{}: no model uses it; add one under `models`", pool.name));
        }
        let is_hosted = pool.url.as_ref().is_some_and(|url| url.scheme_str() == Some("https"));
        if matches!(policy.identity, Identity::ApiKeys(_))
            && is_hosted
            && pool.credential.is_none()
            && !pool.passes_gate_keys
        {
            found.push(format!(
                "pools.{}: it has no `credential`, and the keys in `api_keys` stop at the gate; \
                 add one, or write `credential: caller` to pass them on",
                pool.name
            ));
        }
        let homes = policy.models.iter().filter(|model| model.at(at).is_some()).map(|it| &policy.pools[it.home().pool]);
        if let Some(home) = { homes }.find(|home| pool.credential.is_none() && !pool.takes_keys_for(home)) {
            found.push(format!(
                "pools.{}: it has no `credential`, and callers' keys for `{}` are not sent to another provider; \
                 add one, or write `credential: caller` to pass them on",
                pool.name, home.name
            ));
        }
    }
    if policy.default_pool.is_none() && policy.other_requests != Some(OtherRequests::Deny) {
        found.push("default_pool: requests that name no model have nowhere to go; name a pool".into());
    }
}

fn classes(policy: &Policy, found: &mut Vec<String>) {
    for class in &policy.classes {
        let (name, terms, deadline) = (&class.name, &class.terms, class.deadline);
        if terms.max_wait > class.deadline {
            found.push(format!("classes.{name}.max_wait: the deadline of {deadline} comes first; lower it"));
        }
        if terms.preemptible && policy.classes.iter().all(|other| other.terms.priority >= terms.priority) {
            found.push(format!("classes.{name}.preemptible: no class is above it, so nothing will preempt it"));
        }
        for (key, timeout) in
            [("first_output_timeout", class.first_output_timeout), ("stall_timeout", class.stall_timeout)]
        {
            if timeout.is_some_and(|timeout| timeout >= class.deadline) {
                found.push(format!("classes.{name}.{key}: the deadline of {deadline} comes first; lower it"));
            }
        }
        if class.batch.as_ref().is_some_and(|batch| batch.max_wait > terms.max_wait.min(class.deadline / 2)) {
            found.push(format!(
                "classes.{name}.batch.max_wait: it must fit in the class's `max_wait` and in half its `deadline`; lower it"
            ));
        }
        if class.reduce.is_some() && policy.pools.iter().all(|pool| pool.terms.slowdown.is_none()) {
            found.push(format!("classes.{name}.reduce: no pool has `slowdown`, so nothing is ever reduced; add it"));
        }
        for (at, fallback) in class.fallbacks.iter().enumerate() {
            let to = &policy.models[fallback.to];
            let pool = to.home().pool;
            if policy.model_entry(fallback.from.as_str()).is_some_and(|from| to.pools().all(|it| from.at(it).is_some()))
            {
                found.push(format!(
                    "classes.{name}.fallback[{at}]: both models are in pool `{}`, so they fail together; \
                     give `{}` a pool of its own",
                    policy.pools[pool].name, fallback.to_name
                ));
            }
        }
    }
}

fn jobs(policy: &Policy, found: &mut Vec<String>) {
    if policy.classes.iter().all(|class| class.defer.is_none()) {
        let unused = "store: no class has `defer`, so it gets no new jobs; add `defer` to one";
        return found.extend(policy.store.as_ref().map(|_| unused.into()));
    }
    for pool in policy.pools.iter().filter(|pool| pool.credential.is_none()) {
        found.push(format!(
            "pools.{}: it has no `credential`, so requests for its models are never deferred",
            pool.name
        ));
    }
}

fn rules(policy: &Policy, found: &mut Vec<String>) {
    let anyone = &policy.unlisted_tenant;
    for (at, rule) in policy.rules.iter().enumerate() {
        let raised = rule.sets_class.filter(|class| !anyone.is_confined && !anyone.classes.contains(class));
        if let (Some(class), None) = (raised, &rule.tenant) {
            let class = &policy.classes[class].name;
            found.push(format!("rules[{at}]: any caller can match it and become `{class}`; match on `tenant` too"));
        }
        let is_trusted = |label: &&String| policy.pools.iter().any(|pool| pool.trusted_for.contains(label));
        for label in rule.adds_sensitivity.iter().filter(|label| !is_trusted(label)) {
            found.push(format!(
                "rules[{at}].sensitivity: no pool is `trusted_for` `{label}`, so all such requests are refused"
            ));
        }
    }
}
