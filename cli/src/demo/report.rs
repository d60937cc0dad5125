//! Sums up what the demo's callers saw.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::table::table;
use crate::traffic::{Call, Ending, Outcome};

const LEGEND: &str = "\
served    answered with no wait
queued    answered after a wait
rerouted  answered by the spare provider
refused   told why, and when to retry
failed    met the outage before the breaker opened";

#[derive(Default)]
struct Tally {
    served: usize,
    waits: Vec<Duration>,
    rerouted: usize,
    refused: usize,
    failed: usize,
}

pub fn report(classes: &[&str], results: &[(Call, Outcome)]) -> String {
    let mut tallies = BTreeMap::<&str, Tally>::new();
    let mut reasons = BTreeMap::<&str, usize>::new();
    for (call, outcome) in results {
        let tally = tallies.entry(&call.caller.class).or_default();
        match &outcome.ending {
            Ending::Whole if outcome.actions.iter().any(|action| action == "rerouted") => tally.rerouted += 1,
            Ending::Whole if outcome.queued.is_zero() => tally.served += 1,
            Ending::Whole => tally.waits.push(outcome.queued),
            Ending::Refused(reason) => {
                tally.refused += 1;
                *reasons.entry(reason).or_default() += 1;
            }
            Ending::Failed(_) | Ending::Cut | Ending::HungUp => tally.failed += 1,
        }
    }

    let header = ["class", "calls", "served", "queued", "rerouted", "refused", "failed", "median wait"];
    let rows = classes.iter().map(|class| row(class, tallies.remove(class).unwrap_or_default()));
    let reasons: Vec<_> = reasons.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    format!("{}\n\n{LEGEND}\n\nRefusals: {}.", table(&header, rows), reasons.join(", "))
}

fn row(class: &str, mut tally: Tally) -> Vec<String> {
    tally.waits.sort();
    let median_wait = tally.waits.get(tally.waits.len() / 2).map(|wait| format!("{} ms", wait.as_millis()));
    let counts = [tally.served, tally.waits.len(), tally.rerouted, tally.refused, tally.failed];

    let mut row = vec![class.to_owned(), counts.iter().sum::<usize>().to_string()];
    row.extend(counts.map(|count| count.to_string()));
    row.extend(median_wait);
    row
}
