//! From a request's first byte until the gate knows what it is.

use std::ops::ControlFlow::{self, Break, Continue};

use weirgate_core::admission::IdempotencyKey;
use weirgate_core::policy::OtherRequests;
use weirgate_core::protocol::request::Body;
use weirgate_core::protocol::{Endpoint, Purpose, generic, validation};
use weirgate_core::request::{
    Call, Decision, Deferrable, Head, HeaderRewrite, History, Portable, Reply, Sender, Unpacked,
};
use weirgate_core::routing::{Caller, Profile, Route, RoutedRequest, classify, reduce, route};
use weirgate_core::{Headers, Reason, Refusal, RequestId};
use weirgate_jobs::Source;

use super::action::Action;
use super::cors::is_preflight;
use super::driver::{Gate, context};
use super::front_hop::{self, NextAttempt};
use super::table::{State, Step};
use super::upload::Upload;

/// Reads one of Envoy's attributes.
type Property<'a> = &'a dyn Fn(&[&str]) -> Option<Vec<u8>>;

/// Whether it is too large to be read, and has nothing of a call about it.
fn is_upload(head: &Head, limit: u64) -> bool {
    let is_readable = |kind: &str| kind.contains("json") || kind.starts_with("multipart/");
    head.endpoint.api == Some(&generic::ANY)
        && head.endpoint.model().is_none()
        && head.declared_length().is_some_and(|length| length > limit)
        && (head.endpoint.purpose == Purpose::Manage || !head.headers.text("content-type").is_none_or(is_readable))
}

fn idempotency_key(head: &Head, body: &[u8]) -> Result<Option<Box<IdempotencyKey>>, Refusal> {
    // The standard puts the key in quotes, and most clients leave them out.
    let name = classify::control(&head.headers, "idempotency-key")?.map(|name| name.trim_matches('"'));
    Ok(name.map(|name| {
        Box::new(IdempotencyKey::new(&head.caller.tenant, name, &head.endpoint.path, body, head.history.nonce))
    }))
}

impl Gate {
    /// `None` means that the request is held: for its body, or in a queue.
    pub fn on_request_headers(&mut self, id: RequestId, headers: Headers, property: Property) -> Option<Action> {
        self.clock.read();
        if self.overrides.may_be_stale() {
            _ = self.overrides.sync(context!(self));
            self.apply_effects();
        }
        self.cors.arrive(id, &headers);
        let step = match self.read_head(headers, property) {
            Ok(head) => {
                self.names.insert(id, head.history.name());
                if self.is_early(&head) { self.read_early(head) } else { self.place_head(id, head) }
            }
            Err(reply) => Step::finish(Action::Reply(reply), None),
        };
        self.commit(id, step)
    }

    /// Whether the gate is still waiting for this request's body.
    pub fn wants_body(&self, id: RequestId) -> bool {
        matches!(self.requests.get(id), Some(State::Reading(..)))
    }

    /// Call as a body grows, before it is copied anywhere.
    pub fn on_request_size(&mut self, id: RequestId, size: usize) -> Option<Action> {
        let refusal = self.note_upload(id, size).err()?;
        let head = self.take_head(id)?;
        if head.is_for_gate() {
            self.operators.note_refusal(context!(self), &head, &refusal);
        }
        let step = self.refuse_head(&head, None, refusal);
        self.commit(id, step)
    }

    pub fn on_request_body(&mut self, id: RequestId, body: &[u8]) -> Option<Action> {
        let (head, upload) = self.take_upload(id)?;
        self.clock.read();
        let step = if upload.is_early { self.hold_early(id, head, body) } else { self.place_body(id, *head, body) };
        let action = self.commit(id, step);
        self.replica.serve_waiters();
        action
    }

    pub(super) fn place_body(&mut self, id: RequestId, head: Head, body: &[u8]) -> Step {
        match self.read_call(id, head, body) {
            Continue(call) => {
                self.cors.note_pool(id, call.primary.pool(&self.policy).id);
                self.place_call(id, call)
            }
            Break(step) => step,
        }
    }

    pub(super) fn take_head(&mut self, id: RequestId) -> Option<Box<Head>> {
        self.take_upload(id).map(|(head, _)| head)
    }

    fn take_upload(&mut self, id: RequestId) -> Option<(Box<Head>, Upload)> {
        let (State::Reading(head, upload), _) = self.wants_body(id).then(|| self.requests.take(id))?? else {
            return None;
        };
        Some((head, upload))
    }

