//! From a request's first byte until the gate knows what it is.

use std::ops::ControlFlow::{self, Break, Continue};

use super::action::{Action, HeaderEdit, Reply};
use super::batch::Part;
use super::browsers::is_preflight;
use super::caching::Lookup;
use super::call::Call;
use super::deferral::{Deferral, Source};
use super::front::{self, Sequel, Stamp};
use super::outbound::Departure;
use super::retrying::Tries;
use super::storing::Purpose;
use super::unpacking::Unpacked;
use super::uploading::Upload;
use super::{Gate, Stage, Step, operating, own_routes};
use crate::admission::idempotency::Key;
use crate::books::RequestId;
use crate::classify::{self, Caller, Profile};
use crate::clock::{self, Micros};
use crate::decision::Decision;
use crate::headers::Headers;
use crate::host::Host;
use crate::policy::{Mode, OtherRequests};
use crate::protocol::endpoint::Endpoint;
use crate::protocol::request::Body;
use crate::protocol::tier::Service;
use crate::protocol::{Api, Vendor, doubts};
use crate::reduce;
use crate::refusal::{Reason, Refusal};
use crate::route;

/// A request whose body has not been read.
pub(super) struct Head {
    pub headers: Headers,
    pub endpoint: Endpoint,
    pub caller: Caller,
    pub tries: Tries,
    pub upload: Upload,
    /// `None` while a rule may still match on the model.
    pub profile: Option<Profile>,
    /// Why it would be refused, while that is put off.
    pub objection: Option<Refusal>,
}

impl Head {
    fn is_for_gate(&self) -> bool {
        self.endpoint.path.starts_with(own_routes::PREFIX)
    }

    fn declared_length(&self) -> Option<u64> {
        self.headers.text("content-length")?.parse().ok()
    }

    pub fn may_have_body(&self) -> bool {
        let only_asks = matches!(self.headers.get(":method"), Some(b"GET" | b"HEAD" | b"OPTIONS" | b"DELETE"));
        self.declared_length().map_or(!only_asks, |length| length > 0)
    }

    /// Whether it is too large to be read, and has nothing of a call about it.
    fn is_upload(&self, limit: u64) -> bool {
        let is_readable = |kind: &str| kind.contains("json") || kind.starts_with("multipart/");
        self.endpoint.api == Some(Api::Other)
            && self.endpoint.model().is_none()
            && self.declared_length().is_some_and(|length| length > limit)
            && (self.endpoint.manages || !self.headers.text("content-type").is_none_or(is_readable))
    }
}

fn idempotency_key(head: &Head, body: &[u8]) -> Result<Option<Box<Key>>, Refusal> {
    // The standard puts the key in quotes, and most clients leave them out.
    let name = classify::control(&head.headers, "idempotency-key")?.map(|name| name.trim_matches('"'));
    Ok(name.map(|name| Box::new(Key::new(&head.caller.tenant, name, &head.endpoint.path, body, head.tries.nonce))))
}

impl<H: Host> Gate<H> {
    pub(super) fn read_head(
        &mut self,
        id: RequestId,
        headers: Headers,
        property: impl Fn(&[&str]) -> Option<Vec<u8>>,
    ) -> Step {
        let endpoint = Endpoint::of(&headers);
        let tries = match self.tries(&headers, endpoint.vendor) {
            Ok(tries) => tries,
            Err(reply) => return Step::finish(Action::Reply(reply), None),
        };
        let verified =
            |path: &[&str]| self.front.as_ref().and_then(|_| front::caller(&headers)).or_else(|| property(path));
        let (caller, objection) = match classify::identify(&self.policy, &headers, &endpoint, verified) {
            Ok(caller) => (caller, None),
            Err(refusal) => (Caller::nobody(), Some(refusal)),
        };
        let upload = Upload::new(self.books.now());
        let mut head = Box::new(Head { headers, endpoint, caller, tries, upload, profile: None, objection });
        if head.is_for_gate() {
            return self.answer(head);
        }
        // A browser sends no key with it.
        if is_preflight(&head.headers) && head.endpoint.api.is_none() && !self.waves_through(&head) {
            return match doubts::check_request(&head.headers, &head.endpoint) {
                Ok(()) if head.may_have_body() => {
                    self.refuse_head(&head, None, Refusal::invalid("A preflight has no body."))
                }
                Ok(()) => self.start_preflight(id, head),
                Err(refusal) => self.refuse_head(&head, None, refusal),
            };
        }
        let checked = head.objection.take().map_or_else(|| doubts::check_request(&head.headers, &head.endpoint), Err);
        if checked.is_ok() && self.lists_models(&head) {
            return self.start_listing(head);
        }
        if head.endpoint.api.is_none() || head.is_upload(self.policy.max_body_bytes) {
            return checked
                .and_then(|()| self.pass_other(&head))
                .unwrap_or_else(|it| self.refuse_head(&head, None, it));
        }
        match checked.and_then(|()| self.check_head(&mut head)) {
            Ok(()) => {}
            // Its body says which pool it was meant for.
            Err(refusal) if self.waves_through(&head) => head.objection = Some(refusal),
            Err(refusal) => return self.refuse_head(&head, None, refusal),
        }
        self.revisit_reading(head)
    }

