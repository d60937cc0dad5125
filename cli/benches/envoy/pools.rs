//! What choosing among many pools, and among many conversations, adds to a turn's CPU.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Map, json};
use tokio::time::Instant;
use weirgate_cli::table::table;
use weirgate_cli::traffic::{Behaviour, Call, Driver, Ending, Provider, Role, Turn};

use crate::bursts::{Burst, Comparison, ROUNDS, Side, race_all};
use crate::cost::{INSTANT, chat, full_policy};
use crate::gate;
use crate::process::resident_kilobytes;

const CONVERSATIONS: u64 = 100_000;
const CONNECTIONS: u64 = 16;

fn call_of(turn: Turn) -> Call {
    Call { input_tokens: turn.tokens(), turn: Some(turn), ..chat("chat", false, 20) }
}

async fn begin(side: &Side, conversations: u64) -> Result<()> {
    let driver = &Driver::new(side.gate.address(), Instant::now());
    let connection = |first| async move {
        for conversation in (first..conversations).step_by(CONNECTIONS as usize) {
            let seen = driver
                .call(&call_of(Turn::first(conversation, None, 1100)), Instant::now() + Duration::from_secs(60))
                .await;
            ensure!(*seen.ending() == Ending::Whole, "a conversation did not begin: {:?}", seen.ending());
        }
        Ok(())
    };
    try_join_all((0..CONNECTIONS).map(connection)).await.map(drop)
}

pub async fn run() -> Result<()> {
    let (provider, mut sides) = (Provider::start(Behaviour::healthy(1000, INSTANT))?, Vec::new());
    for (count, conversations) in [(1, 1), (4, 1), (64, 1), (4, CONVERSATIONS)] {
        let policy = full_policy(&provider, 64)?.edit(|policy| {
            let pools: Map<_, _> = (0..count).map(|at| (format!("p{at}"), policy["pools"]["main"].clone())).collect();
            (policy["models"]["big"]["pools"], policy["pools"]) =
                (json!(pools.keys().collect::<Vec<_>>()), json!(pools));
        })?;
        let side = Side::new(format!("{count} and {conversations}"), gate::weirgate(policy, 1).await?);
        begin(&side, conversations).await?;
        sides.push(side);
    }
    let call = call_of(Turn::first(0, None, 1100).then((1, 20), Role::User, 100));
    let bursts = race_all(&sides, &call, CONNECTIONS as usize).await?;
    let rows = sides.iter().zip(&bursts).map(|(side, own)| {
        let (cpu, memory) =
            (Comparison::of(&bursts[0], own, Burst::cpu_per_call), resident_kilobytes(side.gate.pid())?);
        Ok(vec![
            side.name.clone(),
            format!("{:.0} µs", cpu.other),
            cpu.ratio_text(),
            format!("{:.0} MiB", memory / 1024.0),
        ])
    });
    println!("\nA turn of 5 KB: the medians of {ROUNDS} rounds of bursts\n");
    let header = ["pools and conversations", "CPU", "ratio (quartiles)", "memory"];
    println!("{}\n", table(&header, rows.collect::<Result<Vec<_>>>()?));
    Ok(())
}
