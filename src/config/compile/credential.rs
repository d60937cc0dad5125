//! A pool's credential: a key, or a way to get short-lived ones.

use http::Uri;
use weirgate_core::policy::{AwsScope, Credential, Grant, Policy, Pool, Proof, Secret, Source};

use super::common::{Result, fail, secret};
use crate::document as written;

const AWS_DOMAINS: [&str; 2] = [".amazonaws.com", ".api.aws"];

/// `url` is the pool's.
pub fn credential(path: &str, written: written::Credential, url: Option<&Uri>) -> Result<Credential> {
    let header = written.header.map(|it| it.0);
    let key = secret(&format!("{path}."), written.env, written.file)?;
    let proof = match (key, written.aws, written.oauth2, written.google) {
        (Some(key), None, None, None) => Proof::Key(key),
        (None, Some(_), None, None) if header.is_some() => {
            return fail(format!("{path}.header"), "a signature has headers of its own; remove it");
        }
        (None, Some(aws), None, None) => Proof::Signature(aws_scope(&format!("{path}.aws"), aws, url)?),
        (None, None, Some(client), None) => Proof::Token(client_grant(&format!("{path}.oauth2"), client, url)?),
        (None, None, None, Some(google)) => Proof::Token(Grant::ServiceAccount(Secret {
            key: format!("{path}.google.key_file"),
            source: Source::ServiceAccountFile(google.key_file.0),
        })),
        (None, None, None, None) => {
            return fail(path, "say where the key is, as in {env: MAIN_KEY}, {file: /run/secrets/main} or {aws: {}}");
        }
        _ => return fail(path, "give only one of `env`, `file`, `aws`, `oauth2` and `google`"),
    };
    Ok(Credential { proof, header })
}

fn host(url: &Uri) -> String {
    url.host().unwrap_or_default().to_ascii_lowercase()
}

fn aws_scope(path: &str, written: written::Aws, url: Option<&Uri>) -> Result<AwsScope> {
    let Some(host) = url.map(host) else {
        return fail(path, "only a cluster that is made from a `url` signs its requests; give this pool one");
    };
    // As in `bedrock-runtime.REGION.amazonaws.com`. A private endpoint has its own name before that.
    let own_part = AWS_DOMAINS.iter().find_map(|domain| host.strip_suffix(domain)).unwrap_or_default();
    let mut labels = own_part.split('.').skip_while(|label| !label.starts_with("bedrock"));
    let service = if labels.next() == Some("bedrock-mantle") { "bedrock-mantle" } else { "bedrock" };
    let is_plain = |region: &str| region.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-');
    match written.region.map(|it| it.0).or(labels.next().map(Into::into)) {
        Some(region) if is_plain(&region) && !region.is_empty() => Ok(AwsScope { service, region }),
        Some(_) => fail(format!("{path}.region"), "expected a region's name, such as us-east-1"),
        None => fail(path, "the pool's `url` names no region; write {aws: {region: us-east-1}}, with yours"),
    }
}

fn client_grant(path: &str, written: written::OAuth2, url: Option<&Uri>) -> Result<Grant> {
    let Some(secret) = secret(&format!("{path}.secret_"), written.secret_env, written.secret_file)? else {
        return fail(path, "say where the client's secret is, with `secret_env` or `secret_file`");
    };
    let token_url = written.token_url.0;
    let at_entra = token_url.path().ends_with("/oauth2/v2.0/token").then(|| {
        let is_foundry = url.is_some_and(|url| host(url).ends_with(".services.ai.azure.com"));
        format!("https://{}.azure.com/.default", if is_foundry { "ai" } else { "cognitiveservices" })
    });
    Ok(Grant::Client {
        token_url,
        client_id: written.client_id.0,
        secret,
        scope: written.scope.map(|it| it.0).or(at_entra),
    })
}

/// A cluster signs all its requests or none, and all in one way.
pub fn check_signers(policy: &Policy) -> Result<()> {
    for pool in policy.pools.iter().filter(|pool| pool.aws_scope().is_some()) {
        let clashes = |other: &&Pool| other.cluster == pool.cluster && other.aws_scope() != pool.aws_scope();
        if let Some(other) = policy.pools.iter().find(clashes) {
            return fail(
                format!("pools.{}.cluster", other.name),
                format!("its requests would be signed as those of `{}` are; give it a cluster of its own", pool.name),
            );
        }
    }
    Ok(())
}
