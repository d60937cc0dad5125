//! Other gateways, each at its cheapest. The two routers follow prefixes, and the others only pass a request on.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::num::NonZeroU16;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use http::Response;
use hyper::service::service_fn;
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use weirgate_cli::envoy::{self, Envoy, admin_page};
use weirgate_cli::traffic::{CALL_ID_HEADER, OUTPUT_TOKENS_HEADER, Provider};
use weirgate_cli::{child, http_server};

use crate::bursts::Side;
use crate::gate::{Gate, Running};
use crate::routers;

const START_LIMIT: Duration = Duration::from_secs(180);

/// A service for ext_authz that allows everything. Its own CPU is not counted.
pub struct Authority {
    address: SocketAddr,
    _server: JoinSet<()>,
}

pub async fn authority() -> Result<Authority> {
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let (address, mut server) = (listener.local_addr()?, JoinSet::new());
    let allow = service_fn(async |request: http::Request<hyper::body::Incoming>| {
        _ = http_body_util::BodyExt::collect(request.into_body()).await;
        Ok::<_, Infallible>(Response::new(String::new()))
    });
    server.spawn(http_server::accept(listener, allow));
    Ok(Authority { address, _server: server })
}

/// HAProxy and LiteLLM are left out if they are not installed, with a line that says so.
pub async fn start(provider: &Provider, authority: &Authority, slots: usize) -> Result<Vec<Side>> {
    let ports = json!({"clusters": {"provider": provider.address.port(), "authority": authority.address.port()}});
    let config = envoy::fill(include_str!("ext_authz.yaml.j2"), &ports)?;
    let mut sides = vec![Side::new("Envoy with ext_authz", Envoy::start(&config, Some(NonZeroU16::MIN)).await?)];
    match which::which("haproxy") {
        Ok(_) => sides.push(Side::new("HAProxy", Gate::Haproxy.start(provider, slots).await?)),
        Err(_) => println!("HAProxy is left out: it is not on PATH."),
    }
    match env::var_os("LITELLM") {
        Some(program) => sides.push(Side::new("LiteLLM", litellm(Command::new(program), provider).await?)),
        None => println!("LiteLLM is left out: set $LITELLM, as in LITELLM=$(./build.sh tool litellm)."),
    }
    let urls = [provider.url()];
    sides.push(Side::new("vllm-router", routers::vllm_router(&urls, None).await?));
    sides.push(Side::new("SMG", routers::smg(&urls).await?));
    Ok(sides)
}

async fn litellm(mut command: Command, provider: &Provider) -> Result<Running> {
    let folder = tempfile::tempdir()?;
    let headers = json!({CALL_ID_HEADER: "0", OUTPUT_TOKENS_HEADER: "20"});
    let model = json!({"model": "openai/big", "api_base": provider.url(), "api_key": "none", "extra_headers": headers});
    // Like the others, it listens on loopback and checks no key.
    let settings = json!({"dangerously_permit_weak_or_unset_master_key": true});
    let config = json!({"model_list": [{"model_name": "big", "litellm_params": model}], "general_settings": settings});
    fs::write(folder.path().join("config.yaml"), config.to_string())?;

    let address = free_address()?;
    command.args(["--config", "config.yaml", "--host", "127.0.0.1", "--port", &address.port().to_string()]);
    // It would otherwise fetch its price list, and log each request.
    command.envs([("LITELLM_LOCAL_MODEL_COST_MAP", "True"), ("LITELLM_LOG", "ERROR"), ("LITELLM_MODE", "PRODUCTION")]);
    start_server(command, address, "health/liveliness", folder).await
}

pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

/// Runs `command` in `folder`, and waits until its page `ready` answers.
pub async fn start_server(mut command: Command, address: SocketAddr, ready: &str, folder: TempDir) -> Result<Running> {
    let name = command.as_std().get_program().display().to_string();
    let mut process = child::spawn(command.current_dir(&folder).stdout(Stdio::null()))
        .with_context(|| format!("cannot run {name}"))?;
    let until_ready = async {
        while admin_page(address, ready).await.is_err() {
            ensure!(process.try_wait()?.is_none(), "{name} has exited");
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    };
    timeout(START_LIMIT, until_ready).await.with_context(|| format!("{name} did not start"))??;
    Ok(Running::Other { process, address, _folder: folder })
}
