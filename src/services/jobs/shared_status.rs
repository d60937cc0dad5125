//! What the workers of one Envoy share about the store: who is the runner, and what that has found.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use weirgate_core::host::{LeaderLock, SharedCell};
use weirgate_core::{SortedMap, sorted};

use crate::listing::RESULTS_PER_JOB;
use crate::name::{Name, Salt, TenantTag};

/// The tenants with the most jobs are counted. Any other holds too few to matter.
const COUNTED_TENANTS: usize = 32;
/// A tenant may hold so many times the room that is left, so one alone fills nine tenths of the store.
const GREED: u32 = 9;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum StoreHealth {
    #[default]
    Unknown,
    /// It could not be checked.
    Down,
    IgnoresConditions,
    Sound(Salt),
}

#[derive(Default, Serialize, Deserialize)]
pub struct SharedStatus {
    pub runner: LeaderLock,
    pub store_health: StoreHealth,
    /// Every job that this Envoy has begun to add.
    pub added: u64,
    /// These are as of the last listing, with what this Envoy has done since.
    pub waiting: u32,
    pub ended: u32,
    by_tenant: SortedMap<TenantTag, u32>,
}

impl SharedStatus {
    pub fn read(cell: &SharedCell) -> SharedStatus {
        cell.read().0
    }

    /// Counts one more job, if there is room for it.
    pub fn reserve(&mut self, tenant: TenantTag, max_jobs: u32) -> bool {
        let room = max_jobs.saturating_sub(self.waiting);
        let held = self.by_tenant.get(&tenant).copied().unwrap_or(0);
        if held >= GREED * room || self.ended >= max_jobs * RESULTS_PER_JOB {
            return false;
        }
        (self.added, self.waiting) = (self.added + 1, self.waiting + 1);
        self.by_tenant.insert(tenant, held + 1);
        self.drop_small_tenants();
        true
    }

    pub fn count_end(&mut self, tenant: TenantTag) {
        (self.waiting, self.ended) = (self.waiting.saturating_sub(1), self.ended.saturating_add(1));
        self.by_tenant.get_mut(&tenant).into_iter().for_each(|held| *held = held.saturating_sub(1));
    }

    /// `added` is what that count was when the listing began.
    pub fn follow(&mut self, listed: &[Name], added: u64) {
        self.waiting = listed.len() as u32 + self.added.saturating_sub(added) as u32;
        self.by_tenant.clear();
        listed.iter().for_each(|name| *self.by_tenant.get_or_default(name.tag) += 1);
        self.drop_small_tenants();
    }

    fn drop_small_tenants(&mut self) {
        let mut counts: Vec<_> = std::mem::take(&mut self.by_tenant).into_iter().collect();
        sorted::sort_by_key(&mut counts, |(_, held)| Reverse(*held));
        self.by_tenant = counts.into_iter().take(COUNTED_TENANTS).collect();
    }
}
