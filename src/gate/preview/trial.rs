//! The request's way through a gate that serves no one else.

use std::ops::ControlFlow::{Break, Continue};

use weirgate_batch::Item;
use weirgate_core::admission::PoolReason;
use weirgate_core::protocol::request::Needs;
use weirgate_core::replica::Replica;
use weirgate_core::request::{Attempt, Call, Deferrable};
use weirgate_core::routing::{Unfit, capabilities, classify, route};
use weirgate_core::{Headers, Reason, RequestId};

use super::answer::{self, Batching, Candidate, Explanation, Fate, PoolCandidate, Reading};
use crate::gate::action::Action;
use crate::gate::driver::{Gate, context};
use crate::gate::table::{Service, State, Step};

const ID: RequestId = 1;

impl Gate {
    pub(crate) fn replica(&mut self) -> &mut Replica {
        &mut self.replica
    }

    /// `add_needs` may give the request needs that its body does not show.
    pub(crate) fn preview(
        &mut self,
        headers: Headers,
        tenant: Option<&str>,
        body: &[u8],
        add_needs: impl FnOnce(&mut Needs),
    ) -> Explanation {
        let copy: Headers = headers.iter().collect();
        let unread = |fate| Explanation { reading: None, fate, pools: Vec::new(), fallbacks: Vec::new() };
        let early = self.on_request_headers(ID, headers, &|_| tenant.map(Vec::from));
        let early = early.or_else(|| self.on_request_size(ID, body.len()));
        let Some(head) = self.take_head(ID) else { return unread(without_slot(early)) };
        let mut call = match self.read_call(ID, *head, body) {
            Continue(call) => call,
            Break(step) => return unread(without_slot(step.action)),
        };
        add_needs(&mut call.body.needs);
        // There is no pool here to ask for a stored response.
        call.lookup_headers = None;
        let pools = self.pool_candidates(&call);
        let (reading, fallbacks) = (self.reading(&call, &copy, body), self.candidates(&call));
        // There is no store here, so the full request is taken for stored.
        let full_job_class = self.jobs.as_mut().and_then(|jobs| {
            let class = jobs.api.full_job_class(context!(self), ID, &call).map(String::from);
            class.inspect(|_| jobs.api.cancel_full_job(ID))
        });
        // The cache is empty, so only a request that insists on it fares differently.
        let step = if reading.cache.as_ref().is_some_and(|cache| cache.insists) {
            let next = self.cache.look_up(context!(self), ID, &mut call);
            self.follow(ID, call, Service::Cache, next)
        } else {
            self.admit(ID, call)
        };
        Explanation { reading: Some(reading), fate: self.fate(step, full_job_class), pools, fallbacks }
    }

    fn reading(&mut self, call: &Call, headers: &Headers, body: &[u8]) -> Reading {
        Reading {
            cache: self.cache.explain(context!(self), ID, call),
            tenant: call.caller.tenant.clone(),
            class: call.class(&self.policy).name.clone(),
            why_class: self.why_class(call, headers),
            workload: call.profile.workload.clone(),
            sensitivities: call.profile.sensitivities.iter().cloned().collect(),
            model: call.primary.name.to_string(),
            pool: call.primary.pool(&self.policy).name.clone(),
            stage: self.replica.ledger().stage(call.primary.pool(&self.policy).id, self.now()).name(),
            prompt_tokens: call.body.prompt.tokens(),
            uses: answer::uses(call.body.needs),
            batching: Item::of(&self.policy, call, headers, body).map(|item| {
                item.map_or_else(Batching::AloneBecause, |item| Batching::GathersForMs(item.window().as_millis()))
            }),
            deadline: call.profile.timeout.into(),
            max_wait: call.profile.max_wait.into(),
        }
    }

    fn why_class(&self, call: &Call, headers: &Headers) -> String {
        if matches!(classify::control(headers, "x-weirgate-class"), Ok(Some(_))) {
            return "the caller asked for it, and may use it".into();
        }
        let (policy, model) = (&self.policy, Some(&*call.primary.name));
        let rules = classify::matching_rules(policy, &call.caller, headers, &call.endpoint, model).unwrap_or_default();
        let by_rule = rules.first().and_then(|rule| Some((policy.rules.element_offset(rule)? + 1, rule.sets_class?)));
        match by_rule {
            Some((number, class)) if class == call.profile.class => format!("rule {number} is the first that matches"),
            Some((number, class)) => {
                format!(
                    "it is the tenant's first, and rule {number}'s `{}` is not on its list",
                    policy.classes[class].name
                )
            }
            None if policy.tenant(&call.caller.tenant).is_confined => "it is the first on the tenant's list".into(),
            None => "it is the default class".into(),
        }
    }

