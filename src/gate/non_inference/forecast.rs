//! The answer to `GET /weirgate/v1/wait`.

use serde_json::json;
use weirgate_core::Refusal;
use weirgate_core::request::call::usual_claim;
use weirgate_core::request::{Head, HeaderEdit, Reply};
use weirgate_core::routing::{Choice, route};

use crate::gate::driver::Gate;

impl Gate {
    /// What a usual request with the same headers would meet now.
    pub(super) fn expected_wait(&mut self, head: &Head) -> Result<Reply, Refusal> {
        let model = head.endpoint.query("model").unwrap_or_default();
        let profile = head.classify(&self.policy, Some(&model))?;
        let primary = route::primary(&self.policy, &profile, &model, head.endpoint.api())?;
        self.replica.catch_up()?;
        let (ledger, now) = (self.replica.ledger(), self.replica.moment());
        let max_wait = profile.max_wait.min(profile.timeout);
        let usual = Choice::for_usual_request(&self.policy, ledger, now, &head.caller, &profile, &primary);
        let choice = Choice { start_by: now.at + max_wait, random_draw: head.history.random_draw(), ..usual };
        let (claim, route) = choice.make(|route| Ok((usual_claim(&choice, route), route.clone())))?;
        let (ahead, wait) =
            ledger.forecast(&claim, now).map(|forecast| (forecast.ahead, forecast.wait())).unwrap_or_default();
        let body = json!({
            "model": *route.name,
            "class": self.policy.classes[profile.class].name,
            "queued": ledger.queued(claim.pool, claim.class).0,
            "ahead": ahead,
            "expected_wait_ms": wait.min(max_wait).as_millis(),
            "likely_refused": wait > max_wait,
        });
        let (mut reply, mut allowance) = (Reply::json(200, &body), HeaderEdit::default());
        self.tell_allowance(&claim, &mut allowance);
        reply.headers.extend(allowance.set);
        Ok(reply)
    }
}
