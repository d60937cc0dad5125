//! Whether a failed attempt is followed by another. The gate is the one owner of retries, so its callers' count too.

use super::Gate;
use super::action::{HeaderEdit, Reply, jittered};
use super::call::{Attempt, Call};
use super::conclusion::Charge;
use super::front::{AGAIN, Front, Sequel, Stamp};
use super::running::{Flight, Stop};
use crate::admission::fact::Fact;
use crate::blame::Party;
use crate::books::RequestId;
use crate::clock::{MILLISECOND, Micros, SECOND};
use crate::headers::Headers;
use crate::health::Availability;
use crate::host::Host;
use crate::id::Id;
use crate::protocol::reply::{Fault, Seen};
use crate::refusal::Refusal;
use crate::route::Choice;

/// The backoff doubles from the first to the second, and jitter takes off up to half.
const BACKOFF: (Micros, Micros) = (100 * MILLISECOND, 5 * SECOND);
/// OpenAI's and Anthropic's SDKs number their own retries in this header.
const SDK_RETRIES: &str = "x-stainless-retry-count";

/// What a request keeps from one attempt to the next.
#[derive(Clone)]
pub(super) struct Tries {
    /// The requests for which an errand is run are counted in its place.
    pub is_errand: bool,
    pub arrived: Micros,
    pub arrived_unix_ms: u64,
    /// A random number that names the request.
    pub nonce: u64,
    /// `None` without a front hop.
    pub stamp: Option<Stamp>,
    /// How often the caller has sent it before.
    pub by_caller: u32,
    /// The pool of each earlier attempt.
    pub failures: Vec<Id>,
    /// In the queues of those attempts.
    pub waited: Micros,
    pub charge: Charge,
    pub not_before: Micros,
}

impl Tries {
    pub fn first(headers: &Headers, stamp: Option<Stamp>, arrived: Micros, arrived_unix_ms: u64, nonce: u64) -> Tries {
        let by_caller = headers.text(SDK_RETRIES).and_then(|count| count.parse::<u16>().ok()).unwrap_or(0).into();
        Tries {
            is_errand: false,
            arrived,
            arrived_unix_ms,
            nonce,
            stamp,
            by_caller,
            failures: Vec::new(),
            waited: 0,
            charge: Charge::default(),
            not_before: 0,
        }
    }

    /// The gate's own earlier attempts.
    pub fn made(&self) -> u32 {
        self.failures.len() as u32
    }

    fn so_far(&self) -> u32 {
        self.by_caller + self.made()
    }

    /// From 0 up to 1.
    pub fn luck(&self) -> f64 {
        f64::from(self.nonce as u32) / (f64::from(u32::MAX) + 1.0)
    }
}

/// Whether the provider's own tools may have acted, which a second attempt would do again.
pub(super) fn may_have_acted(call: &Call, flight: &Flight) -> bool {
    let is_turned_away = |seen: &Seen| seen.is_rejection() && seen.fault() != Some(Fault::Provider);
    call.body.needs.hosted_tools && flight.stop != Some(Stop::Unreachable) && !flight.seen().is_some_and(is_turned_away)
}

impl<H: Host> Gate<H> {
    /// What would send this call again.
    pub(super) fn front_of(&self, call: &Call) -> Option<&Front> {
        if call.tries.is_errand { Some(&self.errands.front) } else { self.front.as_ref() }
    }

    /// Takes one retry from the tenant's budget in its class, if it has one.
    fn spend_retry(&mut self, class: Id, tenant: Id) -> bool {
        let spent = self.books.decide(|books| {
            books.ledger().has_retry_left(class, tenant, books.now()).then_some((Fact::Retried { class, tenant }, ()))
        });
        spent.is_ok_and(|spent| spent.is_some())
    }

    /// Whether the gate could follow this attempt with another, as far as is known before it fails.
    pub(super) fn may_retry(&self, call: &Call) -> bool {
        call.tries.stamp.is_some() && self.has_attempts_left(call)
    }

    fn has_attempts_left(&self, call: &Call) -> bool {
        call.class(&self.policy).retry.is_some_and(|retry| call.tries.so_far() + 1 < retry.max_attempts)
    }

