//! Calls the operator routes with an operator's token.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tokio::time::timeout;

use super::printable;

const TOKEN_VARIABLE: &str = "WEIRGATE_TOKEN";
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 16 << 20;
const MAX_QUOTED_LETTERS: usize = 300;

/// The token has no flag, since other users can see a command's arguments.
#[derive(Args, Debug)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The gate's listener, as callers reach it, with no path
    #[arg(long, global = true, default_value = "http://127.0.0.1:10000", value_parser = gate_url)]
    url: Uri,
    /// A file that holds the operator's token [default: the variable WEIRGATE_TOKEN holds it]
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

/// Under any other path the gate would take the call for a provider's, and pass the token on.
fn gate_url(text: &str) -> Result<Uri> {
    let url: Uri = text.parse()?;
    ensure!(matches!(url.scheme_str(), Some("http" | "https")), "it must start with http:// or https://");
    let has_user = url.authority().is_some_and(|authority| authority.as_str().contains('@'));
    ensure!(url.path() == "/" && url.query().is_none() && !has_user, "give only a scheme, a host and a port");
    Ok(url)
}

impl Connection {
    pub fn open(&self) -> Result<Client> {
        let authorization = authorization(self.token_file.as_deref())?;
        #[expect(deprecated, reason = "the other provider, aws-lc, is a far larger C library to build at each install")]
        let crypto = rustls::crypto::ring::default_provider();
        let tls = if self.url.scheme_str() == Some("https") {
            let roots = HttpsConnectorBuilder::new().with_provider_and_native_roots(crypto);
            roots.context("https:// needs root certificates; set SSL_CERT_FILE to a PEM file of them")?
        } else {
            if !is_loopback(self.url.host().unwrap_or_default()) {
                eprintln!("warning: the token goes to {} unencrypted; prefer https://", self.url);
            }
            let unused = ClientConfig::builder_with_provider(crypto.into()).with_safe_default_protocol_versions()?;
            let unused = unused.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
            HttpsConnectorBuilder::new().with_tls_config(unused)
        };
        let http = legacy::Client::builder(TokioExecutor::new()).build(tls.https_or_http().enable_http1().build());
        Ok(Client { http, url: self.url.clone(), authorization })
    }
}

fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn authorization(file: Option<&Path>) -> Result<HeaderValue> {
    let (source, text) = match file {
        Some(file) => {
            let bytes = fs::read(file).with_context(|| format!("cannot read the token from {}", file.display()))?;
            let token = crate::text::decode(&bytes).with_context(|| file.display().to_string())?;
            (file.display().to_string(), token.into_owned())
        }
        None => {
            let text = env::var_os(TOKEN_VARIABLE);
            let text = text.with_context(|| format!("no token; set {TOKEN_VARIABLE}, or use --token-file. `weirgate key new --operator NAME` makes one, with its entry for the policy"))?;
            (TOKEN_VARIABLE.to_owned(), text.to_string_lossy().into_owned())
        }
    };
    let token = text.trim();
    ensure!(!token.is_empty(), "{source} is empty; it must hold an operator's token");
    let is_one_word = token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_one_word, "{source} must hold only the token: one word of ASCII");
    Ok(HeaderValue::try_from(format!("Bearer {token}"))?)
}

/// It follows no redirect and uses no proxy, so the token goes only where the user said.
pub struct Client {
    http: legacy::Client<HttpsConnector<HttpConnector>, String>,
    url: Uri,
    authorization: HeaderValue,
}

impl Client {
    /// An error's text is safe to print.
    pub async fn call(&self, method: Method, route: &str, body: Option<&Value>) -> Result<Value> {
        let url = format!("{}weirgate/v1/{route}", self.url);
        let doubt = if method == Method::GET { "" } else { "; `weirgate override list` shows whether it took effect" };
        let request = Request::builder().method(method).uri(&url).header(AUTHORIZATION, &self.authorization);
        let request = request.header(CONTENT_TYPE, "application/json");
        let request = request.body(body.map(Value::to_string).unwrap_or_default())?;

        let answer = timeout(ANSWER_LIMIT, self.exchange(request)).await;
        let answer = answer.map_err(|_| anyhow!("no answer from {url} in {ANSWER_LIMIT:?}{doubt}"))?;
        let outcome = answer.with_context(|| format!("no answer from {url}")).and_then(|(status, body)| {
            ensure!(status.is_success(), "{url} answered {status}: {}", complaint(&body));
            let Ok(json) = serde_json::from_slice(&body) else { bail!("{url} is not a gate: its answer is not JSON") };
            Ok(json)
        });
        outcome.map_err(|error| anyhow!(printable::line(&format!("{error:#}"))))
    }

    async fn exchange(&self, request: Request<String>) -> Result<(StatusCode, Vec<u8>)> {
        let (head, body) = self.http.request(request).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(anyhow::Error::from_boxed)?;
        Ok((head.status, body.to_bytes().into()))
    }
}

/// The gate's own message, or else the start of whatever answered in its place.
fn complaint(body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    match json["error"]["message"].as_str() {
        Some(message) => message.to_owned(),
        None => String::from_utf8_lossy(body).trim().chars().take(MAX_QUOTED_LETTERS).collect(),
    }
}
