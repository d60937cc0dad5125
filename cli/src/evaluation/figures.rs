//! What became of the calls that arrived during the incident.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use serde::Serialize;

use super::evidence::{Case, Evidence, Party};
use crate::seconds;
use crate::traffic::Ending;

#[derive(Debug, Serialize)]
pub struct Figures {
    /// By priority, with those that are part of the incident last.
    pub callers: Vec<CallerFigures>,
    pub total: Tally,
}

#[derive(Debug, Serialize)]
pub struct CallerFigures {
    pub name: String,
    pub class: String,
    pub tenant: String,
    /// The scenario expects it to be.
    pub is_protected: bool,
    /// Its traffic is part of the incident.
    pub is_culprit: bool,
    #[serde(flatten)]
    pub tally: Tally,
}

/// Each call counts under one of `useful`, `late`, `cut_short`, `deferred`, `refused`, `failed` and `unfinished`.
#[derive(Debug, Default, Serialize)]
pub struct Tally {
    pub calls: usize,
    /// Whole, on time, and not cut short.
    pub useful: usize,
    pub late: usize,
    pub cut_short: usize,
    pub deferred: usize,
    pub refused: usize,
    pub failed: usize,
    pub unfinished: usize,
    /// The refused calls, by their last reason.
    pub reasons: BTreeMap<String, usize>,
    /// Answered by a fallback.
    pub rerouted: usize,
    /// Given the answer to another call.
    pub cached: usize,
    /// Requests that callers made, and that providers got.
    pub tries: usize,
    pub attempts: usize,
    /// Of the answered calls.
    #[serde(serialize_with = "seconds::optional")]
    pub median_delay: Option<Duration>,
    #[serde(serialize_with = "seconds::optional")]
    pub p90_delay: Option<Duration>,
    pub cost: f64,
}

impl Figures {
    pub(super) fn of(seen: &Evidence) -> Self {
        let incident = seen.plan.incident();
        let protected: HashSet<_> = seen.among(&seen.plan.expect.protected).iter().map(|it| &it.caller.name).collect();
        let own = |party: &Party| CallerFigures {
            name: party.caller.name.clone(),
            class: party.caller.class.clone(),
            tenant: party.entitlement.tenant.clone(),
            is_protected: protected.contains(&party.caller.name),
            is_culprit: party.is_culprit,
            tally: Tally::of([(party, party.during(&incident))]),
        };
        Self {
            callers: seen.parties.iter().map(own).collect(),
            total: Tally::of(seen.parties.iter().map(|party| (party, party.during(&incident)))),
        }
    }

    /// The callers of both runs, each with its tally in those that it has a part in.
    pub fn beside<'a>(&'a self, other: &'a Self) -> Vec<(&'a str, [Option<&'a Tally>; 2])> {
        let mut unmatched: HashMap<_, _> = other.callers.iter().map(|it| (&it.name, &it.tally)).collect();
        let own = self.callers.iter().map(|it| (it.name.as_str(), [Some(&it.tally), unmatched.remove(&it.name)]));
        let mut all: Vec<_> = own.collect();
        let rest = other.callers.iter().filter(|it| unmatched.contains_key(&it.name));
        all.extend(rest.map(|it| (it.name.as_str(), [None, Some(&it.tally)])));
        all
    }
}

impl Tally {
    pub(super) fn of<'a>(groups: impl IntoIterator<Item = (&'a Party<'a>, &'a [Case<'a>])>) -> Self {
        let (mut tally, mut delays) = (Self::default(), Vec::new());
        for (party, cases) in groups {
            for case in cases {
                tally.count(case);
                let is_elsewhere = match case.seen.last() {
                    last if last.says("batched") => last.says("rerouted"),
                    _ => case.attempts.last().is_some_and(|attempt| !party.entitlement.primary.took(attempt)),
                };
                tally.rerouted += usize::from(case.is_whole() && is_elsewhere && case.origin().is_none());
                delays.extend(case.delay());
            }
        }
        delays.sort_unstable();
        let at = |tenths: usize| delays.get(delays.len().saturating_sub(1) * tenths / 10).copied();
        Self { median_delay: at(5), p90_delay: at(9), ..tally }
    }

    fn count(&mut self, case: &Case) {
        self.calls += 1;
        self.cached += usize::from(case.origin().is_some());
        self.tries += case.seen.tries.len();
        self.attempts += case.attempts.len();
        self.cost += case.cost();
        *match case.seen.ending() {
            Ending::Whole if case.is_late() => &mut self.late,
            Ending::Whole if case.is_cut_short() => &mut self.cut_short,
            Ending::Whole => &mut self.useful,
            Ending::Deferred => &mut self.deferred,
            Ending::Refused(reason) => {
                *self.reasons.entry(reason.clone()).or_default() += 1;
                &mut self.refused
            }
            Ending::Failed(_) | Ending::Cut | Ending::Truncated | Ending::HungUp => &mut self.failed,
            Ending::Unfinished => &mut self.unfinished,
        } += 1;
    }

    /// `None` if there were no calls.
    pub fn useful_share(&self) -> Option<f64> {
        (self.calls > 0).then(|| self.useful as f64 / self.calls as f64)
    }
}
