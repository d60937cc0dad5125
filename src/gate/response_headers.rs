//! The headers that tell a caller what was done with its request.

use weirgate_core::admission::Claim;
use weirgate_core::protocol::reply::Measure;
use weirgate_core::request::{Actions, Call, HeaderEdit, REQUEST_ID, Summary};
use weirgate_core::routing::reduce;
use weirgate_core::{RequestId, Stage};

use super::driver::Gate;

impl Gate {
    pub(super) fn response_headers(&self, id: RequestId, call: &Call, summary: &Summary) -> HeaderEdit {
        let (policy, ledger, mut actions) = (&self.policy, self.replica.ledger(), summary.decision.actions);
        let mut headers = HeaderEdit { remove: Vec::new(), set: Vec::with_capacity(8) };
        headers.set(REQUEST_ID, call.history.name());
        headers.set("x-weirgate-queue-ms", summary.waited.as_millis());
        headers.set("x-weirgate-attempts", summary.attempts);
        let stage = self.stage_of(call, summary);
        if stage != Stage::Normal {
            headers.set("x-weirgate-stage", stage.name());
        }
        let model = &summary.route(call).name;
        if !model.is_empty() && (summary.sent.is_some() || actions.contains(Actions::CACHED)) {
            headers.set("x-weirgate-model", model);
        }
        if let Some(sent) = summary.sent.as_ref().filter(|_| summary.is_reduced()) {
            headers.set("x-weirgate-reduced", sent.reduction.names());
            if let Some(url) = self.jobs.as_ref().and_then(|jobs| jobs.api.full_job_url(id)) {
                actions |= Actions::DEFERRED.only_if(actions != Actions::REFUSED);
                headers.set("x-weirgate-full-job", url);
            }
            if let Some(class) = reduce::full_class(policy, &call.caller, &call.profile) {
                headers.set("x-weirgate-full-class", &class.name);
            }
        }
        if let Some(sent) = summary.sent.as_ref().filter(|sent| !sent.dropped.0.is_empty()) {
            headers.set("x-weirgate-dropped", &sent.dropped);
        }
        headers.set("x-weirgate-action", actions);
        if let Some(would) = summary.would {
            headers.set("x-weirgate-would", would.actions);
        }
        let reasons = [
            ("x-weirgate-reason", summary.decision.reason),
            ("x-weirgate-would-reason", summary.would.and_then(|it| it.reason)),
        ];
        headers.set.extend(reasons.into_iter().filter_map(|(name, reason)| Some((name.into(), reason?.name().into()))));
        match self.replica.claim(id) {
            Some(claim) => self.tell_allowance(claim, &mut headers),
            None if summary.would.is_none() => {
                self.tell_allowance(&call.claim(policy, ledger, &call.primary), &mut headers)
            }
            None => {}
        }
        headers
    }

    /// What is left of the caller's own limits, where it has any.
    pub(super) fn tell_allowance(&self, claim: &Claim, headers: &mut HeaderEdit) {
        let (ledger, now) = (self.replica.ledger(), self.replica.moment());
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
