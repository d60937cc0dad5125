//! Embedding requests that arrive together become one errand, whichever workers they are on.
//!
//! A request that may be merged (`part`) looks for a worker that is gathering its kind (`board`), or starts to
//! gather itself. It offers its inputs to that worker and waits in its own (`joining`). The gatherer runs the
//! merged call and writes back to each (`gathering`). A request holds nothing in the ledger meanwhile, so if its
//! gatherer dies it only has to offer again.

mod board;
mod gathering;
mod joining;
mod letter;
mod part;

use std::collections::BTreeMap;

use hashbrown::HashMap;

use self::gathering::Batch;
use self::joining::Joined;
use self::letter::Letter;
use self::part::Kind;
pub(super) use self::part::Part;
use super::Gate;
use crate::admission::fact::MemberId;
use crate::books::RequestId;
use crate::clock::Micros;
use crate::host::Host;

/// Part of every key. Raise it with any change to the encoding of letters or notices.
const TOPIC: &str = "batch-2";
/// What one worker holds for batches, as their gatherer and again for its own requests. Others go alone.
const MAX_HELD_BYTES: usize = 32 << 20;
/// Each letter costs a copy of the whole mailbox.
const MAX_UNREAD_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Batches {
    /// This worker's requests that are in a batch, and their size.
    joined: HashMap<RequestId, Joined>,
    joined_bytes: usize,
    /// Those that this worker is gathering, and those whose errands are under way.
    gathering: BTreeMap<Kind, Batch>,
    running: BTreeMap<RequestId, Batch>,
    /// Letters from this worker to itself.
    inbox: Vec<Letter>,
    pub due: Option<Micros>,
}

impl Batches {
    pub fn is_empty(&self) -> bool {
        self.joined.is_empty() && self.gathering.is_empty() && self.running.is_empty()
    }
}

impl<H: Host> Gate<H> {
    /// Call in each poll, after the errands have run.
    pub(super) fn run_batches(&mut self) {
        if self.policy.classes.iter().all(|class| class.batch.is_none()) {
            return;
        }
        self.hand_out_returns();
        let collected = self.books.collect(TOPIC).map(|letters| self.batches.inbox.extend(letters));
        self.note(collected);
        self.read_letters();
        self.close_due_batches();
        self.read_letters();
        self.batches.due = self.batches.gathering.values().map(|batch| batch.closes_at).min();
    }

    fn read_letters(&mut self) {
        while !self.batches.inbox.is_empty() {
            for letter in std::mem::take(&mut self.batches.inbox) {
                match letter {
                    Letter::Offer(kind, offer) => self.take_offer(kind, offer),
                    Letter::Withdrawal(kind, sender) => self.take_withdrawal(kind, sender),
                    Letter::Verdict(sender, verdict) => self.take_verdict(sender, verdict),
                }
            }
        }
    }

    /// Returns false for an offer to a worker that is behind with its letters. Every other letter follows an offer.
    fn post(&mut self, to: MemberId, letters: Vec<Letter>) -> bool {
        if self.books.is_own(to) {
            self.batches.inbox.extend(letters);
            self.books.wake_self();
            return true;
        }
        let most_bytes = if matches!(letters[..], [Letter::Offer(..)]) { MAX_UNREAD_BYTES } else { usize::MAX };
        let posted = self.books.post(TOPIC, to, &letters, most_bytes);
        let is_full = matches!(posted, Ok(false));
        self.note(posted.map(drop));
        !is_full
    }
}
