//! The answer to `GET /weirgate/v1/wait`.

use serde_json::json;

use super::Gate;
use super::action::{HeaderEdit, Reply};
use super::call::bare_claim;
use super::reading::Head;
use crate::admission::fact::Tokens;
use crate::allowance::narrow;
use crate::clock::MILLISECOND;
use crate::host::Host;
use crate::matrix::Uses;
use crate::refusal::Refusal;
use crate::route::{self, Choice};

impl<H: Host> Gate<H> {
    /// What a usual request with the same headers would meet now.
    pub(super) fn expected_wait(&mut self, head: &Head) -> Result<Reply, Refusal> {
        let model = head.endpoint.query("model").unwrap_or_default();
        let profile = self.classify(head, Some(&model))?;
        let primary = route::primary(&self.policy, &profile, &model)?;
        self.books.catch_up()?;
        let (ledger, now) = (self.books.ledger(), self.books.moment());
        let max_wait = profile.max_wait.min(profile.timeout);
        let choice = Choice {
            policy: &self.policy,
            ledger,
            now,
            caller: &head.caller,
            arrived: now.at,
            profile: &profile,
            primary: &primary,
            uses: Uses::default(),
            waited: None,
            start_by: now.at + max_wait,
            luck: head.tries.luck(),
            failures: &[],
            may_defer: false,
        };
        let (claim, route) = choice.make(|route| {
            let mut claim = bare_claim(&self.policy, ledger, &head.caller, &profile, route, now.at);
            claim.tokens = Tokens {
                input: ledger.habits().usual_input(claim.class, claim.model).unwrap_or(0.0) as u32,
                output: narrow(ledger.habits().output(claim.class, claim.model, now.at).unwrap_or(0)),
                cap: 0,
            };
            Ok((claim, route.clone()))
        })?;
        let (ahead, wait) = ledger.forecast(&claim, now).map_or((0, 0), |forecast| (forecast.ahead, forecast.wait()));
        let body = json!({
            "model": route.name,
            "class": self.policy.classes[profile.class].name,
            "queued": ledger.queued(claim.pool, claim.class).0,
            "ahead": ahead,
            "expected_wait_ms": wait.min(max_wait) / MILLISECOND,
            "likely_refused": wait > max_wait,
        });
        let (mut reply, mut allowance) = (Reply::json(200, &body), HeaderEdit::default());
        self.tell_allowance(&claim, &mut allowance);
        reply.headers.extend(allowance.set);
        Ok(reply)
    }
}
