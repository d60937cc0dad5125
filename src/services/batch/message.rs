//! What a request's worker and its gatherer write to each other. No message holds a key.

use serde::{Deserialize, Serialize};
use weirgate_core::admission::{MemberId, PoolChoice};
use weirgate_core::health::Outcome;
use weirgate_core::protocol::embeddings::Inputs;
use weirgate_core::{Duration, HeaderList, Instant, Reason, RequestId, Usage};

use crate::item::BatchKey;

/// Part of every key. Raise it with any change to the encoding of messages or registrations.
pub const TOPIC: &str = "batch-4";

#[derive(Serialize, Deserialize)]
pub enum Message {
    Offer(BatchKey, Offer),
    /// Its caller has gone, or its deadline has passed.
    Withdrawal(BatchKey, OfferId),
    Result(OfferId, OfferResult),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct OfferId {
    pub worker: MemberId,
    pub request: RequestId,
    pub earlier_offers: u8,
}

#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub id: OfferId,
    pub inputs: Inputs,
    pub timeout: Duration,
    pub deadline_unix_ms: u64,
    pub waits_until: Instant,
}

#[derive(Serialize, Deserialize)]
pub enum OfferResult {
    /// The batch had closed.
    Late,
    /// It is to be sent as it came.
    Alone,
    /// The same, after a merged call that came to nothing.
    AloneAgain,
    Answered(Box<Share>),
}

/// One request's share of the merged call's result.
#[derive(Serialize, Deserialize)]
pub struct Share {
    pub status: u16,
    pub headers: HeaderList,
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
    /// Set if the gate refused the call.
    pub reason: Option<Reason>,
    pub attempts: u32,
    pub last_attempt: Option<LastAttempt>,
}

#[derive(Serialize, Deserialize)]
pub struct LastAttempt {
    pub model: String,
    pub pool: PoolChoice,
    pub outcome: Outcome,
    pub sent: Instant,
    /// This request's share, of all attempts.
    pub usage: Usage,
    pub is_estimate: bool,
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};
    use weirgate_core::protocol::embeddings::Size;

    use super::*;

    /// Two builds run side by side during an upgrade.
    #[test]
    fn a_change_of_encoding_takes_a_new_topic() {
        let (key, id) = (BatchKey([7; 32]), OfferId { worker: MemberId::default(), request: 2, earlier_offers: 1 });
        let inputs = Inputs { items: "\"a\"".into(), size: Size { count: 3, weight: 4 } };
        let (usage, sent) = (Usage { input: 5, cache_read: 6, cache_write: 7, output: 8 }, Instant::from_micros(9));
        let pool = PoolChoice { pool: weirgate_core::Id::NONE, reason: Default::default() };
        let last = LastAttempt { model: "e".into(), pool, outcome: Outcome::Abandoned, sent, usage, is_estimate: true };
        let (headers, reason) = (vec![("a".into(), "b".into())], Some(Reason::NotCached));
        let share = Share { status: 200, headers, body: "{}".into(), reason, attempts: 1, last_attempt: Some(last) };
        let results =
            [OfferResult::Late, OfferResult::Alone, OfferResult::AloneAgain, OfferResult::Answered(share.into())];
        let offer = Offer { id, inputs, timeout: Duration::from_micros(11), deadline_unix_ms: 12, waits_until: sent };
        let all = (Message::Offer(key, offer), Message::Withdrawal(key, id), results.map(|it| Message::Result(id, it)));
        let digest = hex::encode(&Sha256::digest(postcard::to_allocvec(&all).unwrap())[..8]);
        assert_eq!((TOPIC, digest.as_str()), ("batch-4", "c64316ac995807e1"));
    }
}
