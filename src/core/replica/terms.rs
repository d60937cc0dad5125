//! Which policy's limits the ledger keeps: those of the one that was loaded last.

use super::journal::Corrupt;
use super::local::Replica;
use crate::Id;
use crate::admission::JournalEntry;
use crate::policy::{Policy, TenantLimits};

impl Replica {
    /// Returns whether this worker is the first to load its policy.
    pub fn adopt(&mut self) -> Result<bool, Corrupt> {
        let is_newer = |replica: &Self| {
            replica
                .ledger()
                .overrides()
                .policy
                .is_none_or(|(policy, at)| policy != replica.policy && at <= replica.loaded_at)
        };
        Ok(self
            .decide(|replica| {
                is_newer(replica).then_some((JournalEntry::Adopted(replica.policy, replica.loaded_at), ()))
            })?
            .is_some())
    }

    pub fn has_latest_policy(&self) -> bool {
        self.ledger().overrides().policy.is_some_and(|(policy, _)| policy == self.policy)
    }

    /// Call before any request, and whenever overrides change the policy.
    pub fn set_terms(&mut self, policy: &Policy, tenants: Vec<(Id, TenantLimits)>) -> Result<(), Corrupt> {
        self.pools = policy.pools.iter().map(|pool| (pool.id, pool.terms)).collect();
        self.classes = policy.classes.iter().map(|class| (class.id, class.terms)).collect();
        // Every worker with the latest policy speaks with the same authority, whenever it loaded it.
        if let Some((_, loaded_at)) = self.ledger().overrides().policy.filter(|_| self.has_latest_policy()) {
            self.loaded_at = loaded_at;
        }
        self.configure(if self.has_latest_policy() { tenants } else { Vec::new() })
    }

    pub(super) fn configure(&mut self, tenants: Vec<(Id, TenantLimits)>) -> Result<(), Corrupt> {
        self.insist(|it| {
            let (pools, classes, tenants) = (it.pools.clone(), it.classes.clone(), tenants.clone());
            (JournalEntry::Configured { loaded_at: it.loaded_at, pools, classes, tenants, fleet: it.fleet }, ())
        })
    }
}
