//! A bounded table in the data that the workers share. It holds keyed hashes, and no text.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::host::{SharedCell, SharedData};
use crate::{Id, Instant};

/// Together these hold 262,144 entries, in about 16 MB.
const BUCKETS: u64 = 32_768;
const BUCKET_ENTRIES: usize = 8;

/// One answered request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub key: Id,
    pub tenant: Id,
    /// The key of its whole prompt.
    pub turn: Id,
    pub pool: Id,
    /// The name of the model that answered.
    pub model: Id,
    pub tokens: u32,
    /// The provider counted them.
    pub is_measured: bool,
    /// It was sent with its caller's own key.
    pub had_callers_key: bool,
    pub at: Instant,
}

pub struct Table {
    pub shared: SharedData,
    pub name: &'static str,
}

impl Table {
    fn bucket(&self, key: Id) -> SharedCell {
        self.shared.cell(format_args!("{}/{}", self.name, key.number() % BUCKETS))
    }

    /// From the latest.
    pub fn find(&self, key: Id) -> Vec<Entry> {
        let (mut entries, _): (Vec<Entry>, _) = self.bucket(key).read();
        entries.retain(|entry| entry.key == key);
        entries
    }

    /// In a full bucket, the tenant with the most loses its oldest.
    pub fn put(&self, entry: Entry) {
        self.bucket(entry.key).update(|entries: &mut Vec<Entry>| {
            entries.retain(|it| (it.key, it.tenant, it.pool) != (entry.key, entry.tenant, entry.pool));
            entries.insert(0, entry);
            let count = |at: &usize| entries.iter().filter(|it| it.tenant == entries[*at].tenant).count();
            if let Some(at) =
                (0..entries.len()).rev().min_by_key(|at| Reverse(count(at))).filter(|_| entries.len() > BUCKET_ENTRIES)
            {
                entries.remove(at);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tables_size_is_as_stated() {
        let (id, at) = (Id::NONE, Instant::from_micros(1 << 45));
        let entry = Entry {
            key: id,
            tenant: id,
            turn: id,
            pool: id,
            model: id,
            tokens: 200_000,
            is_measured: true,
            had_callers_key: true,
            at,
        };
        let bucket = postcard::to_allocvec(&vec![entry; BUCKET_ENTRIES]).unwrap();
        assert!(bucket.len() as u64 * BUCKETS < 16_000_000);
    }
}
