//! An inference call that has been read and classified, and the attempt that it would make now.

use super::batch::Part;
use super::caching::Lookup;
use super::deferral::Deferral;
use super::outbound::Departure;
use super::retrying::Tries;
use super::unpacking::Unpacked;
use crate::admission::Ledger;
use crate::admission::fact::{Claim, Moment};
use crate::admission::idempotency::Key;
use crate::allowance::{self, Ask, Grant, narrow};
use crate::classify::{Caller, Profile};
use crate::clock::Micros;
use crate::health::{Applicant, Stage};
use crate::id::Id;
use crate::matrix::Uses;
use crate::policy::{Class, Policy};
use crate::protocol::Api;
use crate::protocol::endpoint::Endpoint;
use crate::protocol::provider::CapPlace;
use crate::protocol::request::{Body, Savings};
use crate::reduce::Reduction;
use crate::refusal::{Reason, Refusal};
use crate::route::{Choice, Route};

pub(super) struct Call {
    pub endpoint: Endpoint,
    pub caller: Caller,
    pub profile: Profile,
    pub primary: Route,
    pub body: Body,
    /// Set until it is sent, if it came compressed.
    pub unpacked: Option<Box<Unpacked>>,
    pub savings: Option<Box<Savings>>,
    pub key: Option<Box<Key>>,
    pub lookup: Option<Box<Lookup>>,
    /// Set until it has been offered to a batch.
    pub part: Option<Box<Part>>,
    pub deferral: Option<Box<Deferral>>,
    pub departure: Departure,
    pub tries: Tries,
    /// When its body was complete and any backoff over, so that its wait began.
    pub ready: Micros,
    /// Its first ticket has been taken. Choosing again takes another.
    pub has_queued: bool,
}

/// How a call is to be sent.
pub(super) struct Attempt {
    pub route: Route,
    /// These three are as in `Grant`.
    pub cap: Option<u64>,
    pub cap_place: CapPlace,
    pub worst_output: Option<u64>,
    pub reduction: Reduction,
}

impl Attempt {
    /// Neither capped nor reduced.
    pub fn plain(route: Route) -> Attempt {
        Attempt {
            route,
            cap: None,
            cap_place: CapPlace::default(),
            worst_output: None,
            reduction: Reduction::default(),
        }
    }

    /// Neither reduced nor rerouted.
    pub fn is_full(&self) -> bool {
        self.reduction.is_none() && !self.route.is_fallback
    }

    pub fn action(&self) -> &'static str {
        let is_capped = self.cap.is_some() && self.cap != self.reduction.cap;
        match (is_capped, !self.reduction.is_none(), self.route.is_fallback) {
            (false, false, false) => "served",
            (true, false, false) => "capped",
            (false, true, false) => "reduced",
            (false, false, true) => "rerouted",
            (true, true, false) => "capped,reduced",
            (true, false, true) => "capped,rerouted",
            (false, true, true) => "reduced,rerouted",
            (true, true, true) => "capped,reduced,rerouted",
        }
    }
}

