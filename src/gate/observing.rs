//! Observe mode. A request is sent at once and as it came, while its ticket lives the life that it would have had.

use super::action::Action;
use super::call::{Attempt, Call};
use super::outbound::{Departure, KeyRule};
use super::reading::Head;
use super::running::Flight;
use super::{Gate, Step};
use crate::admission::Standing;
use crate::admission::fact::{Dismissal, Settlement};
use crate::books::RequestId;
use crate::clock::Micros;
use crate::decision::Decision;
use crate::host::Host;
use crate::policy::Mode;
use crate::protocol::request::BodyEdit;
use crate::refusal::Refusal;

pub(super) const QUEUED: &str = "queued";

impl<H: Host> Gate<H> {
    /// Whether even a request that is denied or cannot be read must pass. One class cannot ask for
    /// that, or a caller could choose it to escape the rest of the policy.
    pub(super) fn waves_through(&self, head: &Head) -> bool {
        self.policy.mode == Mode::Observe
            && head.profile.as_ref().is_none_or(|profile| self.policy.classes[profile.class].terms.is_observed)
    }

    /// It does not get the pool's credential, which the policy would not have lent it.
    pub(super) fn wave_through(&mut self, head: &Head, model: Option<&str>, refusal: &Refusal) -> Step {
        let departure = Departure::of(&self.policy, head, true);
        let by_model = model.and_then(|name| self.policy.model(name)).map(|model| self.policy.models[model].pool);
        let by_default = self.policy.default_pool.filter(|default| !default.is_guess).map(|default| default.pool);
        let headers = match by_model.or(by_default) {
            Some(pool) => self.headers_for(
                pool,
                &head.endpoint,
                &departure,
                None,
                KeyRule { lends_pools: false, drops_callers: false },
            ),
            None => departure.without_pool(&head.endpoint),
        };
        let record = self.conclude_head(head, Decision::to("passed"), Some(Decision::refused(refusal.reason)));
        Step::finish(Action::Forward { headers, body: BodyEdit::default() }, Some(record))
    }

    pub(super) fn observe(&mut self, id: RequestId, mut call: Box<Call>) -> Step {
        let would = self.take_shadow_ticket(id, &mut call);
        let attempt = Attempt::plain(call.primary.clone());
        self.send(id, call, attempt, Some(would))
    }

    fn take_shadow_ticket(&mut self, id: RequestId, call: &mut Call) -> Decision {
        match self.take_ticket(id, call) {
            Err(refusal) => Decision::refused(refusal.reason),
            // What the real pool does with it must not be held against the fallback.
            Ok(attempt) if attempt.route.is_fallback => {
                self.release(id, Settlement::UNSENT);
                Decision::to(attempt.action())
            }
            Ok(attempt) if self.books.standing(id) == Some(Standing::Running) => Decision::to(attempt.action()),
            Ok(_) => Decision::to(QUEUED),
        }
    }

    /// Notes what would have been done by now. Returns when to look again.
    pub(super) fn revisit_observed(
        &mut self,
        id: RequestId,
        call: &mut Call,
        attempt: &Attempt,
        flight: &mut Flight,
    ) -> Micros {
        let Some((standing, start_by)) = self.books.standing(id).zip(self.books.claim(id).map(|claim| claim.start_by))
        else {
            return Micros::MAX;
        };
        match standing {
            Standing::Waiting if self.books.now() < start_by => start_by,
            Standing::Running | Standing::Preempted => {
                self.books.mark_sent(id);
                let Some(refusal) = self.reason_to_cut(id, call, attempt, flight).filter(|_| !flight.is_complete)
                else {
                    return if flight.is_complete {
                        Micros::MAX
                    } else {
                        flight.due(call.class(&self.policy), call, attempt)
                    };
                };
                flight.would = Some(Decision::refused(refusal.reason));
                Micros::MAX
            }
            Standing::Dismissed(Dismissal::Replan) => {
                self.release(id, Settlement::UNSENT);
                flight.would = Some(self.take_shadow_ticket(id, call));
                self.books.now()
            }
            Standing::Waiting | Standing::Dismissed(_) => {
                flight.would = Some(Decision::refused(self.why_it_never_started(id, call).reason));
                self.release(id, Settlement::UNSENT);
                Micros::MAX
            }
        }
    }
}
