//! Where a worker says that it is gathering a kind of request, so that the others send it theirs.

use serde::{Deserialize, Serialize};
use weirgate_core::Instant;
use weirgate_core::admission::MemberId;
use weirgate_core::service::Context;

use crate::item::BatchKey;
use crate::message::TOPIC;

/// Keys cannot be deleted, so batches share this many.
const PLACES: u16 = 1024;
/// A batch tries this many, since a registration stays for its whole window even if its batch fills at once.
const PLACES_TRIED: usize = 4;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Registration {
    pub key: BatchKey,
    pub gatherer: MemberId,
    pub closes_at: Instant,
}

/// The worker that is gathering this batch. If none is yet, `own` is registered.
///
/// While other batches have all of its places, each worker gathers for itself.
pub fn find_gatherer(cx: &Context, own: Registration) -> MemberId {
    let is_open = |it: &Registration| it.closes_at > cx.now() && cx.ledger().member(it.gatherer).is_some();
    for place in own.key.0.as_chunks().0.iter().take(PLACES_TRIED) {
        let mut found = own;
        let cell = cx.shared.cell(format_args!("{TOPIC}/registry/{}", u16::from_le_bytes(*place) % PLACES));
        cell.edit(|stored: &mut Option<Registration>| {
            let open = stored.replace(own).filter(is_open);
            found = open.unwrap_or(own);
            open.is_none()
        });
        if found.key == own.key {
            return found.gatherer;
        }
    }
    own.gatherer
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two builds run side by side during an upgrade.
    #[test]
    fn a_change_of_encoding_takes_a_new_topic() {
        let closes_at = Instant::from_micros(10);
        let registration = Registration { key: BatchKey([7; 32]), gatherer: MemberId::default(), closes_at };
        let bytes = postcard::to_allocvec(&Some(registration)).unwrap();
        assert_eq!((TOPIC, bytes), ("batch-4", [&[1][..], &[7; 32], &[0, 10]].concat()));
    }
}
