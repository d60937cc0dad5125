//! An inference call that has been read and classified, and how it is to be sent.

use super::compressed::Unpacked;
use super::decision::Actions;
use super::history::History;
use super::portable::Portable;
use super::rewrite::HeaderRewrite;
use crate::admission::{Claim, IdempotencyKey, Ledger, Placement, PoolChoice, PoolReason, RetryRole, Spread, narrow};
use crate::conversation::Conversation;
use crate::health::Applicant;
use crate::policy::{Class, Policy};
use crate::protocol::request::{Body, Savings};
use crate::protocol::{CapPlace, Endpoint, Purpose};
use crate::routing::state::Binding;
use crate::routing::{Caller, Choice, Profile, Reduction, Route, RoutedRequest};
use crate::translate::Dropped;
use crate::{Duration, Headers, Id, Instant};

pub struct Call {
    pub endpoint: Endpoint,
    pub caller: Caller,
    pub profile: Profile,
    pub primary: Route,
    /// Set if state at a provider leaves it no other route.
    pub binding: Option<Binding>,
    /// Set until the pools have been asked which of them has the response that it goes on from.
    pub lookup_headers: Option<Box<Headers>>,
    /// `None` if nothing depends on it.
    pub conversation: Option<Box<Conversation>>,
    pub body: Body,
    /// Set until it is sent, if it came compressed.
    pub unpacked: Option<Box<Unpacked>>,
    /// Set while it may yet go to a pool that would not take it as it was sent.
    pub portable: Option<Box<Portable>>,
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
    pub is_translated: bool,
    /// What its pool is not sent of it.
    pub dropped: Dropped,
    pub pool_reason: PoolReason,
    /// The same at the model's other pools, until one is chosen.
    pub(super) elsewhere: Vec<Attempt>,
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
            is_translated: false,
            dropped: Dropped::default(),
            pool_reason: PoolReason::Only,
            elsewhere: Vec::new(),
        }
    }

    /// At the pool that the ledger chose.
    pub fn at(mut self, policy: &Policy, choice: PoolChoice) -> Attempt {
        let other = std::mem::take(&mut self.elsewhere).into_iter().find(|it| it.route.pool(policy).id == choice.pool);
        Attempt { pool_reason: choice.reason, ..other.unwrap_or(self) }
    }

    /// Neither reduced nor rerouted.
    pub fn is_full(&self) -> bool {
        self.reduction.is_none() && !self.route.is_fallback
    }

    pub fn actions(&self) -> Actions {
        Actions::CAPPED.only_if(self.cap.is_some() && self.cap != self.reduction.cap)
            | Actions::REDUCED.only_if(!self.reduction.is_none())
            | Actions::REROUTED.only_if(self.route.is_fallback)
            | Actions::TRANSLATED.only_if(self.is_translated)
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

    /// Those of the stored response that it goes on from, as far as they are known.
    pub fn stored_tokens(&self) -> u64 {
        let stored = self.conversation.as_ref().filter(|_| self.body.links.previous_response.is_some());
        stored
            .and_then(|it| it.longest)
            .filter(|it| it.added == self.body.prompt)
            .map_or(0, |it| it.entry.tokens.into())
    }

    pub fn on<'a>(&'a self, policy: &'a Policy, route: &'a Route) -> RoutedRequest<'a> {
        let Call { caller, profile, endpoint, body, conversation, .. } = self;
        RoutedRequest { policy, caller, profile, endpoint, body, conversation: conversation.as_deref(), route }
    }

    /// The route that it takes unless a fallback is better.
    pub fn first_route(&self) -> &Route {
        self.binding.as_ref().map_or(&self.primary, |binding| &binding.route)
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
}

/// The claim of a request of the usual size, for a forecast.
pub fn usual_claim(choice: &Choice, route: &Route) -> Claim {
    let Choice { policy, ledger, caller, profile, now, .. } = *choice;
    let mut claim = bare_claim(policy, ledger, caller, profile, route, now.at);
    let estimates = ledger.usage_estimates();
    claim.tokens.input = estimates.usual_input(claim.class, claim.model).unwrap_or(0.0) as u32;
    claim.tokens.output = narrow(estimates.output(claim.class, claim.model, now.at).unwrap_or(0));
    if !route.has_one_pool(policy) {
        let place = |route: Route| {
            let (source, overflow) = (route.source(policy, caller), route.deployment(policy).is_overflow.into());
            Placement {
                pool: route.pool(policy).id,
                model_name: source.model,
                api_key: source.key,
                overflow,
                ..claim.placement()
            }
        };
        let placements = route.pools(policy, profile).map(place).collect();
        claim.spread = Some(Box::new(Spread { id: Id::NONE, placements, favourite: None }));
    }
    claim
}

/// A claim that has no size yet.
fn bare_claim(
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
