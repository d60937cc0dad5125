//! Requests that are not inference calls. They take no slot, and their replies are not watched.

use super::action::Action;
use super::outbound::{Departure, KeyRule};
use super::reading::Head;
use super::unpacking::Unpacked;
use super::{Gate, Step};
use crate::classify::Profile;
use crate::decision::Decision;
use crate::host::Host;
use crate::policy::OtherRequests;
use crate::protocol::request::{Body, BodyEdit, Changes};
use crate::refusal::Refusal;
use crate::route::{self, Route};

impl<H: Host> Gate<H> {
    /// Whether it gets the pool's credential, if it may pass at all. One that `is_harmless` costs and opens nothing.
    fn lends_to_other(&self, head: &Head, profile: &Profile, is_harmless: bool) -> Result<bool, Refusal> {
        let class = &self.policy.classes[profile.class];
        let payer = match (self.policy.tenant(&head.caller.tenant).has_budget(), class.terms.budget) {
            (true, _) => Some(("tenant", &head.caller.tenant)),
            (false, budget) => budget.map(|_| ("class", &class.name)),
        };
        let only_reads = matches!(head.headers.get(":method"), Some(b"GET" | b"HEAD" | b"OPTIONS"));
        match (self.policy.other_requests, payer) {
            (Some(OtherRequests::Deny), _) => Err(Refusal::denied(
                "It is no call to a model, and the policy has `other_requests: deny`; ask the operator.",
            )),
            (Some(OtherRequests::Pass), _) => Ok(true),
            // It might be inference that the gate cannot meter, which a budget must not get for free unasked.
            (None, Some((kind, name))) if !only_reads && !is_harmless => Err(Refusal::denied(format!(
                "The {kind} `{name}` has a budget, and the gate cannot price this request; \
                 name a `model` if it is a call, or ask the operator for `other_requests: pass`."
            ))),
            // The credential opens the whole account, and in a mesh this request may be for another service.
            (None, _) => Ok(is_harmless),
        }
    }

    /// One that names a model may carry a prompt, so it goes to that model's pool.
    pub(super) fn pass_to_model(
        &mut self,
        head: &Head,
        (profile, route): (&Profile, &Route),
        (body, unpacked): (&Body, Option<&Unpacked>),
    ) -> Result<Step, Refusal> {
        let rule = KeyRule {
            lends_pools: self.lends_to_other(head, profile, head.endpoint.only_counts)?,
            drops_callers: false,
        };
        let record = self.conclude_head(head, Decision::to("passed"), None);
        let (model, departure) =
            (route.upstream_name(&self.policy), Departure::of(&self.policy, head, self.waves_through(head)));
        let edit = body.edit(&Changes { model, ..Changes::default() });
        let mut headers = self.headers_for(route.model(&self.policy).pool, &head.endpoint, &departure, model, rule);
        headers.fit_length(body, &edit);
        let unpacked = unpacked.filter(|_| !self.waves_through(head) || !edit.is_empty());
        let body = unpacked.map(|unpacked| unpacked.replace(&edit, &mut headers)).unwrap_or(edit);
        Ok(Step::finish(Action::Forward { headers, body }, Some(record)))
    }

    pub(super) fn pass_other(&mut self, head: &Head) -> Result<Step, Refusal> {
        let profile = self.classify(head, None)?;
        let is_listing = head.headers.get(":method") == Some(b"GET")
            && head.endpoint.api.is_none()
            && head.endpoint.model_list().is_some();
        let lends_pools = self.lends_to_other(head, &profile, is_listing)?;
        let departure = Departure::of(&self.policy, head, self.waves_through(head));
        // A guess must not get the caller's key, and observing may not remove it.
        let headers = match self.policy.default_pool.filter(|default| !(default.is_guess && self.waves_through(head))) {
            Some(default) if default.is_guess && head.may_have_body() => {
                return Err(Refusal::denied(
                    "It names no model, so the gate cannot tell which pool its body is for; \
                     name a `model`, or ask the operator for a `default_pool`.",
                ));
            }
            Some(default) => {
                route::check_trust(&self.policy.pools[default.pool], &profile)?;
                let rule = KeyRule { lends_pools, drops_callers: default.is_guess };
                self.headers_for(default.pool, &head.endpoint, &departure, None, rule)
            }
            None => departure.without_pool(&head.endpoint),
        };
        let record = self.conclude_head(head, Decision::to("passed"), None);
        Ok(Step::finish(Action::Forward { headers, body: BodyEdit::default() }, Some(record)))
    }
}
