//! What the filter costs in CPU, beside bare Envoy and other gateways.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use serde_json::{Value, json};
use weirgate_cli::etcd::{Etcd, until_joined};
use weirgate_cli::policy_file::PolicyFile;
use weirgate_cli::table::table;
use weirgate_cli::traffic::{BYTES_PER_TOKEN, Behaviour, Call, Caller, Pace, Provider};

use crate::agent_turn::Dialect;
use crate::bursts::{Burst, Comparison, ROUNDS, Side, micros, race, race_all};
use crate::process::cpu_time;
use crate::report::per_cent;
use crate::{gate, rivals};

const CONNECTIONS: usize = 16;
/// More than the connections, so that nothing waits.
const SLOTS: usize = 64;
const CHUNKS_PER_STREAM: u32 = 200;
const TWO_HOPS: &str = "Weirgate, two hops";
const COST_HEADER: [&str; 4] = ["", "CPU", "ratio (quartiles)", "target"];
const HEADER: [&str; 5] = ["", "bare Envoy", "with Weirgate", "ratio (quartiles)", "target"];

pub const INSTANT: Pace = Pace { first_output: Duration::ZERO, chunk_interval: Duration::ZERO, tokens_per_chunk: 1 };
/// Chunks of about 190 bytes, far enough apart for Envoy to read each on its own.
const TRICKLE: Pace =
    Pace { first_output: Duration::ZERO, chunk_interval: Duration::from_millis(3), tokens_per_chunk: 13 };

#[derive(Parser)]
pub struct Options {
    /// Compare with other builds of the module, in place of other gateways; give absolute paths
    #[arg(long, value_name = "FILE.wasm", num_args = 1..)]
    against: Vec<PathBuf>,
}

/// Classes, tenants, token rates and budgets are on, and no limit is reached.
pub fn full_policy(provider: &Provider, slots: usize) -> Result<PolicyFile> {
    gate::policy(provider, slots)?.edit(|policy| {
        policy["pools"]["main"]["tokens_per_minute"] = 1e12.into();
        policy["models"] = json!({"big": {"price": {"input": 3, "output": 15}}});
        let terms = json!({"tokens_per_minute": 1e12, "budget": {"amount": 1e9, "per": "day"}});
        policy["tenants"] = json!({"chat": terms, "*": terms});
    })
}

/// It has a cap of its own, as a caller under a budget should.
pub fn chat(tenant: &str, streams: bool, output_tokens: u32) -> Call {
    let caller = Caller { streams, max_tokens: Some(output_tokens), ..Caller::new("interactive", tenant) };
    Call::new(caller, output_tokens)
}

/// Weirgate, and then its other builds.
async fn builds(name: &str, policy: &PolicyFile, workers: u16, options: &Options) -> Result<Vec<Side>> {
    let mut sides = vec![Side::new(name, gate::weirgate(policy.clone(), workers).await?)];
    for module in &options.against {
        let envoy = gate::weirgate_from(module, policy, workers).await?;
        sides.push(Side::new(format!("{name}: {}", module.display()), envoy));
    }
    Ok(sides)
}

/// Bare Envoy, and then Weirgate's builds, with one worker each.
async fn sides(provider: &Provider, options: &Options) -> Result<Vec<Side>> {
    let mut sides = vec![Side::new("bare Envoy", gate::bare_envoy(provider).await?)];
    sides.extend(builds("Weirgate", &full_policy(provider, SLOTS)?, 1, options).await?);
    Ok(sides)
}

fn with_class(provider: &Provider, key: &str, value: Value) -> Result<PolicyFile> {
    full_policy(provider, SLOTS)?.edit(|policy| policy["classes"]["interactive"][key] = value)
}

/// Each side's CPU per call against the first's, and the verdict on those that have a target.
fn cost_rows(sides: &[Side], bursts: &[Vec<Burst>], targets: &[(&str, f64)]) -> Vec<Vec<String>> {
    let row = |(side, own): (&Side, &Vec<Burst>)| {
        let cpu = Comparison::of(&bursts[0], own, Burst::cpu_per_call);
        let verdict = targets.iter().find(|(name, _)| *name == side.name).map(|(_, target)| cpu.verdict(*target));
        vec![side.name.clone(), format!("{:.0} µs", cpu.other), cpu.ratio_text(), verdict.unwrap_or_default()]
    };
    sides.iter().zip(bursts).map(row).collect()
}

