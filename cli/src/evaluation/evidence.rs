//! A record, arranged for judging: each caller with its calls, and each call with its attempts.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use crate::plan::{Entitlement, Plan, Who, cost};
use crate::traffic::{Attempt, Call, Caller, Ending, Outcome, Record};

pub struct Evidence<'a> {
    pub plan: &'a Plan,
    pub record: &'a Record,
    /// By priority, with the culprits last.
    pub parties: Vec<Party<'a>>,
}

pub struct Party<'a> {
    pub caller: &'a Caller,
    pub entitlement: Entitlement<'a>,
    escalated: Vec<Entitlement<'a>>,
    pub is_culprit: bool,
    /// In order of arrival.
    pub cases: Vec<Case<'a>>,
}

/// One call, from both sides.
pub struct Case<'a> {
    pub call: &'a Call,
    pub seen: &'a Outcome,
    pub attempts: Vec<&'a Attempt>,
}

/// Gives each attempt its cost, at the policy's price for the model that took it.
pub fn bill(plan: &Plan, record: &mut Record) {
    let policy = plan.policy();
    for attempt in &mut record.attempts {
        let all = policy.models.iter().flat_map(|model| &model.deployments);
        let renamed = all.filter(|it| it.upstream_name.as_ref() == Some(&attempt.model));
        let named = policy.model_entry(&attempt.model).into_iter().flat_map(|model| &model.deployments);
        if let Some(deployment) = renamed.chain(named).find(|it| it.pool == attempt.pool.into()) {
            attempt.cost = cost(deployment, attempt.input_tokens, attempt.cached_tokens, attempt.output_tokens);
        }
    }
}

impl<'a> Evidence<'a> {
    pub fn new(plan: &'a Plan, record: &'a Record) -> Result<Self> {
        let mut attempts = record.attempts_by_call();
        let mut cases = BTreeMap::<&str, Vec<Case>>::new();
        for (call, seen) in &record.calls {
            let attempts = attempts.remove(&call.id).unwrap_or_default();
            cases.entry(&call.caller.name).or_default().push(Case { call, seen, attempts });
        }
        let party = |mut cases: Vec<Case<'a>>| {
            // Agents' calls are not numbered in order of arrival.
            cases.sort_by_key(|case| case.call.at);
            let caller = &*cases[0].call.caller;
            let is_culprit = plan.culprits.contains(&caller.name);
            let escalated =
                plan.escalated.as_ref().map_or(Vec::new(), |policy| Entitlement::if_escalated(policy, caller));
            Ok(Party { caller, entitlement: Entitlement::of(plan.policy(), caller)?, escalated, is_culprit, cases })
        };
        let mut parties = cases.into_values().map(party).collect::<Result<Vec<_>>>()?;
        parties.sort_by_key(|party| (party.is_culprit, party.entitlement.class.terms.priority));
        Ok(Self { plan, record, parties })
    }

    pub fn cases(&self) -> impl Iterator<Item = &Case<'a>> + Clone {
        self.parties.iter().flat_map(|party| &party.cases)
    }

    /// Those that any of `whom` means.
    pub fn among(&self, whom: &[Who]) -> Vec<&Party<'a>> {
        let highest = self.parties.first().map(|party| party.entitlement.class.terms.priority);
        let is = |party: &Party, who: &Who| match who {
            Who::Named(name) => [&party.caller.name, &party.caller.class, &party.caller.tenant].contains(&name),
            _ if party.is_culprit => false,
            Who::Highest => Some(party.entitlement.class.terms.priority) == highest,
            Who::Foreground => !party.entitlement.is_low,
            Who::WithFallback => {
                let Entitlement { is_low, fallbacks, primary, .. } = &party.entitlement;
                (!is_low || party.caller.agent.is_some()) && (!fallbacks.is_empty() || primary.deployments.len() > 1)
            }
        };
        self.parties.iter().filter(|party| whom.iter().any(|who| is(party, who))).collect()
    }
}

impl<'a> Party<'a> {
    /// Its own, and those that an escalation may have given it.
    pub fn entitlements(&self) -> impl Iterator<Item = &Entitlement<'a>> {
        self.escalated.iter().chain([&self.entitlement])
    }

    /// The calls that arrived in `window`.
    pub fn during(&self, window: &Range<Duration>) -> &[Case<'a>] {
        let before = |time| self.cases.partition_point(|case| case.call.at < time);
        &self.cases[before(window.start.min(window.end))..before(window.end)]
    }
}

impl Case<'_> {
    pub fn is_whole(&self) -> bool {
        *self.seen.ending() == Ending::Whole
    }

    /// By a cap that the caller did not ask for.
    pub fn is_cut_short(&self) -> bool {
        let is_own_cap = |attempt: &&Attempt| Some(attempt.output_tokens) == self.call.caller.max_tokens;
        let is_uncapped_replay = self.origin().is_some() && !self.seen.last().says("capped");
        self.seen.last().is_cut_short && !is_uncapped_replay && !self.attempts.last().is_some_and(is_own_cap)
    }

    /// The other call whose answer it got.
    pub fn origin(&self) -> Option<u64> {
        self.seen.last().answers.filter(|origin| *origin != self.call.id)
    }

    pub fn is_late(&self) -> bool {
        self.call.caller.on_time.zip(self.seen.first_output()).is_some_and(|(limit, taken)| taken > limit)
    }

    pub fn is_useful(&self) -> bool {
        self.is_whole() && !self.is_late() && !self.is_cut_short()
    }

    /// How long it took to reach the provider that answered it: queues, backoff and failed attempts together.
    pub fn delay(&self) -> Option<Duration> {
        if self.origin().is_some() {
            return self.seen.first_output();
        }
        let answered = self.attempts.last().filter(|_| self.is_whole());
        answered.map(|attempt| attempt.from.saturating_sub(self.seen.started()))
    }

    pub fn cost(&self) -> f64 {
        self.attempts.iter().fold(0.0, |cost, attempt| cost + attempt.cost)
    }
}
