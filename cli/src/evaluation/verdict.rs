//! The form of an answer to a question.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::scenario::Question;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Passed,
    Failed,
    /// The incident did not put this to the test, or with too few calls to tell.
    NotExercised,
}

impl Finding {
    pub fn word(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "FAILED",
            Self::NotExercised => "not exercised",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub question: Question,
    pub finding: Finding,
    /// A few sentences with the figures. Users' names stand between backticks.
    pub answer: String,
    /// The same figures for programs. Shares are from 0 to 1, and times are in seconds.
    pub figures: BTreeMap<String, f64>,
}

impl Verdict {
    /// A failure counts even if the incident was not meant to exercise the question.
    pub(super) fn new(question: Question, is_exercised: bool, is_failed: bool, answer: String) -> Self {
        let finding = match (is_failed, is_exercised) {
            (true, _) => Finding::Failed,
            (false, true) => Finding::Passed,
            (false, false) => Finding::NotExercised,
        };
        Self { question, finding, answer, figures: BTreeMap::new() }
    }

    /// A failure stands, however few calls showed it.
    pub(super) fn unless_too_few(mut self, are_too_few: bool) -> Self {
        if are_too_few && self.finding == Finding::Passed {
            self.finding = Finding::NotExercised;
            self.answer.insert_str(0, "Too few calls to tell. ");
        }
        self
    }

    pub(super) fn with<N: Into<String>>(mut self, figures: impl IntoIterator<Item = (N, f64)>) -> Self {
        self.figures.extend(figures.into_iter().map(|(name, figure)| (name.into(), figure)));
        self
    }
}
