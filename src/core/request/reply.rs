//! Changes to a message's headers, and the replies that the gate writes itself.

use std::borrow::Cow;

use super::decision::Actions;
use crate::protocol::Vendor;
use crate::protocol::request::{Body, BodyEdit};
use crate::{Duration, HeaderList, Headers, Reason, Refusal};

/// So that callers which were refused together do not all come back together.
const JITTER: f64 = 0.1;
const SOONEST_RETRY: Duration = Duration::from_millis(100);
const SHOULD_RETRY: &str = "x-should-retry";

#[derive(Debug, Default)]
pub struct HeaderEdit {
    /// Applied before `set`.
    pub remove: Vec<Cow<'static, str>>,
    pub set: HeaderList,
}

impl HeaderEdit {
    pub fn set(&mut self, name: &'static str, value: impl ToString) {
        self.set.push((name.into(), value.to_string()));
    }

    /// For a header that may have been set already.
    pub fn replace(&mut self, name: &'static str, value: impl ToString) {
        self.set.retain(|(other, _)| other != name);
        self.set(name, value);
    }

    /// The headers that it leaves. Of a name that is set twice, the last value counts.
    pub fn apply<'a>(&'a self, headers: &'a Headers) -> Vec<(&'a [u8], &'a [u8])> {
        let is_set_from = |from: usize, name: &[u8]| {
            self.set.iter().skip(from).any(|(other, _)| other.as_bytes().eq_ignore_ascii_case(name))
        };
        let is_removed = |name: &[u8]| self.remove.iter().any(|other| other.as_bytes().eq_ignore_ascii_case(name));
        let mut left = Vec::with_capacity(headers.len() + self.set.len());
        left.extend(headers.iter().filter(|(name, _)| !is_removed(name) && !is_set_from(0, name)));
        let set = self.set.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        left.extend(set.enumerate().filter(|(at, (name, _))| !is_set_from(at + 1, name)).map(|(_, pair)| pair));
        left
    }

    /// Set if a reply is to have another status than the provider gave it.
    pub fn status(&self) -> Option<u16> {
        self.set.iter().find(|(name, _)| name == ":status")?.1.parse().ok()
    }

    /// Envoy has removed any `transfer-encoding`, but does not correct the length.
    pub fn fit_length(&mut self, body: &Body, edit: &BodyEdit) {
        if !edit.is_empty() {
            self.set("content-length", edit.new_length(body.length));
        }
    }

    /// For a whole new body, in place of the one of `length` bytes that Envoy holds.
    pub fn replace_body(&mut self, length: usize, body: Vec<u8>) -> BodyEdit {
        self.remove.push("content-encoding".into());
        self.replace("content-length", body.len());
        BodyEdit::replacing(length, body)
    }

    /// Overrules what SDKs would conclude from the status.
    pub fn set_should_retry(&mut self, should_retry: bool) {
        self.replace(SHOULD_RETRY, should_retry);
    }

    pub fn set_retry_after(&mut self, retry_in: Duration) {
        self.set("retry-after", retry_in.ceil_secs());
        self.set("retry-after-ms", retry_in.ceil_millis());
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderList,
    pub body: Vec<u8>,
    /// Set if it is the gate's refusal, as the caller is told it.
    pub refusal: Option<Refusal>,
}

/// Whether the policy lets a refused request be sent again, if its reason is worth that.
#[derive(Clone, Copy, PartialEq)]
pub enum CallerRetry {
    Allowed,
    Forbidden,
}

impl CallerRetry {
    /// Once the gate has retried, the caller must not.
    pub fn after(attempts: u32) -> CallerRetry {
        if attempts == 0 { CallerRetry::Allowed } else { CallerRetry::Forbidden }
    }
}

impl Reply {
    pub fn reason(&self) -> Option<Reason> {
        self.refusal.as_ref().map(|refusal| refusal.reason)
    }

    /// For a request that never became a call.
    pub fn refusing_head(vendor: &Vendor, refusal: Refusal, random: &mut fastrand::Rng) -> Reply {
        Reply::refusing(vendor, refusal, HeaderEdit::default(), CallerRetry::Allowed, random)
    }

    pub fn json(status: u16, body: &impl serde::Serialize) -> Reply {
        let headers =
            vec![("content-type".into(), "application/json".into()), ("cache-control".into(), "no-store".into())];
        Reply { status, headers, body: serde_json::to_vec(body).unwrap_or_default(), refusal: None }
    }

    /// `headers` holds whatever else the caller should be told.
    pub fn refusing(
        vendor: &Vendor,
        refusal: Refusal,
        mut headers: HeaderEdit,
        retry: CallerRetry,
        random: &mut fastrand::Rng,
    ) -> Reply {
        let refusal = Refusal { retry_in: jittered(refusal.retry_in, random), ..refusal }.advising(match retry {
            CallerRetry::Allowed => "Retry after the time given.",
            CallerRetry::Forbidden => "The policy allows no further attempt for this request.",
        });
        headers.set("content-type", "application/json");
        headers.replace("x-weirgate-action", Actions::REFUSED);
        headers.replace("x-weirgate-reason", refusal.reason.name());
        if refusal.reason.is_worth_retrying() {
            headers.set_retry_after(refusal.retry_in);
        }
        if retry == CallerRetry::Forbidden || !refusal.reason.is_worth_retrying() {
            headers.set_should_retry(false);
        }
        let (status, body) = (refusal.reason.status(), vendor.error_body(&(&refusal).into()));
        Reply { status, headers: headers.set, body, refusal: Some(refusal) }
    }
}

pub fn jittered(retry_in: Duration, random: &mut fastrand::Rng) -> Duration {
    retry_in.max(SOONEST_RETRY).mul_f64(1.0 + JITTER * random.f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_replaces_every_value_of_a_name_and_keeps_the_others_in_order() {
        let headers = Headers::from_iter([("a", "1"), ("key", "2"), ("b", "3"), ("key", "4"), ("a", "5"), ("b", "6")]);
        let mut edit = HeaderEdit { remove: vec!["b".into(), "c".into()], set: Vec::new() };
        [("c", "7"), ("Key", "8"), ("c", "9")].into_iter().for_each(|(name, value)| edit.set(name, value));
        let left = [("a", "1"), ("a", "5"), ("Key", "8"), ("c", "9")];
        assert_eq!(edit.apply(&headers), left.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
    }
}