    /// A later attempt runs only if the gate asked for it. It has been counted already if not.
    fn tries(&mut self, headers: &Headers, vendor: Vendor) -> Result<Tries, Reply> {
        let stamp = self.front.as_ref().and_then(|_| Stamp::of(headers));
        let Some((front, later)) = self.front.as_ref().zip(stamp.filter(|stamp| !stamp.is_first())) else {
            return Ok(Tries::first(headers, stamp, self.books.now(), self.books.unix_ms(), self.random.u64(..)));
        };
        match front.take(later) {
            Some(Sequel::Retry(tries)) => Ok(Tries { stamp, ..tries }),
            Some(Sequel::Refuse(reply)) => Err(reply),
            None => Err(Reply::refusing(vendor, Refusal::broken(), HeaderEdit::default(), &mut self.random)),
        }
    }

    pub(super) fn classify(&self, head: &Head, model: Option<&str>) -> Result<Profile, Refusal> {
        if !model.is_none_or(classify::is_plain_text) {
            return Err(Refusal::invalid("The model's name must be short, and on one line."));
        }
        classify::classify(&self.policy, &head.caller, &head.headers, &head.endpoint, model, head.tries.arrived_unix_ms)
    }

    /// Refuses what can be refused before a large body is uploaded.
    fn check_head(&self, head: &mut Head) -> Result<(), Refusal> {
        if !self.policy.has_model_rules() {
            head.profile = Some(self.classify(head, None)?);
        }
        doubts::check_encoding(&head.headers)?;
        self.check_size(head, head.declared_length().unwrap_or(0))
    }

    pub(super) fn check_size(&self, head: &Head, size: u64) -> Result<(), Refusal> {
        match if head.is_for_gate() { operating::MAX_BODY_BYTES } else { self.policy.max_body_bytes } {
            limit if size <= limit => Ok(()),
            limit => Err(Refusal::new(
                Reason::TooLarge,
                format!("The body is over {limit} bytes; send less, or use file uploads."),
            )),
        }
    }

    /// A slow upload uses up the deadline like any other wait.
    pub(super) fn revisit_reading(&mut self, mut head: Box<Head>) -> Step {
        if self.is_only_observed(&head) {
            return Step::stay(Stage::Reading(head), Micros::MAX);
        }
        let longest = || clock::micros(self.policy.longest_deadline());
        let deadline = head.tries.arrived + head.profile.as_ref().map_or_else(longest, |profile| profile.timeout);
        let now = self.books.now();
        match if now < deadline { head.upload.check_pace(now) } else { Err(Refusal::out_of_time()) } {
            Ok(()) => {
                let due = deadline.min(head.upload.due);
                Step::stay(Stage::Reading(head), due)
            }
            Err(refusal) => self.refuse_head(&head, None, refusal),
        }
    }

    pub(super) fn is_only_observed(&self, head: &Head) -> bool {
        let is_observed = |profile: &Profile| self.policy.classes[profile.class].terms.is_observed;
        head.profile.as_ref().map_or(self.policy.mode == Mode::Observe, is_observed)
    }

    pub(super) fn read_body(&mut self, id: RequestId, head: Head, bytes: &[u8]) -> Step {
        let read = self.read_call(head, bytes);
        if let Continue(call) = &read {
            self.browsers.note_pool(id, call.primary.pool(&self.policy).id);
        }
        match read {
            Continue(call) if Self::may_have_job(&call) => self.await_store(Purpose::LookUp(call)),
            Continue(call) => self.place(id, call),
            Break(step) => step,
        }
    }

    /// For a call that is not already a job.
    pub(super) fn place(&mut self, id: RequestId, call: Box<Call>) -> Step {
        match call.class(&self.policy).terms.is_observed {
            _ if call.lookup.is_some() => self.consult_cache(id, call),
            true => self.observe(id, call),
            false => self.batch_or_admit(id, call),
        }
    }

