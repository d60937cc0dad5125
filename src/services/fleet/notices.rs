//! What one Envoy tells all the others: its operators' overrides, and a provider's `Retry-After`.

use std::collections::BTreeSet;

use weirgate_core::admission::{Ledger, Override};
use weirgate_core::health::Scope;
use weirgate_core::policy::Policy;
use weirgate_core::protocol::reply::MAX_PAUSE;
use weirgate_core::{Duration, Id, Instant, SortedMap};

use crate::etcd::{Outcome, Revision, Txn};
use crate::records::{self, Keys, Notice, SharedOverride};

/// A pause that ends no later than this after the fleet's is the same one.
const SAME_PAUSE: Duration = Duration::from_millis(200);
/// Between two reads this close, any notice is fresh.
const FRESH: Duration = Duration::from_secs(2);
/// An override's record outlives it by this much, for Envoys whose clocks are behind.
const KEPT_AFTER_MS: u64 = 60_000;
const MAX_PER_CALL: usize = 8;
/// The pauses of one pool share this many records.
const RECORDS_PER_POOL: u64 = 8;
/// Beyond this, an Envoy keeps its pauses to itself.
const MAX_PAUSES: usize = 256;

#[derive(Default)]
pub struct Notices {
    pub cursor: Revision,
    read_at: Option<Instant>,
    overrides: SortedMap<u64, SharedOverride>,
    /// Until when the fleet knows each pool to be paused, and for whom.
    pub pauses: SortedMap<(Id, Scope), Instant>,
}

fn record_of(scope: Scope) -> u64 {
    scope.parts().into_iter().flatten().fold(0, |mixed, id| mixed ^ id.number()) % RECORDS_PER_POOL
}

impl Notices {
    /// A fresh pause counts from now, so that it needs no agreement between clocks.
    pub fn hear(&mut self, read: &Outcome, keys: &Keys, now: Instant, unix_ms: u64) {
        let is_fresh = self.read_at.replace(now).is_some_and(|at| now < at + FRESH);
        for (_, entry) in read.within(&keys.notices) {
            self.cursor = self.cursor.max(entry.revision);
            match records::decode(entry) {
                Ok(Notice::Override(shared)) => _ = self.overrides.insert(shared.id, shared),
                Ok(Notice::Pause { pool, scope, for_ms, until_unix_ms }) => {
                    let left = if is_fresh { for_ms } else { until_unix_ms.saturating_sub(unix_ms).min(for_ms) };
                    let until = self.pauses.get_or_default((pool, scope));
                    *until = (now + Duration::from_millis(left).min(MAX_PAUSE)).max(*until);
                }
                Err(_) => {}
            }
        }
        self.pauses.retain(|_, until| now < *until);
    }

    /// The overrides that the fleet has and this Envoy lacks.
    pub fn to_impose(&self, ledger: &Ledger, unix_ms: u64) -> impl Iterator<Item = &SharedOverride> {
        let own = ledger.overrides();
        let is_new = |id| !own.ended.contains(&id) && own.find(|active| active.id == id).is_none();
        self.overrides
            .values()
            .filter(move |shared| !shared.is_lifted && unix_ms < shared.until_unix_ms && is_new(shared.id))
    }

    pub fn is_lifted(&self, active: &Override) -> bool {
        self.overrides.get(&active.id).is_some_and(|shared| shared.is_lifted)
    }

    /// What this Envoy knows and the fleet does not.
    pub fn untold(&self, ledger: &Ledger, policy: &Policy, now: Instant, unix_ms: u64) -> Vec<Notice> {
        let own = ledger.overrides();
        let imposed =
            own.active.iter().filter(|active| !self.overrides.contains_key(&active.id)).filter_map(|active| {
                let until_unix_ms = active.until_unix_ms().filter(|until| unix_ms < *until)?;
                let Override { id, by, order, since_unix_ms, .. } = active.clone();
                Some(SharedOverride { id, by, order, since_unix_ms, until_unix_ms, is_lifted: false })
            });
        let lifted = self
            .overrides
            .values()
            .filter(|it| !it.is_lifted && unix_ms < it.until_unix_ms && own.ended.contains(&it.id));
        let lifted = lifted.map(|shared| SharedOverride { is_lifted: true, ..shared.clone() });
        let own_pauses = policy.pools.iter().filter(|_| self.pauses.len() < MAX_PAUSES).flat_map(|pool| {
            ledger.pauses(pool.id).into_iter().flat_map(|it| it.to_share(now)).map(|pause| (pool.id, pause))
        });
        let mut records = BTreeSet::new();
        let pauses = own_pauses.filter_map(|(pool, (scope, until))| {
            let known = self.pauses.get(&(pool, scope)).map_or(now, |until| now.max(*until));
            let for_ms = (until - now).as_millis();
            // etcd refuses a call that writes one key twice.
            (until > known + SAME_PAUSE && records.insert((pool, record_of(scope)))).then_some(Notice::Pause {
                pool,
                scope,
                for_ms,
                until_unix_ms: unix_ms + for_ms,
            })
        });
        let untold = imposed.chain(lifted).map(Notice::Override).chain(pauses);
        untold.take(if self.read_at.is_some() { MAX_PER_CALL } else { 0 }).collect()
    }

    pub fn tell(&mut self, untold: &[Notice], keys: &Keys, txn: &mut Txn, unix_ms: u64) {
        let override_key = |id: u64| format!("{}override/{id}", keys.notices);
        let is_old =
            |_: &u64, shared: &mut SharedOverride| shared.until_unix_ms.saturating_add(KEPT_AFTER_MS) < unix_ms;
        self.overrides.extract_if(is_old).take(MAX_PER_CALL).for_each(|(id, _)| txn.delete(&override_key(id)));
        for notice in untold {
            let key = match notice {
                Notice::Override(shared) => override_key(shared.id),
                Notice::Pause { pool, scope, .. } => format!("{}rest/{pool}/{}", keys.notices, record_of(*scope)),
            };
            txn.put(&key, &records::encode(notice));
        }
    }
}
