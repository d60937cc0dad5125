//! What a request's worker and its gatherer write to each other. No letter holds a key.

use serde::{Deserialize, Serialize};

use super::part::Kind;
use crate::admission::fact::MemberId;
use crate::books::RequestId;
use crate::clock::Micros;
use crate::gate::errand::Ran;
use crate::headers::HeaderList;
use crate::protocol::embeddings::Inputs;

#[derive(Serialize, Deserialize)]
pub(super) enum Letter {
    Offer(Kind, Offer),
    /// Its caller has gone, or its deadline has passed.
    Withdrawal(Kind, Sender),
    Verdict(Sender, Verdict),
}

/// Names one offer of one request.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Sender {
    pub worker: MemberId,
    pub request: RequestId,
    pub earlier_offers: u8,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub sender: Sender,
    pub inputs: Inputs,
    pub timeout: Micros,
    pub deadline_unix_ms: u64,
    pub waits_until: Micros,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Verdict {
    /// The batch had closed.
    Late,
    /// It is to be sent as it came.
    Alone,
    /// The same, after a merged call that came to nothing.
    AloneAgain,
    Answer(Box<Answer>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub status: u16,
    pub headers: HeaderList,
    pub body: String,
    pub is_refusal: bool,
    /// With this request's share of the usage.
    pub ran: Option<Ran>,
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;
    use crate::gate::batch::TOPIC;
    use crate::gate::batch::board::Notice;
    use crate::health::Outcome;
    use crate::money::Usage;
    use crate::protocol::embeddings::Size;

    /// Two builds run side by side during an upgrade.
    #[test]
    fn a_change_of_encoding_takes_a_new_topic() {
        let (kind, worker) = (Kind([7; 32]), MemberId::default());
        let sender = Sender { worker, request: 2, earlier_offers: 1 };
        let inputs = Inputs { items: "\"a\"".into(), size: Size { count: 3, weight: 4 } };
        let usage = Usage { input: 5, cache_read: 6, cache_write: 7, output: 8 };
        let ran =
            Ran { model: "e".into(), outcome: Outcome::Abandoned, sent: 9, attempts: 1, usage, is_estimate: true };
        let headers = vec![("a".into(), "b".into())];
        let answer = Answer { status: 200, headers, body: "{}".into(), is_refusal: false, ran: Some(ran) };
        let verdicts = [Verdict::Late, Verdict::Alone, Verdict::AloneAgain, Verdict::Answer(answer.into())];
        let all = (
            Notice { kind, gatherer: worker, closes_at: 10 },
            Letter::Offer(kind, Offer { sender, inputs, timeout: 11, deadline_unix_ms: 12, waits_until: 13 }),
            Letter::Withdrawal(kind, sender),
            verdicts.map(|verdict| Letter::Verdict(sender, verdict)),
        );
        let digest = hex::encode(&Sha256::digest(postcard::to_allocvec(&all).unwrap())[..8]);
        assert_eq!((TOPIC, digest.as_str()), ("batch-2", "ce8bc5774750d313"));
    }
}
