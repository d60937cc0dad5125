//! From a request's first byte until the gate knows what it is.

use super::action::{Action, HeaderEdit, Reply};
use super::call::Call;
use super::front::{self, Sequel, Stamp};
use super::outbound::Departure;
use super::retrying::Tries;
use super::{Gate, Stage, Step, own_routes};
use crate::admission::fact::Label;
use crate::admission::idempotency::Key;
use crate::books::{Books, RequestId};
use crate::classify::{self, Caller, Profile};
use crate::clock;
use crate::headers::Headers;
use crate::host::Host;
use crate::metrics::{self, NONE, Name, Subject};
use crate::protocol::endpoint::Endpoint;
use crate::protocol::request::Body;
use crate::protocol::{Api, Vendor};
use crate::reduce;
use crate::refusal::{Reason, Refusal};
use crate::route;

/// A request whose body has not been read.
pub(super) struct Head {
    pub headers: Headers,
    pub endpoint: Endpoint,
    pub caller: Caller,
    pub tries: Tries,
    /// `None` while a rule may still match on the model.
    pub profile: Option<Profile>,
}

fn idempotency_key(head: &Head, body: &[u8]) -> Result<Option<Box<Key>>, Refusal> {
    // The standard puts the key in quotes, and most clients leave them out.
    let name = classify::control(&head.headers, "idempotency-key")?.map(|name| name.trim_matches('"'));
    Ok(name.map(|name| Box::new(Key::new(&head.caller.tenant, name, &head.endpoint.path, body, head.tries.nonce))))
}

impl<H: Host> Gate<H> {
    pub(super) fn read_head(&mut self, headers: Headers, property: impl Fn(&[&str]) -> Option<Vec<u8>>) -> Step {
        let endpoint = Endpoint::of(&headers);
        let tries = match self.tries(&headers, endpoint.vendor) {
            Ok(tries) => tries,
            Err(reply) => return Step::finish(Action::Reply(reply)),
        };
        let verified =
            |path: &[&str]| self.front.as_ref().and_then(|_| front::caller(&headers)).or_else(|| property(path));
        let caller = match classify::identify(&self.policy, &headers, &endpoint, verified) {
            Ok(caller) => caller,
            Err(refusal) => {
                let nobody = Subject { class: NONE, tenant: NONE, model: NONE };
                self.metrics.count_request(&self.books.host, nobody, "refused", Some(refusal.reason.name()));
                return self.refuse(endpoint.vendor, refusal, HeaderEdit::default());
            }
        };

        let mut head = Box::new(Head { headers, endpoint, caller, tries, profile: None });
        let early = if head.endpoint.path.starts_with(own_routes::PREFIX) {
            self.answer(&head).map(Some)
        } else if head.endpoint.api.is_none() {
            self.pass_other(&head).map(Some)
        } else {
            self.check_head(&mut head).map(|()| None)
        };
        match early {
            Ok(Some(action)) => Step::finish(action),
            Ok(None) => self.revisit_reading(head),
            Err(refusal) => self.refuse_head(&head, refusal),
        }
    }

    /// A later attempt runs only if the gate asked for it. It has been counted already if not.
    fn tries(&mut self, headers: &Headers, vendor: Vendor) -> Result<Tries, Reply> {
        let stamp = self.front.as_ref().and_then(|_| Stamp::of(headers));
        let Some((front, later)) = self.front.as_mut().zip(stamp.filter(|stamp| !stamp.is_first())) else {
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
        if head.headers.all("content-encoding").any(|coding| !coding.eq_ignore_ascii_case(b"identity")) {
            return Err(Refusal::invalid("The body is compressed; send it without `Content-Encoding`."));
        }
        self.check_size(head.headers.text("content-length").and_then(|length| length.parse().ok()).unwrap_or(0))
    }

    pub(super) fn check_size(&self, size: u64) -> Result<(), Refusal> {
        match self.policy.max_body_bytes {
            limit if size <= limit => Ok(()),
            limit => Err(Refusal::new(
                Reason::TooLarge,
                format!("The body is over {limit} bytes; send less, or use file uploads."),
            )),
        }
    }

    /// A slow upload uses up the deadline like any other wait.
    pub(super) fn revisit_reading(&mut self, head: Box<Head>) -> Step {
        let longest = || clock::micros(self.policy.longest_deadline());
        let deadline = head.tries.arrived + head.profile.as_ref().map_or_else(longest, |profile| profile.timeout);
        if self.books.now() < deadline {
            return Step::stay(Stage::Reading(head), deadline);
        }
        self.refuse_head(&head, Refusal::out_of_time())
    }

    pub(super) fn read_body(&mut self, id: RequestId, mut head: Head, bytes: &[u8]) -> Step {
        let read = Body::read(head.endpoint.api.unwrap_or(Api::Chat), bytes).and_then(|mut body| {
            if head.endpoint.model().is_none() {
                body.require_model();
            }
            let model = head.endpoint.model().or(body.model.as_deref()).unwrap_or_default();
            let profile = match &head.profile {
                Some(profile) if classify::is_plain_text(model) => profile.clone(),
                _ => self.classify(&head, Some(model))?,
            };
            Ok((route::primary(&self.policy, &profile, model)?, profile, idempotency_key(&head, bytes)?, body))
        });
        let (primary, profile, key, body) = match read {
            Ok(read) => read,
            Err(refusal) => return self.refuse_head(&head, refusal),
        };
        if head.endpoint.only_counts {
            head.profile = Some(profile);
            return self
                .pass_count(&head, &primary, &body)
                .map_or_else(|refusal| self.refuse_head(&head, refusal), Step::finish);
        }
        let departure = Departure::of(&self.policy, &head.headers);
        let may_reduce = self.books.ledger().is_any_pool_slow();
        let savings = may_reduce.then(|| reduce::savings(&self.policy, &profile, &body, bytes)).flatten();
        let Head { endpoint, caller, tries, .. } = head;
        let ready = self.books.now().max(tries.not_before);
        let call =
            Call { endpoint, caller, profile, primary, body, savings, key, departure, tries, ready, has_queued: false };
        match self.charge_callers_retry(&call) {
            Ok(()) => self.admit(id, Box::new(call)),
            Err(refusal) => self.refuse_call(&call, refusal),
        }
    }

    pub(super) fn tenant_label<'a>(books: &mut Books<H>, caller: &'a Caller) -> Name<'a> {
        let name = Name(caller.id, &caller.tenant);
        if caller.is_known { name } else { metrics::label(books, Label::Tenant, name) }
    }

    pub(super) fn count_head(&mut self, head: &Head, action: &'static str, reason: Option<Reason>) {
        let class = head.profile.as_ref().map(|profile| &self.policy.classes[profile.class]);
        let class = class.map_or(NONE, |class| Name(class.id, &class.name));
        let subject = Subject { class, tenant: Self::tenant_label(&mut self.books, &head.caller), model: NONE };
        self.metrics.count_request(&self.books.host, subject, action, reason.map(Reason::name));
    }

    pub(super) fn refuse_head(&mut self, head: &Head, refusal: Refusal) -> Step {
        self.count_head(head, "refused", Some(refusal.reason));
        self.refuse(head.endpoint.vendor, refusal, HeaderEdit::default())
    }

    pub(super) fn refuse(&mut self, vendor: Vendor, refusal: Refusal, headers: HeaderEdit) -> Step {
        Step::finish(Action::Reply(Reply::refusing(vendor, refusal, headers, &mut self.random)))
    }
}