    /// A later attempt runs only if the gate asked for it. It has been counted already if not.
    fn read_head(&mut self, headers: Headers, property: Property) -> Result<Box<Head>, Reply> {
        let (endpoint, attempt) =
            (Endpoint::of(&headers), self.front.as_ref().and_then(|_| front_hop::attempt_id(&headers)));
        let sender = attempt.map_or(Sender::Caller, Sender::FrontHop);
        let history =
            match self.front.as_ref().zip(attempt.filter(|it| it.number > 1)).map(|(front, it)| front.take(it)) {
                None => History::new(&headers, sender, &self.clock, self.random.u64(..)),
                Some(Some(NextAttempt::Retry(history))) => History { sender, ..history },
                Some(Some(NextAttempt::Refuse(reply))) => return Err(reply),
                Some(None) => return Err(Reply::refusing_head(endpoint.vendor, Refusal::broken(), &mut self.random)),
            };
        let verified =
            |path: &[&str]| self.front.as_ref().and_then(|_| front_hop::caller(&headers)).or_else(|| property(path));
        let (caller, objection) =
            match classify::identify(&self.policy, &headers, &endpoint, verified, self.clock.unix_ms()) {
                Ok(caller) => (caller, None),
                Err(refusal) => (Caller::nobody(), Some(refusal)),
            };
        Ok(Box::new(Head { headers, endpoint, caller, history, profile: None, objection }))
    }

    pub(super) fn place_head(&mut self, id: RequestId, mut head: Box<Head>) -> Step {
        if head.is_for_gate() {
            return self.answer_own_route(id, head);
        }
        if self.replica.ledger().shutdown().is_some() {
            return self.turn_away(&head);
        }
        // A browser sends no key with it.
        if is_preflight(&head.headers) && head.endpoint.api.is_none() && !head.always_passes(&self.policy) {
            return match validation::check_request(&head.headers, &head.endpoint) {
                Ok(()) if head.may_have_body() => {
                    self.refuse_head(&head, None, Refusal::invalid("A preflight has no body."))
                }
                Ok(()) => self.start_preflight(id, head),
                Err(refusal) => self.refuse_head(&head, None, refusal),
            };
        }
        let checked =
            head.objection.take().map_or_else(|| validation::check_request(&head.headers, &head.endpoint), Err);
        if checked.is_ok() && self.lists_models(&head) {
            return self.start_listing(head);
        }
        if head.endpoint.api.is_none() || is_upload(&head, self.policy.max_body_bytes) {
            return match checked {
                Ok(()) => self.pass_unnamed(head),
                Err(refusal) => self.refuse_head(&head, None, refusal),
            };
        }
        match checked.and_then(|()| self.check_head(&mut head)) {
            Ok(()) => {}
            // Its body says which pool it was meant for.
            Err(refusal) if head.always_passes(&self.policy) => head.objection = Some(refusal),
            Err(refusal) => return self.refuse_head(&head, None, refusal),
        }
        self.keep_reading(head, Upload::new(self.now()))
    }

    /// Refuses what can be refused before a large body is uploaded.
    fn check_head(&self, head: &mut Head) -> Result<(), Refusal> {
        if !self.policy.has_model_rules() {
            head.profile = Some(head.classify(&self.policy, None)?);
        }
        validation::check_encoding(&head.headers)?;
        self.check_size(head, head.declared_length().unwrap_or(0))
    }

    fn check_size(&self, head: &Head, size: u64) -> Result<(), Refusal> {
        match if head.is_for_gate() { weirgate_control::MAX_BODY_BYTES } else { self.policy.max_body_bytes } {
            limit if size <= limit => Ok(()),
            limit => Err(Refusal::new(
                Reason::TooLarge,
                format!("The body is over {limit} bytes; send less, or use file uploads."),
            )),
        }
    }

    /// Fails if the body is too large, by itself or beside the others.
    fn note_upload(&mut self, id: RequestId, size: usize) -> Result<(), Refusal> {
        if let Some(State::Reading(_, upload)) = self.requests.get_mut(id) {
            upload.size = size;
        }
        let Some(State::Reading(head, _)) = self.requests.get(id) else { return Ok(()) };
        self.check_size(head, size as u64)?;
        if head.is_observed(&self.policy) {
            return Ok(());
        }
        self.uploads
            .check(id, size, self.policy.max_body_bytes, |id| matches!(self.requests.get(id), Some(State::Reading(..))))
    }

    /// A slow upload uses up the deadline like any other wait.
    pub(super) fn keep_reading(&mut self, head: Box<Head>, mut upload: Upload) -> Step {
        if head.is_observed(&self.policy) {
            return Step::wait(State::Reading(head, upload), None);
        }
        let timeout = head.profile.as_ref().map_or_else(|| self.policy.longest_deadline(), |profile| profile.timeout);
        let (now, deadline) = (self.now(), head.history.arrived + timeout);
        match if now < deadline { upload.check_pace(now) } else { Err(Refusal::out_of_time()) } {
            Ok(()) => {
                let due = deadline.min(upload.due);
                Step::wait(State::Reading(head, upload), due)
            }
            Err(refusal) => self.refuse_head(&head, None, refusal),
        }
    }

