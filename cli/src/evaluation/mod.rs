//! The result of a drill or a simulation. The terminal, `--json` and the page are all made from it.

mod capacity;
mod comparison;
mod evidence;
mod figures;
mod headline;
mod questions;
mod terminal;
mod verdict;

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

pub use self::capacity::Capacity;
pub use self::comparison::Comparison;
pub use self::evidence::Case;
use self::evidence::Evidence;
pub use self::figures::{CallerFigures, Figures, Tally};
pub use self::headline::Headline;
pub use self::verdict::{Finding, Verdict};
use crate::plan::{Event, Plan};
pub use crate::scenario::Question;
use crate::seconds;
use crate::traffic::Record;

/// Its times are as played, and count from the run's start.
#[derive(Debug, Serialize)]
pub struct Evaluation {
    pub scenario: String,
    pub description: String,
    pub engine: Engine,
    pub seed: u64,
    pub passed: bool,
    /// One for each of the seven questions, in order; then on the cache, jobs and agents, if the traffic has them.
    pub verdicts: Vec<Verdict>,
    /// How what was played differs from what was written.
    pub notes: Vec<String>,
    #[serde(serialize_with = "seconds::one")]
    pub length: Duration,
    #[serde(serialize_with = "seconds::range")]
    pub incident: Range<Duration>,
    pub events: Vec<Event>,
    /// In the order of `Record::slots`.
    pub pools: Vec<String>,
    /// From the highest priority to the lowest.
    pub classes: Vec<String>,
    pub policy_as_played: Value,
    /// From a search for the least capacity, which this run then has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub least_capacity: Option<Capacity>,
    /// Only the demo has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headline: Option<Headline>,
    pub weirgate: Run,
    /// The same calls and faults, first come, first served.
    pub twin: Run,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    Envoy,
    Simulator,
}

#[derive(Debug, Serialize)]
pub struct Run {
    pub figures: Figures,
    /// Each attempt has its cost.
    pub record: Record,
}

impl Evaluation {
    /// Tables show this many callers. `--json` has them all.
    pub const MOST_ROWS: usize = 30;

    /// `started` is the gateway's wall clock at the start, which tells whether a budget's period turned.
    pub fn judge(plan: &Plan, engine: Engine, started: Timestamp, mut ours: Record, mut twin: Record) -> Result<Self> {
        plan.check()?;
        evidence::bill(plan, &mut ours);
        evidence::bill(plan, &mut twin);
        let (seen, seen_by_twin) = (Evidence::new(plan, &ours)?, Evidence::new(plan, &twin)?);
        let verdicts = questions::answer(&seen, &seen_by_twin, started)?;
        let (figures, twin_figures) = (Figures::of(&seen), Figures::of(&seen_by_twin));
        Ok(Self {
            scenario: plan.name.clone(),
            description: plan.description.clone(),
            engine,
            seed: plan.seed,
            passed: verdicts.iter().all(|verdict| verdict.finding != Finding::Failed),
            verdicts,
            notes: plan.notes.clone(),
            length: plan.length,
            incident: plan.incident(),
            events: plan.events.clone(),
            pools: plan.policy().pools.iter().map(|pool| pool.name.clone()).collect(),
            classes: plan.policy().classes.iter().map(|class| class.name.clone()).collect(),
            policy_as_played: plan.file.document().clone(),
            least_capacity: None,
            headline: None,
            weirgate: Run { figures, record: ours },
            twin: Run { figures: twin_figures, record: twin },
        })
    }
}
