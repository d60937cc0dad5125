//! What a policy grants one caller. It is worked out apart from the filter, since it is used to judge the filter.

use anyhow::{Context, Result};
use weirgate_core::policy::{Cache, Class, ClassIndex, Deployment, Identity, Model, Pattern, Policy, Pool, Rule};
use weirgate_core::protocol::Protocol;
use weirgate_core::tariff::Tariff;

use crate::traffic::{Attempt, Call, Caller};

#[derive(Debug)]
pub struct Entitlement<'a> {
    /// As the policy sees it.
    pub tenant: String,
    pub class: &'a Class,
    pub may_use_class: bool,
    /// Its class is meant to give way: it ranks below the default class.
    pub is_low: bool,
    pub primary: Destination<'a>,
    /// A pool of the model that it asks for may have its data.
    pub is_trusted: bool,
    /// Those that are approved for it.
    pub fallbacks: Vec<Destination<'a>>,
    /// Set if its calls may be cached.
    pub cache: Option<&'a Cache>,
}

#[derive(Debug)]
pub struct Destination<'a> {
    pub model: &'a Model,
    pub name: String,
    /// Those that may have the caller's data.
    pub deployments: Vec<&'a Deployment>,
}

impl<'a> Destination<'a> {
    fn of(policy: &'a Policy, name: &str, is_trusted: impl Fn(&Pool) -> bool) -> Option<Self> {
        let model = policy.model_entry(name)?;
        let deployments = model.deployments.iter().filter(|it| is_trusted(&policy.pools[it.pool])).collect();
        Some(Self { model, name: name.into(), deployments })
    }

    pub fn took(&self, attempt: &Attempt) -> bool {
        self.deployments.iter().any(|it| {
            attempt.pool == usize::from(it.pool) && attempt.model == *it.upstream_name.as_ref().unwrap_or(&self.name)
        })
    }

    pub fn has_room_for(&self, call: &Call) -> bool {
        self.model.abilities.context.is_none_or(|context| u64::from(call.input_tokens) <= context)
    }
}

impl<'a> Entitlement<'a> {
    pub fn of(policy: &'a Policy, caller: &Caller) -> Result<Self> {
        let class_at = policy
            .class(&caller.class)
            .with_context(|| unknown("class", &caller.class, policy.classes.iter().map(|class| class.name.as_str())))?;
        let tenant = if policy.identity == Identity::OneTenant { "default" } else { &caller.tenant };
        let rules: Vec<_> = policy.rules.iter().filter(|rule| matches(rule, caller, tenant)).collect();

        let lower_case = |name| caller.header(name).map(str::to_ascii_lowercase);
        let workload = lower_case("x-weirgate-workload").or_else(|| rules.first()?.sets_workload.clone());
        let stated = lower_case("x-weirgate-sensitivity").unwrap_or_default();
        let stated = stated.split([',', ';', ' ']).filter(|label| !label.is_empty());
        let labels = stated.chain(rules.iter().flat_map(|rule| &rule.adds_sensitivity).map(String::as_str));
        let is_trusted = |pool: &Pool| labels.clone().all(|label| pool.trusted_for.iter().any(|own| own == label));
        let primary = Destination::of(policy, &caller.model, is_trusted)
            .with_context(|| unknown("model", &caller.model, policy.models.iter().map(|model| model.name.as_str())))?;

        let (class, terms) = (&policy.classes[class_at], policy.tenant(tenant));
        let may_be_cached = labels.clone().next().is_none()
            && !caller.uses_hosted_tools
            && !lower_case("cache-control").is_some_and(|directives| directives.contains("no-store"));
        let approved = class
            .fallbacks
            .iter()
            .filter(|fallback| fallback.from.matches(&caller.model) && fallback.workloads.include(workload.as_deref()));
        let approved = approved.filter_map(|entry| Destination::of(policy, &entry.to_name, is_trusted));
        let protocol = if caller.embeds { Protocol::Embeddings } else { Protocol::Chat };
        let by_rule = rules.first().and_then(|rule| rule.sets_class).filter(|_| !terms.is_confined);
        Ok(Self {
            tenant: tenant.to_owned(),
            class,
            may_use_class: terms.classes.contains(&class_at) || by_rule == Some(class_at),
            is_low: is_low(policy, class),
            is_trusted: !primary.deployments.is_empty(),
            fallbacks: approved
                .filter(|to| !to.deployments.is_empty() && to.model.abilities.speaks(protocol))
                .collect(),
            cache: class.cache.as_ref().filter(|it| may_be_cached && it.workloads.include(workload.as_deref())),
            primary,
        })
    }

    /// What an escalated policy may grant it. Callers and providers can't see whether that one is in force.
    pub fn if_escalated(policy: &'a Policy, caller: &Caller) -> Vec<Self> {
        let classes =
            policy.promotions.iter().map(|promotion| &policy.classes[promotion.to].name).chain([&caller.class]);
        classes.filter_map(|class| Self::of(policy, &Caller { class: class.clone(), ..caller.clone() }).ok()).collect()
    }
}

/// The class that the policy gives a caller that names none.
pub fn unnamed_class(policy: &Policy, caller: &Caller) -> ClassIndex {
    let tenant = if policy.identity == Identity::OneTenant { "default" } else { &caller.tenant };
    let terms = policy.tenant(tenant);
    let by_rule = policy.rules.iter().find(|rule| matches(rule, caller, tenant)).and_then(|rule| rule.sets_class);
    by_rule.filter(|class| !terms.is_confined || terms.classes.contains(class)).unwrap_or(terms.classes[0])
}

/// Zero if the model has no price.
pub fn cost(deployment: &Deployment, input_tokens: u32, cached_tokens: u32, output_tokens: u32) -> f64 {
    deployment.price.map_or(0.0, |Tariff { base, .. }| {
        let (uncached, output) = (input_tokens - cached_tokens, output_tokens);
        let parts = [(uncached, base.input), (cached_tokens, base.cache_read), (output, base.output)];
        parts.iter().map(|(tokens, price)| f64::from(*tokens) * price.units()).sum::<f64>() / 1e6
    })
}

pub fn is_low(policy: &Policy, class: &Class) -> bool {
    class.terms.priority > policy.classes[policy.default_class].terms.priority
}

pub fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    format!("there is no {kind} `{name}`; use one of `{}`", known.into_iter().collect::<Vec<_>>().join("`, `"))
}

fn matches(rule: &Rule, caller: &Caller, tenant: &str) -> bool {
    let holds = |pattern: Option<&Pattern>, value: Option<&str>| {
        pattern.is_none_or(|pattern| value.is_some_and(|value| pattern.matches(value)))
    };
    holds(rule.app.as_ref(), caller.header("x-weirgate-app"))
        && holds(rule.tenant.as_ref(), Some(tenant))
        && rule.model.as_ref().is_none_or(|pattern| pattern.matches_in_any_case(&caller.model))
        && holds(rule.path.as_ref(), Some(&caller.path().to_ascii_lowercase()))
        && rule.headers.iter().all(|(name, pattern)| holds(Some(pattern), caller.header(name)))
}
