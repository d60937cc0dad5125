//! The two figures that sum up a run with chat and agents.

use std::fmt;

use serde::Serialize;

use super::{Evaluation, Run};
use crate::humanize::per_cent;
use crate::table::table;

/// Each figure is Weirgate's, and then the twin's.
#[derive(Debug, Serialize)]
pub struct Headline {
    /// The share of chat calls whose answer was whole and on time.
    pub chat_on_time: [f64; 2],
    pub tasks_finished: [usize; 2],
}

impl Headline {
    pub const SIDES: [&str; 2] = ["With Weirgate", "No gate"];

    /// `None` if the caller named `chat` made no call during the incident.
    pub fn of(result: &Evaluation, chat: &str) -> Option<Self> {
        let on_time = |run: &Run| run.figures.callers.iter().find(|it| it.name == chat)?.tally.useful_share();
        let finished = |run: &Run| run.record.agent_score(&result.incident, |_| true).finished;
        Some(Self {
            chat_on_time: [on_time(&result.weirgate)?, on_time(&result.twin)?],
            tasks_finished: [&result.weirgate, &result.twin].map(finished),
        })
    }

    pub fn rows(&self) -> [(&'static str, [String; 2]); 2] {
        [
            ("Chat on time", self.chat_on_time.map(per_cent)),
            ("Agents' tasks finished", self.tasks_finished.map(|count| count.to_string())),
        ]
    }
}

impl fmt::Display for Headline {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let rows = self.rows().map(|(name, [ours, twin])| vec![name.into(), ours, twin]);
        writeln!(out, "{}", table(&["", Self::SIDES[0], Self::SIDES[1]], rows))
    }
}