pub async fn overhead(options: &Options) -> Result<()> {
    let provider = Provider::start(Behaviour::healthy(SLOTS, INSTANT))?;
    let (mut sides, call, authority) =
        (sides(&provider, options).await?, chat("chat", false, 20), rivals::authority().await?);
    sides.push(Side::new(
        "Weirgate, logging each record",
        gate::weirgate_logging(&full_policy(&provider, SLOTS)?).await?,
    ));
    sides.extend(builds(TWO_HOPS, &with_class(&provider, "retry", json!({"max_attempts": 3}))?, 1, options).await?);
    if options.against.is_empty() {
        sides.extend(rivals::start(&provider, &authority, SLOTS).await?);
    }
    let (busy, alone) = (race_all(&sides, &call, CONNECTIONS).await?, race_all(&sides, &call, 1).await?);
    let rows =
        cost_rows(&sides, &busy, &[("Weirgate", 2.0), (TWO_HOPS, 3.2)]).into_iter().zip(&alone).map(|(row, own)| {
            let latency = Comparison::of(&alone[0], own, Burst::latency);
            [row, vec![format!("{:.0} µs", latency.other), latency.ratio_text()]].concat()
        });
    println!("\nCost of a 2 KB request: the medians of {ROUNDS} rounds of bursts\n");
    println!("{}\n", table(&[&COST_HEADER[..], &["p50 latency", "ratio"]].concat(), rows));
    Ok(())
}

pub async fn turn(options: &Options) -> Result<()> {
    let (provider, authority) = (Provider::start(Behaviour::healthy(SLOTS, INSTANT))?, rivals::authority().await?);
    let mut sides = sides(&provider, options).await?;
    let caching = with_class(&provider, "cache", json!({"ttl": "1m"}))?;
    sides.extend(builds("Weirgate, with the cache on", &caching, 1, options).await?);
    if options.against.is_empty() {
        sides.extend(rivals::start(&provider, &authority, SLOTS).await?);
    }
    let mut sides: Vec<_> = sides.into_iter().map(|side| side.posting(Dialect::Chat.turns())).collect();
    let (policy, translated, builds_of_each) = (full_policy(&provider, SLOTS)?, sides.len(), 1 + options.against.len());
    let only_chat = policy.clone().edit(|policy| policy["pools"]["main"]["protocols"] = json!(["chat"]))?;
    for (name, policy) in [("Weirgate, Messages to Chat", only_chat), ("Weirgate, as Messages", policy)] {
        let builds = builds(name, &policy, 1, options).await?;
        sides.extend(builds.into_iter().map(|side| side.posting(Dialect::Messages.turns())));
    }
    let bursts = race_all(&sides, &chat("chat", false, 20), 2).await?;
    println!("\nCPU for an agent's turn of 425 KB: the medians of {ROUNDS} rounds of bursts\n");
    println!("{}", table(&COST_HEADER, cost_rows(&sides, &bursts, &[("Weirgate", 3.0)])));
    let cost = Comparison::of(&bursts[translated + builds_of_each], &bursts[translated], Burst::cpu_per_call);
    println!(
        "\nTranslated, it costs {} times as much as untranslated. Target {}\n",
        cost.ratio_text(),
        cost.verdict(3.0)
    );
    Ok(())
}

pub async fn workers(options: &Options) -> Result<()> {
    /// Enough for nearly every worker to be given some.
    const MANY_CONNECTIONS: usize = 128;
    let provider = Provider::start(Behaviour::healthy(4 * MANY_CONNECTIONS, INSTANT))?;
    let policy = full_policy(&provider, 4 * MANY_CONNECTIONS)?;
    let mut sides = builds("1 worker", &policy, 1, options).await?;
    sides.extend(builds("32 workers", &policy, 32, options).await?);
    for (name, workers) in [("bare Envoy, 1 worker", 1), ("bare Envoy, 32 workers", 32)] {
        sides.push(Side::new(name, gate::bare_envoy_on(&provider, workers).await?));
    }
    let bursts = race_all(&sides, &chat("chat", false, 20), MANY_CONNECTIONS).await?;
    println!("\nCPU for a 2 KB request, on {MANY_CONNECTIONS} connections: the medians of {ROUNDS} rounds of bursts\n");
    println!("{}\n", table(&COST_HEADER, cost_rows(&sides, &bursts, &[("32 workers", 1.3)])));
    Ok(())
}

pub async fn start(options: &Options) -> Result<()> {
    /// Each takes seconds.
    const FEW_ROUNDS: usize = 9;
    let provider = Provider::start(Behaviour::healthy(SLOTS, INSTANT))?;
    // With no budget, since earlier releases would reject the key that says where spend is kept.
    let (policy, own) = (gate::policy(&provider, SLOTS)?, PathBuf::from(gate::MODULE));
    let mut modules: Vec<_> = [&own].into_iter().chain(&options.against).map(|module| (module, Vec::new())).collect();
    for _ in 0..FEW_ROUNDS {
        for (module, times) in &mut modules {
            let envoy = gate::Running::from(gate::weirgate_from(module, &policy, 4).await?);
            times.push(cpu_time(envoy.pid())?.as_secs_f64());
        }
    }
    let rows = modules.iter().map(|(module, times)| {
        let cpu = Comparison::of(times, &modules[0].1, |time| *time);
        vec![module.display().to_string(), format!("{:.1} s", cpu.base), cpu.ratio_text()]
    });
    println!("\nEnvoy's CPU until it is ready, with 4 workers: the medians of {FEW_ROUNDS} rounds\n");
    println!("{}\n", table(&["", "CPU", "this build's, as a ratio (quartiles)"], rows));
    Ok(())
}