    /// Breaks if the request is answered or passed on, with no need of a slot.
    pub(super) fn read_call(&mut self, mut head: Head, bytes: &[u8]) -> ControlFlow<Step, Box<Call>> {
        if head.is_for_gate() {
            return Break(self.answer_post(&head, bytes));
        }
        let (api, limit) = (head.endpoint.api.unwrap_or(Api::Chat), self.policy.max_body_bytes);
        let read = Unpacked::of(&mut head.headers, bytes, limit, &self.memory).and_then(|unpacked| {
            let bytes = unpacked.as_ref().map_or(bytes, |unpacked| &unpacked.bytes);
            Ok((
                if api == Api::Other { Body::read_any(&head.headers, bytes) } else { Body::read(api, bytes) }?,
                unpacked,
            ))
        });
        let (mut body, unpacked) = match read {
            Ok(read) => read,
            Err(refusal) => {
                let refusal = head.objection.clone().unwrap_or(refusal);
                return Break(self.refuse_head(&head, head.endpoint.model(), refusal));
            }
        };
        let bytes = unpacked.as_ref().map_or(bytes, |unpacked| &unpacked.bytes);
        if api == Api::Other && head.endpoint.model().is_none() && body.model.is_none() {
            let passed = head.objection.take().map_or_else(|| self.pass_other(&head), Err);
            return Break(passed.unwrap_or_else(|it| self.refuse_head(&head, None, it)));
        }
        body.service = body.service.or(Service::in_headers(&head.headers));
        if head.endpoint.model().is_none() {
            body.require_model();
        }
        let model = head.endpoint.model().or(body.model.as_deref()).unwrap_or_default();
        let is_resource = api == Api::Other && head.endpoint.vendor == Vendor::Google;
        // Google's other APIs name a model as a resource, such as `publishers/google/models/NAME`.
        let start = model.rfind("models/").filter(|_| is_resource).map_or(0, |at| at + "models/".len());
        let (resource, model) = model.split_at(start);
        let resource = resource.to_owned();
        let placed = head.objection.take().map_or(Ok(()), Err).and_then(|()| {
            let mut profile = match &head.profile {
                Some(profile) if classify::is_plain_text(model) => profile.clone(),
                _ => self.classify(&head, Some(model))?,
            };
            let primary = route::primary(&self.policy, &profile, model)?;
            self.check_origin(&head, primary.model(&self.policy).pool)?;
            if body.names_other_models && self.policy.restricts_models(profile.class) {
                let message = "The policy chooses the model and its cap; send it without `fallbacks` or `models`.";
                return Err(Refusal::denied(message));
            }
            let (has_hosted_tools, memory) = (body.needs.hosted_tools, &self.memory);
            let source = Source { head: &head, primary: &primary, has_hosted_tools, bytes, memory };
            let deferral = Deferral::of(&self.policy, source, &mut profile)?;
            Ok((primary, profile, idempotency_key(&head, bytes)?, deferral))
        });
        let (primary, profile, key, deferral) = match placed {
            Ok(placed) => placed,
            Err(refusal) => return Break(self.refuse_head(&head, Some(model), refusal)),
        };
        body.model_prefix = resource;
        let is_doubted = head.endpoint.is_unfamiliar && self.policy.other_requests == Some(OtherRequests::Deny);
        if head.endpoint.only_counts || head.endpoint.manages || is_doubted {
            head.profile = Some(profile.clone());
            let passed = self.pass_to_model(&head, (&profile, &primary), (&body, unpacked.as_deref()));
            return Break(passed.unwrap_or_else(|it| self.refuse_head(&head, Some(&primary.name), it)));
        }
        let is_observed = self.policy.classes[profile.class].terms.is_observed;
        let departure = Departure::of(&self.policy, &head, is_observed);
        let may_reduce = self.books.ledger().is_any_pool_slow();
        let savings = may_reduce.then(|| reduce::savings(&self.policy, &profile, &body, bytes)).flatten();
        let lookup = Lookup::of(&self.policy, &head, (&profile, &primary, &body), bytes);
        let Head { headers, endpoint, caller, tries, .. } = head;
        let ready = self.books.now().max(tries.not_before);
        let mut call = Call {
            endpoint,
            caller,
            profile,
            primary,
            body,
            unpacked: None,
            savings,
            key,
            lookup,
            part: None,
            deferral,
            departure,
            tries,
            ready,
            has_queued: false,
        };
        let part = Part::of(&self.policy, &call, &headers, bytes).and_then(Result::ok);
        call.part = part.and_then(|part| part.within(&self.memory)).map(Box::new);
        call.unpacked = unpacked;
        Continue(call.into())
    }

    pub(super) fn refuse_oversized(&mut self, head: &Head, refusal: Refusal) -> Step {
        let refusal = match self.operator(head).ok().filter(|_| head.is_for_gate()) {
            Some(operator) => self.audit_refusal(Some(&operator.name), serde_json::Value::Null, refusal),
            None => refusal,
        };
        self.refuse_head(head, None, refusal)
    }

    /// `model` is the one that it names, if that is known.
    pub(super) fn refuse_head(&mut self, head: &Head, model: Option<&str>, refusal: Refusal) -> Step {
        if self.waves_through(head) && !head.is_for_gate() {
            return self.wave_through(head, model, &refusal);
        }
        let record = self.conclude_head(head, Decision::refused(refusal.reason), None);
        let reply = Reply::refusing(head.endpoint.vendor, refusal, HeaderEdit::default(), &mut self.random);
        Step::finish(Action::Reply(reply), Some(record))
    }
}
