//! A worker's part in an orderly stop. It leaves the ledger once it has nothing left, and the last to leave ends it.

use weirgate_core::Refusal;
use weirgate_core::admission::Shutdown;
use weirgate_core::request::{Decision, Head, Reply};

use super::action::Action;
use super::driver::Gate;
use super::table::Step;

impl Gate {
    /// Call on every poll.
    pub(super) fn wind_down(&mut self) {
        let Some(shutdown) = self.replica.ledger().shutdown() else { return };
        if shutdown == Shutdown::Cutting {
            self.requests.wake_running();
        }
        if self.retire() && self.replica.is_idle_member() {
            _ = self.replica.leave();
        }
    }

    /// Even a request that is only observed is turned away, since it would be cut.
    pub(super) fn turn_away(&mut self, head: &Head) -> Step {
        let refusal = Refusal::shutting_down();
        let record = self.conclude_head(head, Decision::refused(refusal.reason), None);
        Step::finish(Action::Reply(Reply::refusing_head(head.endpoint.vendor, refusal, &mut self.random)), record)
    }
}
