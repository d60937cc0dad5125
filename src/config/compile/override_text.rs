//! Reads an action as an operator or an escalation wrote it.

use std::collections::BTreeSet;

use weirgate_core::Duration;
use weirgate_core::policy::control::LONGEST_OVERRIDE;
use weirgate_core::policy::{Order, PolicyError, Power};
use weirgate_core::protocol::request::each_field;

use crate::document;

const MAX_REASON_BYTES: usize = 1024;

/// An operator's request, with how long it is to last.
pub fn read_order(body: &[u8]) -> Result<(Order, Duration), PolicyError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    if let Some(key) = repeated_key(&String::from_utf8_lossy(body), 2) {
        return Err(PolicyError::new(key, "it is given twice; give it once"));
    }
    let body: serde_json::Value = serde_json::from_slice(body)
        .map_err(|error| PolicyError::new("", format!("the body is not JSON ({error})")))?;
    let written: document::Override = serde_path_to_error::deserialize(body)?;
    let order = order("", written.action, written.reason)?;
    let lasts = written.lasts.map(|span| span.0).or((order.power == Power::Revoke).then_some(LONGEST_OVERRIDE));
    Ok((order, lasts.ok_or_else(|| PolicyError::new("", "`for` is missing; say how long it lasts, such as 15m"))?))
}

pub(super) fn order(path: &str, action: document::AnyAction, reason: String) -> Result<Order, PolicyError> {
    if reason.trim().is_empty() || reason.len() > MAX_REASON_BYTES {
        return Err(PolicyError::new("reason", format!("say why, in at most {MAX_REASON_BYTES} bytes")).within(path));
    }
    let powers = Power::ALL.map(Power::name);
    if let Some(stray) = action.keys().find(|key| !powers.contains(&key.as_str())) {
        return Err(PolicyError::dangling(path, "action", stray, powers));
    }
    match Power::ALL.into_iter().find(|power| action.contains_key(power.name())).filter(|_| action.len() == 1) {
        Some(power) => Ok(Order { power, json: serde_json::Value::Object(action).to_string(), reason }),
        None => Err(PolicyError::new(path, format!("give exactly one action: `{}`", powers.join("`, `")))),
    }
}

/// In an object, or those within it down to `levels`. A JSON parser would keep the last without a word.
fn repeated_key(object: &str, levels: u32) -> Option<String> {
    let (mut keys, mut repeated) = (BTreeSet::new(), None);
    _ = each_field(object, |key, value| {
        let within = || (levels > 1).then(|| repeated_key(value, levels - 1)).flatten();
        repeated =
            repeated.take().or_else(|| if keys.insert(key.to_owned()) { within() } else { Some(key.to_owned()) });
    });
    repeated
}