pub async fn stream(options: &Options) -> Result<()> {
    let provider = Provider::start(Behaviour::healthy(SLOTS, TRICKLE))?;
    let mut sides = sides(&provider, options).await?;
    let watchful = with_class(&provider, "stall_timeout", "10s".into())?;
    sides.extend(builds("Weirgate, with stall_timeout", &watchful, 1, options).await?);
    let call = chat("chat", true, CHUNKS_PER_STREAM * TRICKLE.tokens_per_chunk);
    let bursts = race_all(&sides, &call, CONNECTIONS).await?;
    // Envoy sends one piece per callback, so dividing by pieces stays fair when it reads two chunks at once.
    let per_piece = |burst: &Burst| micros(burst.cpu) / f64::from(burst.pieces);
    let row = |(side, own): (&Side, &Vec<Burst>)| Comparison::of(&bursts[0], own, per_piece).row(&side.name, 1.3);
    println!("\nCPU for a streamed chunk: the medians of {ROUNDS} rounds of bursts\n");
    println!("{}\n", table(&HEADER, sides.iter().zip(&bursts).skip(1).map(row)));
    Ok(())
}

pub async fn bodies(options: &Options) -> Result<()> {
    let provider = Provider::start(Behaviour::healthy(SLOTS, INSTANT))?;
    let sides = sides(&provider, options).await?;
    let [one, ten] = [1_000_000, 10_000_000]
        .map(|bytes| Call { input_tokens: (bytes / BYTES_PER_TOKEN) as u32, ..chat("chat", false, 20) });
    let turns: Vec<_> = sides.iter().map(|side| (side, &one)).chain([(&sides[1], &ten)]).collect();
    let bursts = race(&turns, 2, ROUNDS).await?;
    let compare = |base: usize, other: usize| Comparison::of(&bursts[base], &bursts[other], Burst::cpu_per_call);
    println!("\nCPU for a body of 1 MB: the medians of {ROUNDS} rounds of bursts\n");
    println!("{}", table(&HEADER, (1..sides.len()).map(|at| compare(0, at).row(&sides[at].name, 1.8))));
    let growth = compare(1, sides.len());
    println!("\n10 MB cost {} times as much. Target {}\n", growth.ratio_text(), growth.verdict(12.0));
    Ok(())
}

pub async fn fleet() -> Result<()> {
    /// The usual number cannot tell a few per cent from noise.
    const MANY_ROUNDS: usize = 4 * ROUNDS;
    let (provider, etcd) = (Provider::start(Behaviour::healthy(SLOTS, INSTANT))?, Etcd::start().await?);
    let (policy, call) = (full_policy(&provider, SLOTS)?, chat("chat", false, 20));
    let mut sides = vec![Side::new("without `fleet`", gate::weirgate(policy.clone(), 1).await?)];
    // The first to join leads.
    for name in ["the leader", "another member"] {
        let member = gate::weirgate(etcd.adopt(&policy, json!({}))?, 1).await?;
        until_joined(std::slice::from_ref(&member)).await?;
        sides.push(Side::new(name, member));
    }
    let turns: Vec<_> = sides.iter().map(|side| (side, &call)).collect();
    let bursts = race(&turns, CONNECTIONS, MANY_ROUNDS).await?;

    let used = || sides.iter().map(|side| cpu_time(side.gate.pid())).collect::<Result<Vec<_>>>();
    let (before, idle) = (used()?, Duration::from_secs(10));
    tokio::time::sleep(idle).await;
    let after = used()?;
    let rows = sides.iter().enumerate().map(|(at, side)| {
        let cpu = Comparison::of(&bursts[0], &bursts[at], Burst::cpu_per_call);
        let target = if at == 0 { String::new() } else { cpu.verdict(1.05) };
        let at_rest = per_cent((after[at] - before[at]).div_duration_f64(idle));
        vec![side.name.clone(), format!("{:.0} µs", cpu.other), cpu.ratio_text(), target, at_rest]
    });
    println!("\nWhat `fleet` adds to a 2 KB request: the medians of {MANY_ROUNDS} rounds of bursts\n");
    println!("{}\n", table(&["", "CPU", "ratio (quartiles)", "target", "a core, at rest"], rows));
    Ok(())
}