    /// Breaks if the request is answered or passed on, with no need of a slot.
    pub(super) fn read_call(&mut self, id: RequestId, mut head: Head, bytes: &[u8]) -> ControlFlow<Step, Box<Call>> {
        if head.is_for_gate() {
            return Break(self.post_override(&head, bytes));
        }
        let read =
            Unpacked::of(&mut head.headers, bytes, self.policy.max_body_bytes, &self.memory).and_then(|unpacked| {
                let bytes = unpacked.as_ref().map_or(bytes, |it| &it.bytes);
                head.endpoint.refine(bytes);
                Ok((head.endpoint.read_body(&head.headers, bytes, self.conversations.secret())?, unpacked))
            });
        let (objection, sent_length) = (head.objection.take(), bytes.len());
        let (body, unpacked) = match read {
            Ok(read) => read,
            Err(refusal) => return Break(self.refuse_head(&head, head.endpoint.model(), objection.unwrap_or(refusal))),
        };
        let (bytes, model) = (unpacked.as_ref().map_or(bytes, |it| &it.bytes), body.model.as_deref());
        if head.endpoint.api == Some(&generic::ANY) && model.is_none() {
            return Break(match objection {
                None => self.pass_unnamed(head.into()),
                Some(refusal) => self.refuse_head(&head, None, refusal),
            });
        }
        let routed = objection.map_or_else(|| self.route(&head, &body), Err).and_then(|(mut profile, primary)| {
            let source = Source { head: &head, primary: &primary, has_hosted_tools: body.needs.hosted_tools, bytes };
            let deferrable = match self.jobs.as_mut().filter(|_| !head.history.is_subrequest()) {
                Some(jobs) => jobs.api.prepare(context!(self), id, source, &mut profile)?,
                None => Deferrable::NotAsked,
            };
            Ok((profile, primary, deferrable, idempotency_key(&head, bytes)?))
        });
        let (profile, primary, deferrable, key) = match routed {
            Ok(routed) => routed,
            Err(refusal) => return Break(self.refuse_head(&head, Some(model.unwrap_or_default()), refusal)),
        };
        let is_no_call = match head.endpoint.purpose {
            Purpose::Count | Purpose::Manage => true,
            Purpose::Unfamiliar => self.policy.other_requests == Some(OtherRequests::Deny),
            Purpose::Call | Purpose::Stream => false,
        };
        if is_no_call {
            self.leave_services(id);
            head.profile = Some(profile.clone());
            let (policy, Head { caller, endpoint, .. }) = (&*self.policy, &head);
            let ask = RoutedRequest {
                policy,
                caller,
                profile: &profile,
                endpoint,
                body: &body,
                conversation: None,
                route: &primary,
            };
            let passed = self.route_without_slot(ask).and_then(|route| {
                self.pass_to_model(&head, &profile, &route, (&body, bytes, sent_length), unpacked.as_deref())
            });
            return Break(passed.unwrap_or_else(|it| self.refuse_head(&head, Some(&primary.name), it)));
        }
        let rewrite = HeaderRewrite::of(&self.policy, &head, self.policy.classes[profile.class].terms.is_observed);
        let may_reduce = self.replica.ledger().is_any_pool_slow();
        let savings = may_reduce.then(|| reduce::savings(&self.policy, &profile, primary.api, &body, bytes)).flatten();
        let portable =
            Portable::of(&self.policy, (&head, &profile, &primary), (&body, bytes, sent_length), &self.memory);
        let Head { headers, endpoint, caller, history, .. } = head;
        let (ready, has_queued) = (self.now().max(history.not_before), false);
        let mut call = Box::new(Call {
            endpoint,
            caller,
            profile,
            primary,
            binding: None,
            lookup_headers: None,
            conversation: None,
            body,
            unpacked: None,
            portable,
            savings,
            key,
            deferrable,
            rewrite,
            history,
            ready,
            has_queued,
        });
        if call.history.is_subrequest() {
            call.primary.key_pool = self.subrequests.key_pool(id);
        }
        if let Err(refusal) = self.recognise(&mut call, &headers) {
            return Break(self.refuse_call(id, &call, refusal));
        }
        if !call.history.is_subrequest() {
            self.cache.prepare(context!(self), id, &call, &headers, bytes);
            self.batcher.prepare(context!(self), id, &call, &headers, bytes);
        }
        call.unpacked = unpacked;
        Continue(call)
    }

    /// What the policy allows the request, and the deployment that it asks for.
    fn route(&self, head: &Head, body: &Body) -> Result<(Profile, Route), Refusal> {
        let model = body.model.as_deref().unwrap_or_default();
        let profile = match &head.profile {
            Some(profile) if classify::is_plain_text(model) => profile.clone(),
            _ => head.classify(&self.policy, Some(model))?,
        };
        let primary = route::primary(&self.policy, &profile, model, head.endpoint.api())?;
        self.check_origin(head, primary.pool)?;
        if body.names_other_models && (profile.models.is_some() || self.policy.restricts_models(profile.class)) {
            return Err(Refusal::denied(
                "The policy chooses the model and its cap; send it without `fallbacks` or `models`.",
            ));
        }
        Ok((profile, primary))
    }

    /// `model` is the one that it names, if that is known.
    pub(super) fn refuse_head(&mut self, head: &Head, model: Option<&str>, refusal: Refusal) -> Step {
        if head.always_passes(&self.policy) && !head.is_for_gate() {
            return self.pass_refused(head, model, &refusal);
        }
        let record = self.conclude_head(head, Decision::refused(refusal.reason), None);
        Step::finish(Action::Reply(Reply::refusing_head(head.endpoint.vendor, refusal, &mut self.random)), record)
    }
}