    /// Call once for an attempt that has failed with nothing sent to the caller. Marks its reply for a
    /// retry, or says in it whether the caller should make one.
    pub(super) fn follow_failure(
        &mut self,
        call: &Call,
        attempt: &Attempt,
        flight: &mut Flight,
        reply: &mut HeaderEdit,
    ) {
        flight.has_failed_unseen = true;
        let class = call.class(&self.policy);
        if class.retry.is_none() {
            return;
        }
        let (class, is_repeatable) = (class.id, self.has_attempts_left(call) && !may_have_acted(call, flight));
        let next = call
            .tries
            .stamp
            .filter(|_| is_repeatable)
            .and_then(|stamp| Some((stamp, self.next_try(call, attempt, flight)?)));
        if let Some((stamp, (tries, adds_load))) = next
            && (!adds_load || self.spend_retry(class, call.caller.id))
        {
            flight.retried_at = Some(tries.not_before);
            reply.set(AGAIN, 1);
            self.front_of(call)
                .iter()
                .for_each(|front| front.expect(stamp, Sequel::Retry(tries.clone()), self.books.now()));
        } else if !is_repeatable
            || call.tries.made() > 0
            || !self.books.ledger().has_retry_left(class, call.caller.id, self.books.now())
        {
            reply.forbid_retry();
        }
    }

    /// The gate's own answer for an attempt that has failed with no answer from the pool.
    pub(super) fn answer_failure(
        &mut self,
        id: RequestId,
        (call, attempt, flight): (&Call, &Attempt, &mut Flight),
        refusal: Refusal,
    ) -> Reply {
        let mut headers = self.receipt(id, call, attempt, flight);
        self.follow_failure(call, attempt, flight, &mut headers);
        let refusal = refusal.retry_in(self.pause_after_failure(call, attempt));
        let reply = Reply::refusing(call.endpoint.vendor, refusal, headers, &mut self.random);
        if let Some((front, stamp)) = self.front_of(call).zip(call.tries.stamp).filter(|_| flight.retried_at.is_none())
        {
            front.expect(stamp, Sequel::Refuse(reply.clone()), self.books.now());
        }
        reply
    }

    /// With whether it goes to a pool that has failed it already, which alone takes from the retry budget.
    /// `None` if no route could answer it within its deadline and its allowance.
    fn next_try(&mut self, call: &Call, attempt: &Attempt, flight: &Flight) -> Option<(Tries, bool)> {
        self.books.catch_up().ok()?;
        let (ledger, now) = (self.books.ledger(), self.books.moment());
        let failed_pool = attempt.route.pool(&self.policy).id;
        let mut tries = call.tries.clone();
        let blame = flight.blame(&self.policy, call, attempt);
        // The pool did nothing wrong if it was the gate's mistake.
        tries.failures.push(if blame.is_some_and(|blame| blame.party == Party::Gate) { Id::NONE } else { failed_pool });
        tries.waited = call.waited_by(flight.sent);
        let choice = Choice {
            failures: &tries.failures,
            start_by: call.deadline(),
            waited: None,
            ..call.choice(&self.policy, ledger, now)
        };
        let (claim, _) = call.draft(&choice).ok()?;

        if claim.pool == failed_pool && blame.is_some_and(|blame| blame.is_lasting()) {
            return None;
        }
        let rest = match ledger.availability(claim.pool, claim.applicant(), now.at) {
            Availability::Resting { until } => Some(jittered(until - now.at, &mut self.random)),
            _ => None,
        };
        let failures = tries.failures.iter().filter(|pool| **pool == claim.pool).count();
        let backoff = match failures {
            0 => 0,
            failures => {
                let longest = (BACKOFF.0 << (failures - 1)).min(BACKOFF.1);
                self.random.u64(longest / 2..=longest)
            }
        };
        tries.not_before = now.at + backoff.max(rest.unwrap_or(0));
        (tries.not_before + ledger.quickest_output(&claim, now.at) < call.deadline()).then_some((tries, failures > 0))
    }
}
