//! What the core asks the shell to do.

use crate::clock::{MILLISECOND, Micros, SECOND};
use crate::headers::HeaderList;
use crate::protocol::request::BodyEdit;
use crate::protocol::{Vendor, errors};
use crate::refusal::Refusal;

/// So that callers which were refused together do not all come back together.
const JITTER: f64 = 0.1;
const SOONEST_RETRY: Micros = 100 * MILLISECOND;
const SHOULD_RETRY: &str = "x-should-retry";

#[derive(Debug)]
pub enum Action {
    /// Send the request to its pool.
    Forward { headers: HeaderEdit, body: BodyEdit },
    /// Answer in the pool's place.
    Reply(Reply),
    /// Let go of the reply's headers, with these changes, and of the part of its body that is held with them.
    Release(HeaderEdit),
    /// Add these bytes to the part of the reply that is held, and let it go.
    Flush(String),
    /// Break off a reply that has begun.
    Reset,
}

#[derive(Debug, Default)]
pub struct HeaderEdit {
    /// Applied before `set`.
    pub remove: Vec<std::borrow::Cow<'static, str>>,
    pub set: HeaderList,
}

impl HeaderEdit {
    pub(super) fn set(&mut self, name: &'static str, value: impl ToString) {
        self.set.push((name.into(), value.to_string()));
    }

    /// For a header that may have been set already.
    pub(super) fn replace(&mut self, name: &'static str, value: impl ToString) {
        self.set.retain(|(other, _)| other != name);
        self.set(name, value);
    }

    pub(super) fn forbid_retry(&mut self) {
        self.replace(SHOULD_RETRY, false);
    }

    /// For a status that SDKs would take as final.
    pub(super) fn invite_retry(&mut self) {
        self.replace(SHOULD_RETRY, true);
    }

    pub(super) fn set_retry_after(&mut self, retry_in: Micros) {
        self.set("retry-after", retry_in.div_ceil(SECOND));
        self.set("retry-after-ms", retry_in.div_ceil(MILLISECOND));
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderList,
    pub body: String,
}

impl Reply {
    pub(super) fn json(status: u16, body: &serde_json::Value) -> Reply {
        let headers =
            vec![("content-type".into(), "application/json".into()), ("cache-control".into(), "no-store".into())];
        Reply { status, headers, body: body.to_string() }
    }
    /// `headers` holds whatever else the caller should be told.
    pub(super) fn refusing(
        vendor: Vendor,
        refusal: Refusal,
        mut headers: HeaderEdit,
        random: &mut fastrand::Rng,
    ) -> Reply {
        let refusal = Refusal { retry_in: jittered(refusal.retry_in, random), ..refusal };
        let refusal =
            refusal.advising(match headers.set.iter().any(|(name, value)| name == SHOULD_RETRY && value == "false") {
                true => "The policy allows no further attempt for this request.",
                false => "Retry after the time given.",
            });
        headers.set("content-type", "application/json");
        headers.replace("x-weirgate-action", "refused");
        headers.set("x-weirgate-reason", refusal.reason.name());
        if refusal.reason.is_worth_retrying() {
            headers.set_retry_after(refusal.retry_in);
        } else {
            headers.forbid_retry();
        }
        Reply { status: refusal.reason.status(), headers: headers.set, body: errors::body(vendor, &refusal) }
    }
}

pub(super) fn jittered(retry_in: Micros, random: &mut fastrand::Rng) -> Micros {
    (retry_in.max(SOONEST_RETRY) as f64 * (1.0 + JITTER * random.f64())) as Micros
}

/// What to do with a pool's response headers.
#[derive(Debug)]
pub enum ReplyStart {
    Pass(HeaderEdit),
    Replace(Reply),
    /// Keep them, and the body, until a `ReplyPiece` or `Action::Release` lets them go, or an `Action::Reply` takes their place.
    Hold,
}

/// What to do with a piece of a reply's body.
#[derive(Debug, Default)]
pub struct ReplyPiece {
    pub replacement: Option<Vec<u8>>,
    /// Keep it: with the headers if those are held, or else until `Action::Flush`, which comes at the next poll.
    pub is_held: bool,
    /// The headers that were held go now, with these changes.
    pub start: Option<HeaderEdit>,
}
