//! An inference call that has been read and classified, and the attempt that it would make now.

use super::compressed::Unpacked;
use super::decision::Actions;
use super::history::History;
use super::rewrite::HeaderRewrite;
use crate::admission::{Claim, IdempotencyKey, Ledger, Moment, RetryRole};
use crate::health::Applicant;
use crate::policy::{Class, Policy};
use crate::protocol::request::{Body, Savings};
use crate::protocol::{CapPlace, Endpoint, Purpose};
use crate::routing::allowance::{self, narrow};
use crate::routing::{Caller, Choice, Grant, Profile, Reduction, Route, RoutedRequest, Uses};
use crate::{Duration, Id, Instant, Reason, Refusal, Stage};

pub struct Call {
    pub endpoint: Endpoint,
    pub caller: Caller,
    pub profile: Profile,
    pub primary: Route,
    pub body: Body,
    /// Set until it is sent, if it came compressed.
    pub unpacked: Option<Box<Unpacked>>,
    pub savings: Option<Box<Savings>>,
    pub key: Option<Box<IdempotencyKey>>,
    pub deferrable: Deferrable,
    pub rewrite: HeaderRewrite,
    pub history: History,
    /// When its body was complete and any backoff over, so that its wait began.
    pub ready: Instant,
    /// Its first ticket has been taken. Choosing again takes another.
    pub has_queued: bool,
}

/// Whether a call that cannot start may become a job.
#[derive(Clone, Copy, PartialEq)]
pub enum Deferrable {
    /// Its caller has not asked for that, or its class does not offer it.
    NotAsked,
    Yes,
    No {
        because: &'static str,
    },
}

/// How a call is to be sent.
pub struct Attempt {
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

    pub fn actions(&self) -> Actions {
        Actions::CAPPED.only_if(self.cap.is_some() && self.cap != self.reduction.cap)
            | Actions::REDUCED.only_if(!self.reduction.is_none())
            | Actions::REROUTED.only_if(self.route.is_fallback)
    }
}

impl Call {
    pub fn class<'a>(&self, policy: &'a Policy) -> &'a Class {
        &policy.classes[self.profile.class]
    }

    pub fn deadline(&self) -> Instant {
        self.history.arrived + self.profile.timeout
    }

    /// A subrequest's reply comes whole in any case.
    pub fn streams(&self) -> bool {
        (self.body.streams || self.endpoint.purpose == Purpose::Stream) && !self.history.is_subrequest()
    }

    pub fn embeds(&self) -> bool {
        self.primary.api.embeds
    }

    /// In the queues of all its attempts, if this one's wait ends at `end`.
    pub fn waited_by(&self, end: Instant) -> Duration {
        self.history.waited + (end - self.ready)
    }

    /// Its wait so far is counted, and a new one begins.
    pub fn restart_wait(&mut self, at: Instant) {
        (self.history.waited, self.ready) = (self.waited_by(at), at);
    }

    pub fn waits_until(&self) -> Instant {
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
        let retry = self.class(policy).retry.filter(|_| self.history.attempts() == 0 && !self.has_queued);
        let retry = retry.filter(|_| self.history.caller_retries == 0 || !route.is_fallback);
        Claim {
            bytes: narrow(self.body.length as u64),
            streams: self.streams(),
            is_open_ended: needs.reasoning || needs.hosted_tools || needs.server_state || needs.audio || needs.files,
            retry: retry.map(|retry| match self.history.caller_retries {
                0 => RetryRole::Earns(retry.budget),
                _ => RetryRole::Spends,
            }),
            is_subrequest: self.history.is_subrequest(),
            key: self.key.clone(),
            random_draw: self.history.random_draw() as f32,
            ..bare_claim(policy, ledger, &self.caller, &self.profile, route, self.history.arrived)
        }
    }

    pub fn applicant(&self, policy: &Policy, route: &Route) -> Applicant {
        Applicant {
            source: route.source(policy, &self.caller),
            arrived: self.history.arrived,
            random_draw: self.history.random_draw() as f32,
        }
    }

    pub fn choice<'a>(&'a self, policy: &'a Policy, ledger: &'a Ledger, now: Moment) -> Choice<'a> {
        Choice {
            policy,
            ledger,
            now,
            caller: &self.caller,
            arrived: self.history.arrived,
            profile: &self.profile,
            primary: &self.primary,
            uses: Uses::of(&self.endpoint, &self.body),
            waited: self.has_queued.then(|| now.at - self.ready),
            start_by: self.waits_until().min(self.deadline()),
            random_draw: self.history.random_draw(),
            failures: &self.history.failures,
            may_defer: self.deferrable == Deferrable::Yes,
        }
    }

    pub fn draft(&self, choice: &Choice) -> Result<(Claim, Attempt), Refusal> {
        if choice.now.at >= self.deadline() {
            return Err(Refusal::out_of_time());
        }
        let (claim, attempt) = choice.make(|route| self.draft_for(route, choice))?;
        if claim.retry == Some(RetryRole::Spends)
            && !choice.ledger.has_retry_left(claim.class, claim.tenant, choice.now.at)
        {
            let message =
                "This tenant's retries in this class have used up their budget; send it again later, as a new request.";
            return Err(Refusal::new(Reason::RetryBudgetExhausted, message));
        }
        Ok((claim, attempt))
    }

    pub fn draft_for(&self, route: &Route, choice: &Choice) -> Result<(Claim, Attempt), Refusal> {
        let Choice { policy, ledger, now, .. } = *choice;
        let mut claim = self.claim(policy, ledger, route);
        let reduction = if choice.random_draw < ledger.force(claim.pool, Stage::Reduce, now.at) {
            Reduction::of(policy, &self.profile, &self.body, self.savings.as_deref())
        } else {
            Reduction::default()
        };
        let Call { caller, profile, endpoint, body, .. } = self;
        let ask = RoutedRequest { policy, caller, profile, endpoint, body, route };
        let Grant { cap, cap_place, worst_output } = allowance::grant(ask, reduction.cap, &mut claim, ledger, now)?;
        claim.start_by = choice.start_by.min(claim.deadline - ledger.quickest_output(&claim, now.at));
        Ok((claim, Attempt { route: route.clone(), cap, cap_place, worst_output, reduction }))
    }
}

/// A claim that has no size yet.
pub fn bare_claim(
    policy: &Policy,
    ledger: &Ledger,
    caller: &Caller,
    profile: &Profile,
    route: &Route,
    arrived: Instant,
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
