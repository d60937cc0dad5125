//! What a provider's error says went wrong, from its status and its body. `blame` decides whose failure that is.

use serde_json::Value;

use super::limits;
use crate::Duration;
use crate::protocol::cap_field::CapField;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The request was wrong.
    Request,
    /// The request alone is beyond a rate or a balance, so the same one can never pass, and a smaller one would.
    TooLarge,
    RateLimit,
    /// Waiting a moment will not help.
    QuotaSpent,
    /// A 402 that does not say whether the account is empty or the request too dear.
    Payment,
    BadKey,
    Forbidden,
    NoSuchModel,
    NotFound,
    Overload,
    Provider,
}

/// What a rejection says of the request's output cap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CapComplaint {
    /// For each `CapField`: it is named as one that the server does not know.
    unknown: [bool; 2],
    pub is_too_high: bool,
}

#[derive(Debug, Default)]
pub struct Error {
    pub fault: Option<Fault>,
    /// How long it asks callers to stay away.
    pub delay: Option<Duration>,
    pub of_cap: CapComplaint,
}

/// Where a provider has no code for a fault, its message holds one of these.
const PHRASES: [(&str, Fault); 10] = [
    ("request too large", Fault::TooLarge),
    ("request would exceed the maximum", Fault::TooLarge),
    ("fewer max_tokens", Fault::TooLarge),
    ("lower max_tokens", Fault::TooLarge),
    ("can only afford", Fault::TooLarge),
    ("prompt tokens limit exceeded", Fault::TooLarge),
    ("credit balance is too low", Fault::QuotaSpent),
    ("reached your specified api usage limits", Fault::QuotaSpent),
    ("incorrect api key provided", Fault::BadKey),
    ("requires moderation", Fault::Request),
];
const CAP_NAMES: [&str; 5] =
    ["max_tokens", "max_completion_tokens", "max_output_tokens", "maxoutputtokens", "context length"];
const UNKNOWN_FIELD: [&str; 6] =
    ["unsupported", "not supported", "not permitted", "extra_forbidden", "unknown", "unrecognized"];

impl Fault {
    pub fn of_status(status: u16) -> Option<Fault> {
        match status {
            ..=399 => None,
            401 => Some(Fault::BadKey),
            402 => Some(Fault::Payment),
            403 => Some(Fault::Forbidden),
            404 => Some(Fault::NotFound),
            429 => Some(Fault::RateLimit),
            529 => Some(Fault::Overload),
            // A server says 501 of an API that it lacks, which any caller can ask for.
            408 | 500 | 502.. => Some(Fault::Provider),
            _ => Some(Fault::Request),
        }
    }

    pub fn of_code(code: &str) -> Option<Fault> {
        match code {
            "insufficient_quota" | "billing_error" | "enforced_spend_limit_reached" | "billing_hard_limit_reached" => {
                Some(Fault::QuotaSpent)
            }
            "rate_limit_exceeded" | "rate_limit_error" | "slow_down" | "too_many_requests" => Some(Fault::RateLimit),
            "overloaded_error" => Some(Fault::Overload),
            "invalid_api_key" | "authentication_error" | "API_KEY_INVALID" => Some(Fault::BadKey),
            "model_not_found" | "DeploymentNotFound" => Some(Fault::NoSuchModel),
            "request_too_large" => Some(Fault::TooLarge),
            "context_length_exceeded" | "content_filter" | "data_residency_mismatch" => Some(Fault::Request),
            _ if code.starts_with("invalid_") || code.contains("image") || code.contains("policy") => {
                Some(Fault::Request)
            }
            _ => Fault::of_status(code.parse::<u64>().ok()?.try_into().unwrap_or(u16::MAX)),
        }
    }

    /// The fault of a status, once the body has named one. Many servers give every error one vague type.
    pub fn refined(self, named: Option<Fault>) -> Fault {
        use Fault::*;
        match (self, named) {
            (RateLimit | Payment, Some(named @ (TooLarge | QuotaSpent)))
            | (Request | Forbidden, Some(named @ (QuotaSpent | BadKey)))
            | (Forbidden | NotFound, Some(named @ (Request | NoSuchModel))) => named,
            _ => self,
        }
    }
}

