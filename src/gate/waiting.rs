//! From a request being understood until it starts or is refused.

use super::action::HeaderEdit;
use super::outbound::Departure;
use super::{Gate, Stage, Step};
use crate::admission::fact::{Claim, Dismissal, Moment, Settlement, Tokens};
use crate::admission::{Ledger, Standing};
use crate::allowance::{self, narrow};
use crate::books::RequestId;
use crate::classify::{Caller, Profile};
use crate::clock::{MILLISECOND, Micros};
use crate::host::Host;
use crate::id::Id;
use crate::money::Money;
use crate::policy::Policy;
use crate::protocol::endpoint::Endpoint;
use crate::protocol::reply::limits::Measure;
use crate::protocol::request::Body;
use crate::refusal::{Reason, Refusal};
use crate::route::{self, Route};

/// An inference call, read and classified.
pub(super) struct Call {
    pub endpoint: Endpoint,
    pub caller: Caller,
    pub profile: Profile,
    pub primary: Route,
    pub body: Body,
    pub departure: Departure,
    pub arrived: Micros,
    /// When its body was complete, and its wait began.
    pub ready: Micros,
}

/// How a call is to be sent.
pub(super) struct Attempt {
    pub route: Route,
    /// Set if the caller's own cap is too high, or missing.
    pub cap: Option<u64>,
}

impl Call {
    pub fn deadline(&self) -> Micros {
        self.arrived + self.profile.timeout
    }

    pub fn streams(&self) -> bool {
        self.body.streams || self.endpoint.streams
    }

    fn waits_until(&self) -> Micros {
        self.ready + self.profile.max_wait
    }

    fn claim(&self, policy: &Policy, ledger: &Ledger, route: &Route) -> Claim {
        let claim = bare_claim(policy, ledger, &self.caller, &self.profile, route, self.arrived);
        Claim { bytes: narrow(self.body.length as u64), streams: self.streams(), ..claim }
    }

    fn draft(&self, policy: &Policy, ledger: &Ledger, now: Moment) -> Result<(Claim, Attempt), Refusal> {
        if now.at >= self.deadline() {
            return Err(Refusal::out_of_time());
        }
        let latest = self.waits_until().min(self.deadline());
        let route = route::choose(policy, ledger, &self.profile, &self.primary, latest, now.at)?;
        let mut claim = self.claim(policy, ledger, &route);
        claim.start_by = latest.min(claim.deadline.saturating_sub(ledger.quickest_output(&claim, now.at)));
        let cap = allowance::grant(policy, ledger, (&self.profile, &route, &self.body), &mut claim, now)?;
        Ok((claim, Attempt { route, cap }))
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
    let tenant = policy.tenant(&caller.tenant);
    let account = || if caller.is_known || ledger.has_account_room(caller.id) { caller.id } else { Id::OVERFLOW };
    Claim {
        pool: route.pool(policy).id,
        class: policy.classes[profile.class].id,
        tenant: caller.id,
        model: route.model(policy).id,
        weight: tenant.weight,
        account: tenant.limits.map(|limits| Box::new((account(), limits))),
        rank: profile.deadline_unix_ms,
        arrived,
        deadline: arrived + profile.timeout,
        start_by: arrived + profile.max_wait.min(profile.timeout),
        bytes: 0,
        streams: true,
        tokens: Tokens::default(),
        price: Money::ZERO,
    }
}

impl<H: Host> Gate<H> {
    pub(super) fn admit(&mut self, id: RequestId, call: Box<Call>) -> Step {
        match self.books.admit(id, |ledger, now| call.draft(&self.policy, ledger, now)) {
            Ok(attempt) if self.books.standing(id) == Some(Standing::Running) => self.send(id, call, attempt, 0),
            Ok(attempt) => {
                Step::stay(Stage::Waiting(call, attempt), self.books.claim(id).map_or(0, |claim| claim.start_by))
            }
            Err(refusal) => self.refuse_call(&call, refusal),
        }
    }

    pub(super) fn revisit_waiting(&mut self, id: RequestId, call: Box<Call>, attempt: Attempt) -> Step {
        let now = self.books.now();
        let Some((standing, claim)) = self.books.standing(id).zip(self.books.claim(id)) else {
            return self.give_up(id, &call, Refusal::no_books());
        };
        let (reason, message) = match standing {
            _ if now >= call.deadline() => return self.give_up(id, &call, Refusal::out_of_time()),
            Standing::Running => {
                let waited = now - call.ready;
                return self.send(id, call, attempt, waited);
            }
            Standing::Waiting if now < claim.start_by => {
                return Step::stay(Stage::Waiting(call, attempt), claim.start_by);
            }
            // A slot that was taken back before it was used has lost nothing, so the request queues again.
            Standing::Dismissed(Dismissal::Replan) | Standing::Preempted => {
                self.release(id, Settlement::UNSENT);
                return self.admit(id, call);
            }
            Standing::Dismissed(Dismissal::Crowded) => {
                (Reason::QueueFull, "The queue is full, and this tenant holds most of it; retry after the time given.")
            }
            Standing::Waiting | Standing::Dismissed(Dismissal::Expired) if claim.start_by >= call.waits_until() => {
                (Reason::QueueTimeout, "Its turn did not come within its wait; retry after the time given.")
            }
            Standing::Waiting | Standing::Dismissed(Dismissal::Expired | Dismissal::Hopeless) => (
                Reason::DeadlineUnreachable,
                "Too little of its deadline is left to answer it; retry after the time given.",
            ),
        };
        let forecast = self.books.ledger().forecast(claim, self.books.moment());
        let is_rate_bound = forecast.is_some_and(|forecast| forecast.for_rates > forecast.for_turn);
        let refusal = if reason == Reason::QueueTimeout && is_rate_bound {
            Refusal::over_rate()
        } else {
            Refusal::new(reason, message)
        };
        self.give_up(id, &call, refusal.retry_in(forecast.map_or(0, |forecast| forecast.wait())))
    }

    fn give_up(&mut self, id: RequestId, call: &Call, refusal: Refusal) -> Step {
        self.release(id, Settlement::UNSENT);
        self.refuse_call(call, refusal)
    }

    fn refuse_call(&mut self, call: &Call, refusal: Refusal) -> Step {
        self.count_call(call, &call.primary, "refused", Some(refusal.reason));
        let mut headers = HeaderEdit::default();
        headers.set("x-weirgate-queue-ms", (self.books.now() - call.ready) / MILLISECOND);
        headers.set("x-weirgate-attempts", 0);
        self.tell_allowance(&call.claim(&self.policy, self.books.ledger(), &call.primary), &mut headers);
        self.refuse(call.endpoint.vendor, refusal, headers)
    }

    /// What is left of the caller's own limits, where it has any.
    pub(super) fn tell_allowance(&self, claim: &Claim, headers: &mut HeaderEdit) {
        let (ledger, now) = (self.books.ledger(), self.books.moment());
        for (name, measure) in
            [("x-weirgate-remaining-requests", Measure::Requests), ("x-weirgate-remaining-tokens", Measure::Tokens)]
        {
            if let Some(remaining) = ledger.remaining_rate(claim, measure, now.at) {
                headers.set(name, remaining);
            }
        }
        if let Some(remaining) = ledger.remaining_budget(claim, now.hour) {
            headers.set("x-weirgate-remaining-budget", remaining);
        }
    }
}
