//! What a run must show to pass.

use std::time::Duration;

use anyhow::{Context, Result};
use weirgate_config::values::{List, Text};

use super::entitlement::unknown;
use super::scale::Scale;
use crate::scenario::{Expect, Question};

#[derive(Clone, Debug)]
pub struct Expectations {
    pub protected: Vec<Who>,
    /// The least share of each protected caller's calls that is useful.
    pub useful: f64,
    /// The start of the incident, in which protection is not yet expected.
    pub grace: Duration,
    pub max_delay: Duration,
    /// Repeated attempts at providers, as a share of calls.
    pub max_retries: f64,
    pub never_rerouted: Vec<Who>,
    /// From the incident's end.
    pub recovery: Duration,
    /// The least share of failures that tell the caller what to do.
    pub clear: f64,
    pub max_cost: Option<f64>,
    /// Questions that fail if the incident does not exercise them.
    pub exercised: Vec<Question>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Who {
    /// Of a caller, a class or a tenant.
    Named(String),
    Highest,
    Foreground,
    WithFallback,
}

const ROLES: [(&str, Who); 3] =
    [("$highest", Who::Highest), ("$foreground", Who::Foreground), ("$with_fallback", Who::WithFallback)];

impl Expectations {
    pub fn new(written: Option<&Expect>, scale: &Scale) -> Result<Self> {
        let nothing = Expect::default();
        let written = written.unwrap_or(&nothing);
        let time = |span: Option<weirgate_core::time::Duration>, seconds| {
            span.map_or(Duration::from_secs(seconds), Duration::from)
        };
        Ok(Self {
            protected: whom(&written.protected).context("expect.protected")?.unwrap_or(vec![Who::Foreground]),
            useful: written.useful.as_ref().map_or(0.9, |share| share.0),
            grace: scale.instant(time(written.grace.as_ref().map(|span| span.0), 0)),
            max_delay: scale.span(time(written.max_delay.as_ref().map(|span| span.0), 3)),
            max_retries: written.max_retries.as_ref().map_or(0.2, |share| share.0),
            never_rerouted: whom(&written.never_rerouted).context("expect.never_rerouted")?.unwrap_or_default(),
            recovery: scale.instant(time(written.recovery.as_ref().map(|span| span.0), 150)),
            clear: written.clear.as_ref().map_or(0.98, |share| share.0),
            max_cost: written.max_cost.as_ref().map(|amount| amount.0.units()),
            exercised: written.exercised.as_ref().map(|list| list.0.clone()).unwrap_or_default(),
        })
    }
}

fn whom(written: &Option<List<Text>>) -> Result<Option<Vec<Who>>> {
    let who = |Text(name): &Text| match ROLES.into_iter().find(|(role, _)| role == name) {
        Some((_, who)) => Ok(who),
        None if name.starts_with('$') => Err(anyhow::Error::msg(unknown("role", name, ROLES.map(|(role, _)| role)))),
        None => Ok(Who::Named(name.clone())),
    };
    written.as_ref().map(|list| list.0.iter().map(who).collect()).transpose()
}
