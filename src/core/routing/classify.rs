//! Who is calling, and what the policy allows this request.

use std::borrow::Cow;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::policy::{ApiKey, ClassIndex, Identity, Pattern, Policy, Promotion, Rule};
use crate::protocol::{Endpoint, keys};
use crate::{Duration, Headers, Id, Money, Refusal, time};

/// The tenant of a caller that sends no header to name one.
pub const ANONYMOUS: &str = "anonymous";
const MAX_VALUE_BYTES: usize = 512;
const MAX_SENSITIVITIES: usize = 32;

#[derive(Clone, Debug)]
pub struct Caller {
    pub tenant: String,
    pub id: Id,
    /// The policy names this tenant, so it never shares an account or a label with others.
    pub is_known: bool,
    /// The digest of the keys that it sent, or `Id::NONE`.
    pub api_key: Id,
    /// All of them are among the policy's `api_keys`.
    pub has_only_gate_keys: bool,
    /// That of the key which showed its tenant.
    pub key_name: Option<String>,
}

impl Caller {
    /// For a request that shows no tenant.
    pub fn nobody() -> Caller {
        Caller {
            tenant: "none".into(),
            id: Id::NONE,
            is_known: true,
            api_key: Id::NONE,
            has_only_gate_keys: false,
            key_name: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Profile {
    pub class: ClassIndex,
    pub workload: Option<String>,
    pub sensitivities: Vec<String>,
    /// From its arrival.
    pub timeout: Duration,
    pub deadline_unix_ms: u64,
    pub max_wait: Duration,
    pub max_cost: Option<Money>,
    /// Those that its tenant may use. `None` allows all.
    pub models: Option<Arc<[Pattern]>>,
}

impl Profile {
    pub fn may_use(&self, model: &str) -> bool {
        self.models.as_ref().is_none_or(|allowed| allowed.iter().any(|pattern| pattern.matches(model)))
    }
}

pub fn is_plain_text(text: &str) -> bool {
    text.len() <= MAX_VALUE_BYTES && !text.contains(char::is_control)
}

/// A header that steers the gate. A repeated one could be read two ways, so it is refused.
pub fn control<'a>(headers: &'a Headers, name: &str) -> Result<Option<&'a str>, Refusal> {
    let mut values = headers.all(name);
    let Some(value) = values.next() else { return Ok(None) };
    match str::from_utf8(value).map(str::trim) {
        Ok(text) if is_plain_text(text) && values.all(|other| other == value) => {
            Ok(Some(text).filter(|text| !text.is_empty()))
        }
        _ => Err(Refusal::invalid(format!("Send `{name}` once, as UTF-8 text of at most {MAX_VALUE_BYTES} bytes."))),
    }
}

fn parsed<T>(
    headers: &Headers,
    name: &str,
    expected: &str,
    parse: fn(&str) -> Option<T>,
) -> Result<Option<T>, Refusal> {
    let parse = |text| parse(text).ok_or_else(|| Refusal::invalid(format!("`{name}` must be {expected}.")));
    control(headers, name)?.map(parse).transpose()
}

/// `property` reads what another part of Envoy has verified.
pub fn identify(
    policy: &Policy,
    headers: &Headers,
    endpoint: &Endpoint,
    property: impl Fn(&[&str]) -> Option<Vec<u8>>,
    unix_ms: u64,
) -> Result<Caller, Refusal> {
    let mut key_name = None;
    let (tenant, is_named): (Cow<str>, bool) = match &policy.identity {
        Identity::OneTenant => ("default".into(), true),
        Identity::Header(name) => control(headers, name)?.map_or((ANONYMOUS.into(), true), |name| (name.into(), false)),
        Identity::Property { path, source } => {
            let value = property(&path.iter().map(String::as_str).collect::<Vec<_>>());
            let name = value.and_then(|value| String::from_utf8(value).ok());
            let name = name.filter(|name| !name.is_empty() && is_plain_text(name));
            (
                name.ok_or_else(|| Refusal::denied(format!("The tenant is unknown; send {source} that names it.")))?
                    .into(),
                false,
            )
        }
        Identity::ApiKeys(listed) => {
            let key = keys::presented(headers, endpoint).find_map(|key| listed.get(&Sha256::digest(&*key).0));
            let key =
                key.ok_or(Refusal::denied("The API key is missing or unknown; send one that the policy lists."))?;
            check_key(key, unix_ms)?;
            key_name.clone_from(&key.name);
            (key.tenant.as_str().into(), true)
        }
    };
    let sent = || keys::presented(headers, endpoint);
    Ok(Caller {
        api_key: sent().fold(Id::NONE, |earlier, key| earlier.with(&key)),
        has_only_gate_keys: matches!(policy.identity, Identity::ApiKeys(_))
            && (sent().nth(1).is_none() || sent().all(|key| policy.is_gate_key(&key))),
        key_name,
        ..Caller::of(policy, tenant.into_owned(), is_named)
    })
}

fn check_key(key: &ApiKey, unix_ms: u64) -> Result<(), Refusal> {
    match key.expires_unix_ms.filter(|end| unix_ms >= *end) {
        _ if key.is_revoked => Err(Refusal::denied("The API key has been revoked; ask the operator for another.")),
        Some(end) => Err(Refusal::denied(format!(
            "The API key expired at {}; ask the operator for another.",
            time::timestamp(end)
        ))),
        None => Ok(()),
    }
}

impl Caller {
    /// `is_named` if the name came from the policy, and not from the request.
    pub fn of(policy: &Policy, tenant: String, is_named: bool) -> Caller {
        let listed = policy.tenants.get(&tenant);
        let id = listed.map_or_else(|| Id::of(&tenant), |listed| listed.id);
        Caller {
            id,
            is_known: is_named || listed.is_some(),
            tenant,
            api_key: Id::NONE,
            has_only_gate_keys: false,
            key_name: None,
        }
    }
}

pub fn matching_rules<'a>(
    policy: &'a Policy,
    caller: &Caller,
    headers: &Headers,
    endpoint: &Endpoint,
    model: Option<&str>,
) -> Result<Vec<&'a Rule>, Refusal> {
    let app = control(headers, "x-weirgate-app")?;
    let holds = |pattern: &Option<Pattern>, value: Option<&str>| {
        pattern.as_ref().is_none_or(|pattern| value.is_some_and(|value| pattern.matches(value)))
    };
    let has_header = |(name, pattern): &(String, Pattern)| {
        headers.all(name).any(|value| pattern.matches(&String::from_utf8_lossy(value)))
    };
    let matches = |rule: &&Rule| {
        holds(&rule.app, app)
            && holds(&rule.tenant, Some(&caller.tenant))
            && rule.model.as_ref().is_none_or(|pattern| model.is_some_and(|name| pattern.matches_in_any_case(name)))
            && rule.path.as_ref().is_none_or(|path| path.matches(&endpoint.path.to_ascii_lowercase()))
            && rule.headers.iter().all(has_header)
    };
    Ok(policy.rules.iter().filter(matches).collect())
}

