//! Sends a request on with no slot. Its reply is not watched.

use weirgate_core::Refusal;
use weirgate_core::policy::{Mode, OtherRequests};
use weirgate_core::protocol::request::{Body, BodyEdit, Changes};
use weirgate_core::protocol::{Purpose, Way};
use weirgate_core::request::passage::unsupported;
use weirgate_core::request::{Actions, Destination, Head, HeaderEdit, HeaderRewrite, Unpacked};
use weirgate_core::routing::{Choice, Profile, Route, RoutedRequest, route, state};
use weirgate_core::translate::{Dropped, remove_seals};

use crate::gate::action::Action;
use crate::gate::driver::Gate;
use crate::gate::pools::KeyRule;
use crate::gate::table::Step;

impl Gate {
    /// Whether it gets the pool's credential, if it may pass at all. One that `is_harmless` costs and opens nothing.
    pub(super) fn lends_to_other(&self, head: &Head, profile: &Profile, is_harmless: bool) -> Result<bool, Refusal> {
        let class = &self.policy.classes[profile.class];
        let payer = match (self.policy.tenant(&head.caller.tenant).budget().is_some(), class.terms.budget) {
            (true, _) => Some(("tenant", &head.caller.tenant)),
            (false, budget) => budget.map(|_| ("class", &class.name)),
        };
        let only_reads = matches!(head.method(), "GET" | "HEAD" | "OPTIONS");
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

    /// Any sound pool can count tokens, unless the prompt refers to state. All else is kept at the model's first.
    pub(in crate::gate) fn route_without_slot(&self, ask: RoutedRequest) -> Result<Route, Refusal> {
        let RoutedRequest { policy, caller, profile, body, route, .. } = ask;
        if ask.endpoint.purpose != Purpose::Count || policy.mode == Mode::Observe {
            return Ok(route.clone());
        }
        let maker = body.links.mark.and_then(|mark| self.conversations.maker(mark, caller.id));
        state::check_owner(policy, maker.filter(|_| body.links.previous_response.is_some()))?;
        let route = state::bind(ask, maker, 0).map_or_else(|| route.clone(), |binding| binding.route);
        let choice =
            Choice::for_usual_request(policy, self.replica.ledger(), self.replica.moment(), caller, profile, &route);
        let able: Vec<_> =
            route.pools(policy, profile).filter(|it| it.way(policy, ask.endpoint) == Way::AsSent).collect();
        let cause = "tokens are counted only by a pool of the caller's own host and protocol";
        able.iter()
            .find(|it| choice.is_sound(it))
            .or(able.first())
            .cloned()
            .ok_or_else(|| unsupported(policy, &route, cause))
    }

    /// One that names a model may carry a prompt, so it goes to that model's pool.
    pub(in crate::gate) fn pass_to_model(
        &mut self,
        head: &Head,
        profile: &Profile,
        route: &Route,
        (body, bytes, sent_length): (&Body, &[u8], usize),
        unpacked: Option<&Unpacked>,
    ) -> Result<Step, Refusal> {
        let lends_pools = self.lends_to_other(head, profile, head.endpoint.purpose == Purpose::Count)?;
        let rule = KeyRule { lends_pools, drops_callers: route.drops_callers_key(&self.policy) };
        let pool = self.pools.destination(&self.policy, route.pool, rule)?;
        let (model, is_observed) = (route.upstream_name(&self.policy), head.always_passes(&self.policy));
        let edit = body.edit(&Changes { model, ..Changes::default() });
        let mut headers =
            HeaderRewrite::of(&self.policy, head, is_observed).to(Destination { model, ..pool }, &head.endpoint);
        headers.fit_length(body, &edit);
        let protocol = head.endpoint.api().translatable().filter(|_| body.has_seals);
        if let Some(unsealed) =
            protocol.and_then(|it| remove_seals(it, &edit.apply(bytes), &mut Dropped::default()).ok())
        {
            let body = headers.replace_body(sent_length, unsealed.into_bytes());
            return Ok(self.pass(head, headers, body));
        }
        let unpacked = unpacked.filter(|_| !is_observed || !edit.is_empty());
        let body = unpacked.map(|unpacked| unpacked.replace(&edit, &mut headers)).unwrap_or(edit);
        Ok(self.pass(head, headers, body))
    }

    pub(super) fn pass_other(&mut self, head: &Head) -> Result<Step, Refusal> {
        let (profile, is_observed) = (head.classify(&self.policy, None)?, head.always_passes(&self.policy));
        let lends_pools = self.lends_to_other(head, &profile, head.asks_for_models())?;
        let rewrite = HeaderRewrite::of(&self.policy, head, is_observed);
        // A guess must not get the caller's key, and observing may not remove it.
        let headers = match self.policy.default_pool.filter(|default| !(default.is_guess && is_observed)) {
            Some(default) if default.is_guess && head.may_have_body() => {
                return Err(Refusal::denied(
                    "It names no model, so the gate cannot tell which pool its body is for; \
                     name a `model`, or ask the operator for a `default_pool`.",
                ));
            }
            Some(default) => {
                route::check_trust(&self.policy.pools[default.pool], &profile)?;
                let rule = KeyRule { lends_pools, drops_callers: default.is_guess };
                rewrite.to(self.pools.destination(&self.policy, default.pool, rule)?, &head.endpoint)
            }
            None => rewrite.without_pool(&head.endpoint),
        };
        Ok(self.pass(head, headers, BodyEdit::default()))
    }

    pub(super) fn pass(&mut self, head: &Head, headers: HeaderEdit, body: BodyEdit) -> Step {
        Step::finish(Action::Forward { headers, body }, self.conclude_head(head, Actions::PASSED.into(), None))
    }
}