    fn pool_candidates(&self, call: &Call) -> Vec<PoolCandidate> {
        let (policy, ledger, now) = (&self.policy, self.replica.ledger(), self.replica.moment());
        let (choice, deployments) = (call.choice(policy, ledger, now), &call.primary.model(policy).deployments);
        let candidates = deployments.iter().filter(|_| deployments.len() > 1).map(|deployment| {
            let pool = &policy.pools[deployment.pool];
            let route = call.first_route().pools(policy, &call.profile).find(|route| route.pool == deployment.pool);
            let granted = route.as_ref().map(|route| call.draft_for(&route.pinned(), &choice));
            let why = match (capabilities::untrusted(pool, &call.profile), &granted) {
                (Some(label), _) => Unfit::Sensitivity(label.clone()).to_string(),
                (None, None) => Unfit::ServerState.to_string(),
                (None, Some(Err(refusal))) => objection(&Unfit::Allowance(refusal.clone())),
                _ if route.is_some_and(|route| !choice.is_sound(&route)) => "is used only if no other is sound".into(),
                _ if deployment.is_overflow => "is for overflow, when the others are down or full".into(),
                _ => "may serve it".into(),
            };
            let why = why + &granted.iter().flatten().map(|(_, attempt)| translation(attempt)).collect::<String>();
            let (stage, allowed) = (ledger.stage(pool.id, now.at).name(), granted.is_some_and(|it| it.is_ok()));
            PoolCandidate { pool: pool.name.clone(), stage, allowed, why }
        });
        candidates.collect()
    }

    fn candidates(&self, call: &Call) -> Vec<Candidate> {
        let (policy, ledger) = (&self.policy, self.replica.ledger());
        let choice = call.choice(policy, ledger, self.replica.moment());
        let candidates = route::fallbacks(policy, &call.profile, &call.primary).map(|(fallback, route)| {
            let (pool, fit) =
                (route.pool(policy), choice.fit(fallback, &route, |route| call.draft_for(route, &choice)));
            let why = match (&fit, fallback.spill_after) {
                (Ok((_, attempt)), None) => format!("is approved and able{}", translation(attempt)),
                (Ok((_, attempt)), Some(wait)) => {
                    format!("is approved and able, also for a wait of over {wait}{}", translation(attempt))
                }
                (Err(unfit), _) => objection(unfit),
            };
            let stage = ledger.stage(pool.id, choice.now.at).name();
            Candidate { model: route.name.to_string(), pool: pool.name.clone(), stage, allowed: fit.is_ok(), why }
        });
        candidates.collect()
    }

    fn fate(&self, step: Step, full_job_class: Option<String>) -> Fate {
        if let Some(reason) = self.jobs.as_ref().and_then(|jobs| jobs.api.reason_for_deferring(ID)) {
            return Fate::Deferred { reason: reason.name() };
        }
        let (call, attempt, waits) = match step.state {
            State::InFlight(flight) => (flight.call, flight.attempt, false),
            State::Queued(call, attempt) => (call, attempt, true),
            _ => return without_slot(step.action),
        };
        let forecast =
            self.replica.claim(ID).and_then(|claim| self.replica.ledger().forecast(claim, self.replica.moment()));
        Fate::Admitted {
            waits,
            is_paused: waits && forecast.is_some_and(|forecast| !forecast.for_pause.is_zero()),
            action: attempt.actions().to_string(),
            pool: attempt.route.pool(&self.policy).name.clone(),
            pool_reason: Some(attempt.pool_reason).filter(|it| *it != PoolReason::Only).map(PoolReason::name),
            cap: attempt.cap,
            reduced: (!attempt.reduction.is_none()).then(|| attempt.reduction.names()),
            translated_to: attempt.is_translated.then_some(attempt.route.api.name),
            dropped: attempt.dropped.0.clone(),
            model: attempt.route.name.to_string(),
            may_be_deferred: waits && call.deferrable == Deferrable::Yes,
            full_job_class,
        }
    }
}

fn objection(unfit: &Unfit) -> String {
    match unfit {
        Unfit::Allowance(refusal) if refusal.reason != Reason::TranslationUnsupported => {
            format!("{unfit} ({})", refusal.message)
        }
        _ => unfit.to_string(),
    }
}

/// The end of a sentence about a route.
fn translation(Attempt { is_translated, dropped, route, .. }: &Attempt) -> String {
    match (is_translated, &dropped.0[..]) {
        (false, _) => String::new(),
        (true, []) => format!(", translated to {}", route.api.name),
        (true, names) => format!(", translated to {} without `{}`", route.api.name, names.join("`, `")),
    }
}

fn without_slot(action: Option<Action>) -> Fate {
    let Some(Action::Reply(reply)) = action else { return Fate::Passed };
    let (reason, message) =
        reply.refusal.map(|refusal| (refusal.reason.name().into(), refusal.to_string())).unwrap_or_default();
    Fate::Refused { status: reply.status, reason, message }
}
