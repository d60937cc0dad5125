//! Replays recorded traffic against a provider that limits tokens a minute.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::Value;
use weirgate_cli::trace::{Source, Trace};
use weirgate_cli::traffic::{Behaviour, Bucket, Call, Caller, Ending, Outcome, Pace, in_order};

use crate::factor;
use crate::report::{per_cent, verdict};
use crate::rig::{Rig, Run, compare};

/// Lets the last foreground calls end.
const DRAIN: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Options {
    /// Absolute paths of traces
    #[arg(required = true)]
    files: Vec<Source>,
    /// One for each file [default: background for the last, interactive for the others]
    #[arg(long, value_delimiter = ',', value_parser = ["interactive", "background"])]
    classes: Vec<String>,
    /// How many times as fast as recorded
    #[arg(long, default_value_t = 20.0, value_parser = factor)]
    speed: f64,
    /// The files' mean demand, as a multiple of the provider's allowance
    #[arg(long, default_value_t = 1.6, value_parser = factor)]
    overload: f64,
}

struct Case<'a> {
    calls: &'a [Call],
    per_minute: u32,
    overload: Range<Duration>,
    is_in_policy: bool,
}

pub async fn run(options: &Options) -> Result<()> {
    let calls = &options.calls()?;
    let length = calls.last().map_or(Duration::ZERO, |call| call.at);
    let demand = calls.iter().map(Call::tokens).sum::<f64>() / length.as_secs_f64() * 60.0;
    let per_minute = (demand / options.overload).ceil() as u32;

    // The overload begins where a provider with no gate would first refuse a call.
    let mut bucket = Bucket::full(per_minute);
    let refused = calls.iter().find(|call| bucket.take(call.tokens(), call.at).is_err());
    let from = refused.context("these calls never use up the allowance; lower --speed or raise --overload")?.at;

    let title = format!(
        "{} calls against {per_minute} tokens a minute, which is overload from {from:.0?} to {length:.0?}.\n\
         Target: under 1% get a 429, 90% of the allowance is used, and 99% of interactive calls are on time",
        calls.len()
    );
    compare(&title, &[true, false].map(|is_in_policy| Case { calls, per_minute, overload: from..length, is_in_policy }))
        .await
}

impl Options {
    fn calls(&self) -> Result<Vec<Call>> {
        ensure!([0, self.files.len()].contains(&self.classes.len()), "--classes needs one class for each file");
        let mut calls = Vec::new();
        for (index, file) in self.files.iter().enumerate() {
            let usual = if index + 1 == self.files.len() { "background" } else { "interactive" };
            let caller = Caller::new(self.classes.get(index).map_or(usual, String::as_str), &format!("trace-{index}"));
            let caller = Arc::new(caller);
            calls.extend(Trace::open(file)?.rows.into_iter().map(|row| Call {
                at: row.at.div_f64(self.speed),
                input_tokens: row.input_tokens,
                ..Call::new(caller.clone(), row.output_tokens.max(1))
            }));
        }
        Ok(in_order(calls))
    }
}

impl Run for Case<'_> {
    /// So many that only tokens are scarce.
    const SLOTS: usize = 1024;
    const PACE: Pace = Pace { tokens_per_chunk: 100, ..Pace::TYPICAL };
    const HEADER: &'static [&'static str] = &[
        "limit known from",
        "attempts",
        "got a 429",
        "allowance used",
        "interactive on time",
        "refused",
        "queued",
        "target",
    ];

    fn edit(&self, policy: &mut Value) {
        policy["classes"]["background"]["max_queue"] = 1000.into();
        if self.is_in_policy {
            policy["pools"]["main"]["tokens_per_minute"] = self.per_minute.into();
        }
    }

    fn behaviour(&self) -> Behaviour {
        Behaviour { tokens_per_minute: Some(self.per_minute), ..Behaviour::healthy(Self::SLOTS, Self::PACE) }
    }

    async fn play(&self, rig: Rig) -> Result<Vec<String>> {
        let window = &self.overload;
        let record = rig.play(self.calls.to_vec(), window.end + DRAIN).await?;

        let (attempts, rejected) = record.throttled(window);
        let paid = record.served().filter(|(.., slot)| window.contains(&slot.from));
        let allowance = f64::from(self.per_minute) * (window.end - window.start).as_secs_f64() / 60.0;
        let used = paid.map(|(call, ..)| call.tokens()).sum::<f64>() / allowance;
        let on_time = record.score(window, |caller| caller.class == "interactive").on_time;
        let interactive =
            record.calls.iter().filter(|(call, _)| window.contains(&call.at) && call.caller.class == "interactive");
        let count =
            |counts: fn(&Outcome) -> bool| interactive.clone().filter(|(_, seen)| counts(seen)).count().to_string();
        Ok(vec![
            if self.is_in_policy { "policy and headers" } else { "headers alone" }.into(),
            attempts.to_string(),
            format!("{:.2}%", rejected * 100.0),
            per_cent(used),
            on_time.map_or("no calls".into(), per_cent),
            count(|seen| matches!(seen.ending(), Ending::Refused(_))),
            count(|seen| !seen.last().queued.is_zero()),
            verdict(rejected < 0.01 && used >= 0.9 && on_time.is_none_or(|share| share >= 0.99)),
        ])
    }
}
