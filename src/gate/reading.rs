//! From a request's first byte until the gate knows what it is.

use super::action::{Action, HeaderEdit, Reply};
use super::outbound::Departure;
use super::waiting::Call;
use super::{Gate, Stage, Step, own_routes};
use crate::admission::fact::Label;
use crate::books::{Books, RequestId};
use crate::classify::{self, Caller, Profile};
use crate::clock::{self, Micros};
use crate::headers::Headers;
use crate::host::Host;
use crate::metrics::{self, NONE, Name, Subject};
use crate::protocol::endpoint::Endpoint;
use crate::protocol::request::Body;
use crate::protocol::{Api, Vendor};
use crate::refusal::{Reason, Refusal};
use crate::route;

/// A request whose body has not been read.
pub(super) struct Head {
    pub headers: Headers,
    pub endpoint: Endpoint,
    pub caller: Caller,
    pub arrived: Micros,
    pub arrived_unix_ms: u64,
    /// `None` while a rule may still match on the model.
    pub profile: Option<Profile>,
}

impl<H: Host> Gate<H> {
    pub(super) fn read_head(&mut self, headers: Headers, property: impl Fn(&[&str]) -> Option<Vec<u8>>) -> Step {
        let endpoint = Endpoint::of(&headers);
        let caller = match classify::identify(&self.policy, &headers, &endpoint, property) {
            Ok(caller) => caller,
            Err(refusal) => {
                let nobody = Subject { class: NONE, tenant: NONE, model: NONE };
                self.metrics.count_request(&self.books.host, nobody, "refused", Some(refusal.reason.name()));
                return self.refuse(endpoint.vendor, refusal, HeaderEdit::default());
            }
        };
        let (arrived, arrived_unix_ms) = (self.books.now(), self.books.unix_ms());
        let mut head = Box::new(Head { headers, endpoint, caller, arrived, arrived_unix_ms, profile: None });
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

    pub(super) fn classify(&self, head: &Head, model: Option<&str>) -> Result<Profile, Refusal> {
        if !model.is_none_or(classify::is_plain_text) {
            return Err(Refusal::invalid("The model's name must be short, and on one line."));
        }
        classify::classify(&self.policy, &head.caller, &head.headers, &head.endpoint, model, head.arrived_unix_ms)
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
        let deadline = head.arrived + head.profile.as_ref().map_or_else(longest, |profile| profile.timeout);
        if self.books.now() < deadline {
            return Step::stay(Stage::Reading(head), deadline);
        }
        self.refuse_head(&head, Refusal::out_of_time())
    }

    pub(super) fn read_body(&mut self, id: RequestId, mut head: Head, bytes: &[u8]) -> Step {
        let read = Body::read(head.endpoint.api.unwrap_or(Api::Chat), bytes).and_then(|body| {
            let model = head.endpoint.model().or(body.model.as_deref()).unwrap_or_default();
            let profile = match &head.profile {
                Some(profile) if classify::is_plain_text(model) => profile.clone(),
                _ => self.classify(&head, Some(model))?,
            };
            Ok((route::primary(&self.policy, &profile, model)?, profile, body))
        });
        let (primary, profile, body) = match read {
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
        let Head { endpoint, caller, arrived, .. } = head;
        self.admit(
            id,
            Box::new(Call { endpoint, caller, profile, primary, body, departure, arrived, ready: self.books.now() }),
        )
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
