//! The `Idempotency-Key`s that have been used, so that a duplicate never runs twice.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{DAY, Duration, Id, Instant, Reason, Refusal, SECOND};

const REMEMBERED_FOR: Duration = DAY;
/// Of requests that have ended. Beyond it, the tenant with the most loses its oldest.
const MAX_KEYS: usize = 20_000;

type Fingerprint = [u8; 16];

/// `text` may be a whole body, for which SHA-256 is slow in Wasm.
fn fingerprint(scope: &str, text: &[u8]) -> Fingerprint {
    let mut hasher = blake3::Hasher::new_keyed(blake3::hash(scope.as_bytes()).as_bytes());
    hasher.update(text).finalize().as_bytes().first_chunk().copied().unwrap_or_default()
}

/// One request's use of a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IdempotencyKey {
    name: Fingerprint,
    request: Fingerprint,
    /// The same for every attempt of the request, and for no other.
    holder: u64,
}

impl IdempotencyKey {
    pub fn new(tenant: &str, name: &str, path: &str, body: &[u8], holder: u64) -> IdempotencyKey {
        IdempotencyKey { name: fingerprint(tenant, name.as_bytes()), request: fingerprint(path, body), holder }
    }
}

/// What the end of an attempt does to its key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum KeyFate {
    /// Nothing came of it, so the caller may send it again.
    Free,
    /// Another attempt follows by then.
    KeptUntil(Instant),
    Spent,
}

#[derive(Debug, Serialize, Deserialize)]
struct KeyRecord {
    tenant: Id,
    key: IdempotencyKey,
    taken: Instant,
    /// `None` while its request has a ticket.
    fate: Option<KeyFate>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Keys {
    entries: BTreeMap<Fingerprint, KeyRecord>,
    /// The entries that have a fate: each tenant's by age, and the tenants by how many they have.
    ended: BTreeMap<Id, BTreeSet<(Instant, Fingerprint)>>,
    tenants: BTreeSet<(usize, Id)>,
    ended_count: usize,
}

impl Keys {
    pub fn check(&self, key: &IdempotencyKey, now: Instant) -> Result<(), Refusal> {
        let is_live = |entry: &&KeyRecord| match entry.fate {
            None => true,
            Some(KeyFate::KeptUntil(until)) => now < until,
            Some(_) => now < entry.taken + REMEMBERED_FOR,
        };
        match self.entries.get(&key.name).filter(is_live).filter(|entry| entry.key.holder != key.holder) {
            None => Ok(()),
            Some(entry) if entry.key.request != key.request => {
                Err(Refusal::invalid("This `Idempotency-Key` was used for another request; give each its own."))
            }
            Some(KeyRecord { fate: Some(KeyFate::Spent), .. }) => Err(Refusal::new(
                Reason::DuplicateRequest,
                "A request with this `Idempotency-Key` has already run; use a new key to run it again.",
            )),
            Some(_) => {
                let message = "A request with this `Idempotency-Key` is still under way; wait for its answer.";
                Err(Refusal::new(Reason::DuplicateInFlight, message).retry_in(SECOND))
            }
        }
    }

    pub fn take(&mut self, tenant: Id, key: &IdempotencyKey, now: Instant) {
        self.remove(&key.name);
        self.entries.insert(key.name, KeyRecord { tenant, key: key.clone(), taken: now, fate: None });
    }

    pub fn settle(&mut self, key: &IdempotencyKey, fate: KeyFate) {
        let entry = self.entries.get_mut(&key.name).filter(|entry| entry.key.holder == key.holder);
        let Some(entry) = entry else { return };
        if fate == KeyFate::Free {
            return self.remove(&key.name);
        }
        entry.fate = Some(fate);
        let (tenant, taken) = (entry.tenant, entry.taken);
        self.edit_ended(tenant, |ended| ended.insert((taken, key.name)));
        if self.ended_count > MAX_KEYS
            && let Some(&(_, oldest)) = self.tenants.last().and_then(|(_, tenant)| self.ended.get(tenant)?.first())
        {
            self.remove(&oldest);
        }
    }

    fn remove(&mut self, name: &Fingerprint) {
        if let Some(entry) = self.entries.remove(name).filter(|entry| entry.fate.is_some()) {
            self.edit_ended(entry.tenant, |ended| ended.remove(&(entry.taken, *name)));
        }
    }

    fn edit_ended(&mut self, tenant: Id, edit: impl FnOnce(&mut BTreeSet<(Instant, Fingerprint)>) -> bool) {
        let mut ended = self.ended.remove(&tenant).unwrap_or_default();
        self.tenants.remove(&(ended.len(), tenant));
        self.ended_count -= ended.len();
        edit(&mut ended);
        self.ended_count += ended.len();
        if !ended.is_empty() {
            self.tenants.insert((ended.len(), tenant));
            self.ended.insert(tenant, ended);
        }
    }
}
