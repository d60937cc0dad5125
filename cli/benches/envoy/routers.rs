//! Routers that know about prompt caches, from their makers' wheels.

use std::env;
use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::json;
use tokio::process::Command;
use weirgate_cli::traffic::Behaviour;

use crate::gate::Running;
use crate::rivals::{free_address, start_server};

fn program(variable: &str, tool: &str) -> Result<Command> {
    let path = env::var_os(variable).with_context(|| format!("set {variable}=$(./build.sh tool {tool})"))?;
    Ok(Command::new(path))
}

async fn start(mut command: Command, urls: &[String], ready: &str) -> Result<Running> {
    let (address, metrics) = (free_address()?, free_address()?);
    command.args(["--host", "127.0.0.1", "--port", &address.port().to_string()]);
    command.args(["--prometheus-host", "127.0.0.1", "--prometheus-port", &metrics.port().to_string()]);
    command.args(["--policy", "cache_aware", "--log-level", "error", "--worker-urls"]).args(urls);
    command.env("HF_HUB_OFFLINE", "1").stderr(Stdio::null());
    start_server(command, address, ready, tempfile::tempdir()?).await
}

/// With a `provider`, its program scheduler is on and is told that one's sizes.
pub async fn vllm_router(urls: &[String], provider: Option<&Behaviour>) -> Result<Running> {
    let mut command = program("VLLM_ROUTER", "vllm-router")?;
    if let Some((provider, server)) = provider.and_then(|it| Some((it, it.server?))) {
        let settings = json!({
            "program_scheduling_enable_key": "auto",
            "global_queue": true,
            "binding_strategy": "least_program_count",
            "token_capacity_per_dp_rank": server.cache_tokens,
            "prefill_cost_model": {
                "intercept_seconds": provider.pace.first_output.as_secs_f64(),
                "linear_seconds_per_1k_tokens": 1000.0 / server.reading_speed,
                "quadratic_seconds_per_1k_tokens_squared": 0.0,
                "decode_throughput_alpha": 0.15,
            },
        });
        command.args(["--enable-program-scheduling", "--program-scheduling-config-json", &settings.to_string()]);
    }
    start(command, urls, "health").await
}

pub async fn smg(urls: &[String]) -> Result<Running> {
    let mut command = program("SMG", "smg")?;
    command.args(["launch", "--disable-tokenizer-autoload"]);
    start(command, urls, "readiness").await
}