impl CapComplaint {
    pub fn rejects(&self, field: CapField) -> bool {
        self.unknown[field as usize]
    }

    fn in_text(text: &str) -> CapComplaint {
        let is_unknown = UNKNOWN_FIELD.iter().any(|phrase| text.contains(phrase));
        CapComplaint {
            unknown: [CAP_NAMES[0], CAP_NAMES[1]].map(|name| is_unknown && text.contains(name)),
            is_too_high: !is_unknown && CAP_NAMES.iter().any(|name| text.contains(name)),
        }
    }
}

/// Reads an error object, or a whole body that holds or is one. `status` is that of the reply.
pub fn read_error(json: &[u8], status: Option<Fault>) -> Error {
    let whole: Value = serde_json::from_slice(json).unwrap_or_default();
    let error = whole.get("error").filter(|inner| inner.is_object()).unwrap_or(&whole);
    let text = |pointer: &str| error.pointer(pointer).and_then(Value::as_str);
    let details = || error.get("details").and_then(Value::as_array).into_iter().flatten();
    // Gemini gives a short delay even when the day's quota is gone.
    let mut violations = details().filter_map(|detail| detail.get("violations")?.as_array()).flatten();
    let is_daily =
        violations.any(|it| it.get("quotaId").and_then(Value::as_str).is_some_and(|id| id.contains("PerDay")));
    let message = text("/message").or(text("/error")).unwrap_or_default().to_ascii_lowercase();
    let by_phrase = PHRASES.iter().find(|(phrase, _)| message.contains(phrase)).map(|(_, fault)| *fault);
    let reasons = details().filter_map(|detail| detail.get("reason")?.as_str());
    let codes = reasons.chain(["/details/error_code", "/code"].into_iter().filter_map(text));
    // OpenAI gives a missing model and a dead key the type of a bad request, so only a field shows that it is one.
    let by_type = || match (status, text("/param").filter(|name| !name.is_empty() && *name != "model")) {
        (Some(Fault::Forbidden | Fault::NotFound), Some(_)) => Some(Fault::Request),
        (Some(Fault::NotFound), None) if message.starts_with("model") => Some(Fault::NoSuchModel),
        (Some(Fault::Forbidden | Fault::NotFound), None) => {
            Fault::of_code(text("/type")?).filter(|it| *it != Fault::Request)
        }
        _ => Fault::of_code(text("/type")?),
    };
    let numbered = || Fault::of_status(error.get("code")?.as_u64()?.try_into().unwrap_or(u16::MAX));
    let named = by_phrase.or_else(|| { codes }.find_map(Fault::of_code)).or_else(by_type).or_else(numbered);
    Error {
        fault: if is_daily { Some(Fault::QuotaSpent) } else { named },
        delay: details().find_map(|detail| limits::duration(detail.get("retryDelay")?.as_str()?)),
        of_cap: CapComplaint::in_text(&String::from_utf8_lossy(json).to_ascii_lowercase()),
    }
}

/// The message and the code of an error, in any provider's body or event. `None` for what is no error.
pub fn read_message(json: &[u8]) -> Option<(String, String)> {
    const MAX_BYTES: usize = 256 << 10;
    let whole: Value = serde_json::from_slice(json.get(..MAX_BYTES).unwrap_or(json)).ok()?;
    let holders = ["/error", "/0/error", "/response/error", "/choices/0/error", "/detail", ""];
    holders.into_iter().filter_map(|pointer| whole.pointer(pointer)).find_map(|error| {
        let text = |name: &str| error.get(name).and_then(Value::as_str);
        let message = text("message").or(text("Message")).or(error.as_str())?;
        Some((message.into(), text("code").or(text("status")).or(text("type")).unwrap_or_default().into()))
    })
}
