//! Identity, tenants and rules.

use hashbrown::HashMap;
use weirgate_core::policy::{
    ApiKey, Class, ClassIndex, Identity, MtlsField, Pattern, Rule, Tenant, TenantLimits, TiVec,
};
use weirgate_core::{Id, SortedMap};

use super::common::{Result, budget, class_named, each, fail, lower_case, request_rate, token_rate};
use crate::document as written;
use crate::values::{List, Text};

pub fn rule(path: &str, written: written::Rule, classes: &TiVec<ClassIndex, Class>) -> Result<Rule> {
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

pub fn tenant(
    path: &str,
    name: &str,
    written: Option<written::Tenant>,
    all: &TiVec<ClassIndex, Class>,
    default: ClassIndex,
) -> Result<Tenant> {
    let written = written.unwrap_or_default();
    let classes_path = format!("{path}.classes");
    let classes: Vec<_> = match &written.classes {
        Some(List(names)) => {
            names.iter().map(|name| class_named(&classes_path, &name.0, all)).collect::<Result<_>>()?
        }
        None => {
            let below = all.keys().filter(|class| all[*class].terms.priority > all[default].terms.priority);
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
    let pattern = |name: Text| Pattern::new(&format!("{path}.models"), name.0);
    Ok(Tenant {
        models: written.models.map(|names| names.0.into_iter().map(pattern).collect()).transpose()?,
        id: Id::of(name),
        classes,
        is_confined: written.classes.is_some(),
        weight: written.weight.map_or(1.0, |weight| weight.0),
        limits: (limits != TenantLimits::default()).then_some(limits),
    })
}

pub fn identity(written: Option<written::TenantSource>) -> Result<Identity> {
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

fn api_keys(path: &str, written: SortedMap<String, List<written::ApiKey>>) -> Result<Identity> {
    let (mut keys, mut names) = (HashMap::new(), HashMap::new());
    for (tenant, listed) in each(path, written, |_, tenant, listed| Ok((tenant, listed.0)))? {
        let fail = |message: String| fail(format!("{path}.{tenant}"), message);
        for key in listed {
            let (hash, name, expires_unix_ms) = match key {
                written::ApiKey::Bare(hash) => (hash.0, None, None),
                written::ApiKey::Described(it) => (it.sha256.0, it.name.map(|it| it.0), it.expires.map(|it| it.0)),
            };
            if let Some(name) =
                name.as_ref().filter(|it| names.insert((*it).clone(), hash).is_some_and(|it| it != hash))
            {
                return fail(format!("two keys are named `{name}`; give each its own name"));
            }
            let key = ApiKey { tenant: tenant.clone(), name, expires_unix_ms, is_revoked: false };
            match keys.insert(hash, key.clone()).filter(|other| *other != key) {
                Some(other) if other.tenant == tenant => return fail("one key is listed twice; keep one entry".into()),
                Some(other) => return fail(format!("`{}` has the same key; give each its own", other.tenant)),
                None => {}
            }
        }
    }
    Ok(Identity::ApiKeys(keys))
}
