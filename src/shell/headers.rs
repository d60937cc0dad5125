//! Changes a message's headers with as few calls to Envoy as will do.

use proxy_wasm::types::MapType;
use weirgate_core::Headers;
use weirgate_core::request::HeaderEdit;

use super::abi;

/// One call costs about as much as Envoy takes to write this many headers anew.
const HEADERS_PER_CALL: usize = 4;

/// `present` is a copy of the headers as they stand, if one is at hand.
pub fn edit(map: MapType, present: Option<&Headers>, edit: &HeaderEdit) {
    let calls = edit.remove.len() + edit.set.len();
    let few = present.filter(|present| present.len() < HEADERS_PER_CALL * calls.saturating_sub(1));
    if few.is_some_and(|present| abi::set_headers(map, &edit.apply(present))) {
        return;
    }
    let is_set = |name: &str| edit.set.iter().any(|(other, _)| other == name);
    edit.remove.iter().filter(|name| !is_set(name)).for_each(|name| abi::remove_header(map, name));
    edit.set.iter().for_each(|(name, value)| abi::set_header(map, name, value));
}
