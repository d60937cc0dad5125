//! The replies themselves: a ring of keys, filled at one end and erased from the other.
//!
//! A slot is written first and counted afterwards, by whichever worker sees that. So the count of bytes stays true.

use serde::{Deserialize, Serialize};
use weirgate_core::Instant;
use weirgate_core::host::SharedCell;

use super::cells::Store;
use super::entry::CachedReply;
use super::vectors::Meaning;
use crate::key::CacheKey;

const SLOTS: u64 = 32_768;
/// About what an entry takes beside its body: its label, its key and its row in the index.
const OVERHEAD_BYTES: u64 = 256;

/// Entries are numbered as they come. Those from `oldest` up to `next` are held.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Ring {
    oldest: u64,
    next: u64,
    bytes: u64,
}

/// Starts a slot, and stays there when its entry is erased.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Label {
    number: u64,
    bytes: u64,
    expires: Instant,
    /// Under which its vector is filed.
    context: Option<CacheKey>,
}

impl Store<'_> {
    fn ring(&self) -> SharedCell {
        self.cell("ring")
    }

    fn slot(&self, number: u64) -> SharedCell {
        self.cell(format_args!("reply/{}", number % SLOTS))
    }

    pub fn bytes(&self) -> u64 {
        self.ring().read::<Ring>().0.bytes
    }

    /// No entry with a lower number is held.
    pub(super) fn oldest(&self) -> u64 {
        self.ring().read::<Ring>().0.oldest
    }

    pub fn entry(&self, number: u64) -> Option<CachedReply> {
        let (label, entry) = self.slot(number).read::<(Option<Label>, Option<CachedReply>)>().0;
        entry.filter(|_| label.is_some_and(|label| label.number == number))
    }

    /// Stores it, and erases the oldest until all fit within `limit`.
    pub fn put(&self, entry: &CachedReply, meaning: Option<Meaning>, limit: u64) {
        let size = entry.body.len() + entry.media_type.len() + meaning.map_or(0, |it| it.vector.bytes());
        let (bytes, context) = (size as u64 + OVERHEAD_BYTES, meaning.map(|it| it.context));
        let Some(number) = self.append(Label { number: 0, bytes, expires: entry.expires, context }, entry, limit)
        else {
            return;
        };
        self.index(entry.key, number);
        if let Some(meaning) = meaning {
            self.file_vector(meaning, entry.key, number);
        }
    }

    fn append(&self, label: Label, entry: &CachedReply, limit: u64) -> Option<u64> {
        if label.bytes > limit {
            return None;
        }
        loop {
            let (ring, version) = self.ring().read::<Ring>();
            if version.is_none() {
                self.register();
            }
            if ring.bytes > limit - label.bytes || ring.next.saturating_sub(ring.oldest) >= SLOTS {
                self.erase_oldest(ring, |_| true).then_some(())?;
                continue;
            }
            let (label, slot) = (Label { number: ring.next, ..label }, self.slot(ring.next));
            match slot.read::<Option<Label>>() {
                (Some(other), _) if other.number == ring.next => self.count_in(other),
                // Either the ring has moved on since it was read, or it has been overwritten.
                (Some(other), _) if other.number > ring.next => {
                    (self.ring().read::<Ring>().0.next > ring.next).then_some(())?;
                }
                (_, version) => {
                    if slot.write(&(Some(label), Some(entry)), version) {
                        self.count_in(label);
                        return Some(label.number);
                    }
                }
            }
        }
    }

    fn count_in(&self, label: Label) {
        self.ring().edit(|ring: &mut Ring| {
            let is_next = ring.next == label.number;
            (ring.next, ring.bytes) = (label.number.wrapping_add(1), ring.bytes.saturating_add(label.bytes));
            is_next
        });
    }

    /// Erases up to `most` entries that have expired or are over `limit`. Returns whether it stopped for that bound.
    pub fn sweep(&self, limit: u64, now: Instant, most: usize) -> bool {
        (0..most).all(|_| {
            let ring = self.ring().read::<Ring>().0;
            self.erase_oldest(ring, |expires| ring.bytes > limit || expires <= now)
        })
    }

    /// Returns false if there is nothing that `is_due`, and true if the ring is worth reading again.
    fn erase_oldest(&self, ring: Ring, is_due: impl Fn(Instant) -> bool) -> bool {
        let slot = self.slot(ring.oldest);
        let (Some(label), version) =
            (if ring.oldest < ring.next { slot.read::<Option<Label>>() } else { (None, None) })
        else {
            return false;
        };
        if label.number != ring.oldest {
            return self.oldest() > ring.oldest;
        }
        if is_due(label.expires) && slot.write(&(Some(label), None::<CachedReply>), version) {
            if let Some(context) = label.context {
                self.drop_vectors(context, label.number);
            }
            self.ring().edit(|ring: &mut Ring| {
                let is_oldest = ring.oldest == label.number;
                (ring.oldest, ring.bytes) = (label.number + 1, ring.bytes.saturating_sub(label.bytes));
                is_oldest
            });
        }
        is_due(label.expires)
    }
}