impl Call {
    pub fn class<'a>(&self, policy: &'a Policy) -> &'a Class {
        &policy.classes[self.profile.class]
    }

    pub fn deadline(&self) -> Micros {
        self.tries.arrived + self.profile.timeout
    }

    pub fn streams(&self) -> bool {
        self.body.streams || self.endpoint.streams
    }

    pub fn embeds(&self) -> bool {
        matches!(self.endpoint.api, Some(Api::Embeddings | Api::GeminiEmbeddings))
    }

    /// In the queues of all its attempts, if this one's wait ends at `end`.
    pub fn waited_by(&self, end: Micros) -> Micros {
        self.tries.waited + end.saturating_sub(self.ready)
    }

    pub fn waits_until(&self) -> Micros {
        self.ready + self.profile.max_wait
    }

    /// What is taken out of the body for this attempt.
    pub fn savings(&self, attempt: &Attempt) -> Option<&Savings> {
        self.savings.as_deref().filter(|_| !attempt.reduction.is_none())
    }

    /// As its bytes suggest.
    pub fn prompt_tokens(&self, attempt: &Attempt) -> u64 {
        self.body.prompt.tokens().saturating_sub(self.savings(attempt).map_or(0, Savings::dropped_tokens))
    }

    /// It has no size in tokens yet.
    pub fn claim(&self, policy: &Policy, ledger: &Ledger, route: &Route) -> Claim {
        let needs = self.body.needs;
        // The gate's own retries are paid for when they are planned. A first attempt at a fallback adds to no storm.
        let retry = self.class(policy).retry.filter(|_| self.tries.made() == 0 && !self.has_queued);
        let retry = retry.filter(|_| self.tries.by_caller == 0 || !route.is_fallback);
        Claim {
            bytes: narrow(self.body.length as u64),
            streams: self.streams(),
            is_open_ended: needs.reasoning || needs.hosted_tools || needs.server_state || needs.audio || needs.files,
            earns_retries: retry.map_or(0.0, |retry| if self.tries.by_caller == 0 { retry.budget } else { -1.0 }),
            is_errand: self.tries.is_errand,
            key: self.key.clone(),
            luck: self.tries.luck() as f32,
            ..bare_claim(policy, ledger, &self.caller, &self.profile, route, self.tries.arrived)
        }
    }

    pub fn applicant(&self, policy: &Policy, route: &Route) -> Applicant {
        Applicant {
            source: route.source(policy, &self.caller),
            arrived: self.tries.arrived,
            luck: self.tries.luck() as f32,
        }
    }

    pub fn choice<'a>(&'a self, policy: &'a Policy, ledger: &'a Ledger, now: Moment) -> Choice<'a> {
        Choice {
            policy,
            ledger,
            now,
            caller: &self.caller,
            arrived: self.tries.arrived,
            profile: &self.profile,
            primary: &self.primary,
            uses: Uses::of(&self.endpoint, &self.body),
            waited: self.has_queued.then(|| now.at.saturating_sub(self.ready)),
            start_by: self.waits_until().min(self.deadline()),
            luck: self.tries.luck(),
            failures: &self.tries.failures,
            may_defer: matches!(self.job(), Some(Ok(_))),
        }
    }

    pub fn draft(&self, choice: &Choice) -> Result<(Claim, Attempt), Refusal> {
        if choice.now.at >= self.deadline() {
            return Err(Refusal::out_of_time());
        }
        let (claim, attempt) = choice.make(|route| self.draft_for(route, choice))?;
        if claim.earns_retries < 0.0 && !choice.ledger.has_retry_left(claim.class, claim.tenant, choice.now.at) {
            let message =
                "This tenant's retries in this class have used up their budget; send it again later, as a new request.";
            return Err(Refusal::new(Reason::RetryBudgetExhausted, message));
        }
        Ok((claim, attempt))
    }

    pub fn draft_for(&self, route: &Route, choice: &Choice) -> Result<(Claim, Attempt), Refusal> {
        let Choice { policy, ledger, now, .. } = *choice;
        let mut claim = self.claim(policy, ledger, route);
        let reduction = if choice.luck < ledger.force(claim.pool, Stage::Reduce, now.at) {
            Reduction::of(policy, &self.profile, &self.body, self.savings.as_deref())
        } else {
            Reduction::default()
        };
        let Call { caller, profile, endpoint, body, .. } = self;
        let ask = Ask { policy, caller, profile, endpoint, body, route };
        let Grant { cap, cap_place, worst_output } = allowance::grant(ask, reduction.cap, &mut claim, ledger, now)?;
        claim.start_by = choice.start_by.min(claim.deadline.saturating_sub(ledger.quickest_output(&claim, now.at)));
        Ok((claim, Attempt { route: route.clone(), cap, cap_place, worst_output, reduction }))
    }
}

/// A claim that has no size yet.
pub(super) fn bare_claim(
    policy: &Policy,
    ledger: &Ledger,
    caller: &Caller,
    profile: &Profile,
    route: &Route,
    arrived: Micros,
) -> Claim {
    let (tenant, source) = (policy.tenant(&caller.tenant), route.source(policy, caller));
    let account = || if caller.is_known || ledger.has_account_room(caller.id) { caller.id } else { Id::OVERFLOW };
    Claim {
        tenant: caller.id,
        model: route.model(policy).id,
        model_name: source.model,
        api_key: source.key,
        weight: tenant.weight,
        account: tenant.limits.map(|limits| Box::new((account(), limits))),
        rank: profile.deadline_unix_ms,
        start_by: arrived + profile.max_wait.min(profile.timeout),
        ..Claim::bare(route.pool(policy).id, policy.classes[profile.class].id, arrived, arrived + profile.timeout)
    }
}