pub fn classify(
    policy: &Policy,
    caller: &Caller,
    headers: &Headers,
    endpoint: &Endpoint,
    model: Option<&str>,
    arrived_unix_ms: u64,
) -> Result<Profile, Refusal> {
    let rules = matching_rules(policy, caller, headers, endpoint, model)?;
    let workload = control(headers, "x-weirgate-workload")?.map(str::to_ascii_lowercase);
    let workload = workload.or_else(|| rules.first()?.sets_workload.clone());
    let class_at = class(policy, caller, control(headers, "x-weirgate-class")?, rules.first().copied())?;
    let class_at = promoted(policy, caller, workload.as_deref(), class_at);
    let class = &policy.classes[class_at];

    let duration = |name| {
        parsed(headers, name, "a duration such as 20s", |text| humantime::parse_duration(text).ok().map(Duration::from))
    };
    let deadline =
        parsed(headers, "x-weirgate-deadline", "a time in Unix milliseconds", |text| text.parse::<u64>().ok())?;
    let until_deadline = deadline.map(|deadline| Duration::from_millis(deadline.saturating_sub(arrived_unix_ms)));
    let timeout = duration("x-weirgate-timeout")?.into_iter().chain(until_deadline).fold(class.deadline, Ord::min);
    Ok(Profile {
        class: class_at,
        models: policy.tenant(&caller.tenant).models.clone(),
        workload,
        sensitivities: sensitivities(headers, &rules)?,
        timeout,
        deadline_unix_ms: arrived_unix_ms + timeout.as_millis(),
        max_wait: duration("x-weirgate-max-wait")?.into_iter().fold(class.terms.max_wait, Ord::min),
        max_cost: parsed(headers, "x-weirgate-max-cost", "an amount such as 0.05", |text| {
            Money::from_units(text.parse().ok()?)
        })?,
    })
}

fn class(policy: &Policy, caller: &Caller, asked: Option<&str>, rule: Option<&Rule>) -> Result<ClassIndex, Refusal> {
    let tenant = policy.tenant(&caller.tenant);
    let by_rule =
        rule.and_then(|rule| rule.sets_class).filter(|class| !tenant.is_confined || tenant.classes.contains(class));
    let Some(asked) = asked else { return Ok(by_rule.or(tenant.classes.first().copied()).unwrap_or_default()) };
    let allowed =
        || tenant.classes.iter().map(|class| policy.classes[*class].name.as_str()).collect::<Vec<_>>().join(", ");
    match policy.class(asked).or_else(|| policy.classes.position(|class| class.name.eq_ignore_ascii_case(asked))) {
        Some(class) if tenant.classes.contains(&class) || by_rule == Some(class) => Ok(class),
        Some(_) => {
            Err(Refusal::denied(format!("This tenant may not use the class `{asked}`; use one of: {}.", allowed())))
        }
        None => Err(Refusal::invalid(format!("There is no class `{asked}`; use one of: {}.", allowed()))),
    }
}

/// A promotion only ever raises a class.
fn promoted(policy: &Policy, caller: &Caller, workload: Option<&str>, class: ClassIndex) -> ClassIndex {
    let applies = |promotion: &&Promotion| {
        promotion.tenant.as_ref().is_none_or(|tenant| *tenant == caller.tenant)
            && promotion.workload.as_ref().is_none_or(|name| Some(name.as_str()) == workload)
    };
    policy.promotions.iter().filter(applies).map(|promotion| promotion.to).fold(class, ClassIndex::min)
}

/// Every matching rule counts here, or a caller could shed a sensitivity by matching an earlier rule.
fn sensitivities(headers: &Headers, rules: &[&Rule]) -> Result<Vec<String>, Refusal> {
    let mut labels: Vec<_> = rules.iter().flat_map(|rule| rule.adds_sensitivity.iter().cloned()).collect();
    let most = labels.len() + MAX_SENSITIVITIES;
    for value in headers.all("x-weirgate-sensitivity") {
        let text = String::from_utf8_lossy(value).to_ascii_lowercase();
        for label in text.split([',', ';', ' ', '\t']).filter(|label| !label.is_empty()) {
            if labels.len() >= most || !is_plain_text(label) {
                return Err(Refusal::invalid("`x-weirgate-sensitivity` must be a short list of names."));
            }
            labels.push(label.to_owned());
        }
    }
    Ok(labels)
}
