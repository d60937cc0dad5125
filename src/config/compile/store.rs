//! The store, and the classes that defer to it.

use weirgate_core::policy::{Certificates, Defer, Identity, Policy, Service, Store, Workloads};
use weirgate_core::protocol::keys;
use weirgate_core::{DAY, Duration, HOUR};

use super::common::{MIB, Result, fail, lower_case, secret};
use crate::document as written;
use crate::values::{Text, VariableName};

const MOST_JOBS: u32 = 100_000;
/// With its record, it must fit the 32 MiB that Envoy allows a reply to the filter's own call.
const LARGEST_JOB: u64 = 31 * MIB;

/// A part of a path or of a signature, which needs no escaping there.
fn word(key: &str, written: Option<Text>, default: &str, may_nest: bool) -> Result<String> {
    let text = written.map_or(default.into(), |text| text.0);
    let text = if may_nest { text.trim_matches('/') } else { &text };
    let is_plain = |part: &str| {
        part.starts_with(|letter: char| letter.is_ascii_alphanumeric())
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
    };
    if text.len() > 255 || !(if may_nest { text.split('/').all(is_plain) } else { is_plain(text) }) {
        return fail(format!("store.s3.{key}"), format!("use letters, digits, `.`, `_` and `-`, as in `{default}`"));
    }
    Ok(text.into())
}

fn service(url: http::Uri, written: written::S3Credential) -> Result<Service> {
    let secrets = [
        ("id", written.id_env, written.id_file, Some("AWS_ACCESS_KEY_ID")),
        ("secret", written.secret_env, written.secret_file, Some("AWS_SECRET_ACCESS_KEY")),
        ("token", written.token_env, written.token_file, None),
    ];
    let secrets = secrets.into_iter().filter_map(|(part, variable, file, default)| {
        let default = default.filter(|_| file.is_none()).map(|name| VariableName(name.into()));
        secret(&format!("store.s3.credential.{part}_"), variable.or(default), file).transpose()
    });
    Ok(Service {
        key: "store.s3",
        cluster: "weirgate-store".into(),
        url: Some(url),
        secrets: secrets.collect::<Result<_>>()?,
        certificates: Certificates::default(),
    })
}

pub fn store(written: written::Store) -> Result<Store> {
    let (s3, max_jobs) = (written.s3, written.max_jobs.map_or(10_000, |count| count.0));
    let max_job_bytes = written.max_job_bytes.map_or(4 * MIB, |size| size.0);
    let takeover_after = written.takeover_after.map_or(Duration::from_secs(30), |span| span.0);
    if s3.url.0.path() != "/" {
        return fail("store.s3.url", "give the endpoint with no path; the bucket goes under `bucket`");
    }
    if max_jobs > MOST_JOBS {
        return fail("store.max_jobs", format!("every Envoy lists them all; use at most {MOST_JOBS}"));
    }
    if max_job_bytes > LARGEST_JOB {
        return fail("store.max_job_bytes", "Envoy could not read back a job that large; use at most 31MiB");
    }
    if takeover_after < Duration::from_secs(3) {
        return fail("store.takeover_after", "one slow write would have a job run twice; use at least 3s");
    }
    Ok(Store {
        service: service(s3.url.0, s3.credential.unwrap_or_default())?,
        bucket: word("bucket", Some(s3.bucket), "jobs", false)?,
        prefix: word("prefix", s3.prefix, "weirgate", true)?,
        region: word("region", s3.region, "us-east-1", false)?,
        trusted_for: lower_case(written.trusted_for.unwrap_or_default()),
        keep_results: written.keep_results.map_or(DAY, |span| span.0),
        max_jobs,
        max_job_bytes,
        takeover_after,
    })
}

pub fn defer(written: written::Defer) -> Defer {
    Defer {
        max_age: written.max_age.map_or(6 * HOUR, |span| span.0),
        workloads: Workloads(written.workloads.map(lower_case)),
        headers: written.headers.unwrap_or_default().0.into_iter().map(|name| name.0).collect(),
    }
}

/// What `defer` needs of the rest of the policy.
pub fn check(policy: &Policy) -> Result<()> {
    let credentials = || policy.pools.iter().filter_map(|pool| pool.credential.as_ref());
    let is_private = |name: &&String| {
        keys::is_carrier(name)
            || *name == "proxy-authorization"
            || credentials().any(|credential| credential.header.as_ref() == Some(name))
            || matches!(&policy.identity, Identity::Header(own) if own == *name)
    };
    for (class, defer) in policy.classes.iter().filter_map(|class| Some((&class.name, class.defer.as_ref()?))) {
        let path = format!("classes.{class}.defer");
        if policy.store.is_none() {
            return fail(path, "jobs need a store; add `store: {s3: {url: URL, bucket: NAME}}`");
        }
        if credentials().next().is_none() {
            return fail(path, "a job never holds its caller's key, so its pool needs a `credential`; add one");
        }
        if let Some(name) = defer.headers.iter().find(is_private) {
            return fail(format!("{path}.headers"), format!("`{name}` names or opens the caller's account; remove it"));
        }
    }
    Ok(())
}
