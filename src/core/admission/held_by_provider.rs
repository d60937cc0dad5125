//! Waiters whom the provider holds back, while it would serve others. They are set aside until their time, so that
//! they block no one. Like the parking of flows, each worker works this out for itself.

use serde::{Deserialize, Serialize};

use super::claim::Claim;
use crate::health::{Scope, Source};
use crate::{Duration, Id, Instant, SECOND, SortedMap};

/// A pause can be lifted, and a report replaced, so a waiter is looked at again this soon at the latest.
const LONGEST_ASIDE: Duration = SECOND;
/// All come back together, so a long queue is set aside for longer. The work per second then has a bound.
const ASIDE_PER_WAITER: Duration = Duration::from_micros(100);

/// When a waiter in a queue of this length comes back, if it could go on at `until`.
pub fn comes_back(until: Instant, waiting: u32, now: Instant) -> Instant {
    until.max(now + u64::from(waiting) * ASIDE_PER_WAITER).min(now + LONGEST_ASIDE)
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Aside {
    /// How many of the pool's waiters have each key, model and tenant.
    sources: [SortedMap<Id, u32>; 3],
    /// Whose rates are being saved up for a waiter that is set aside: its priority, and until when.
    savings: SortedMap<Scope, (u32, Instant)>,
}

impl Aside {
    pub fn add_waiter(&mut self, source: Source) {
        self.sources.iter_mut().zip(source.parts()).for_each(|(all, id)| *all.get_or_default(id) += 1);
    }

    pub fn remove_waiter(&mut self, source: Source) {
        for (all, id) in self.sources.iter_mut().zip(source.parts()) {
            match all.get_mut(&id) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = all.remove(&id),
            }
        }
        if self.sources.iter().all(SortedMap::is_empty) {
            self.savings.clear();
        }
    }

    /// Whether a waiter that is set aside should give up its place in a full queue.
    pub fn yields_to(&self, waiter: &Claim, newcomer: &Claim) -> bool {
        let [.., tenants] = &self.sources;
        let share = |claim: &Claim| tenants.get(&claim.tenant).copied().unwrap_or(0);
        waiter.source() != newcomer.source()
            && (waiter.tenant == newcomer.tenant || share(waiter) > share(newcomer) + 1)
    }

    /// Whether anyone could go on while all within `scope` wait. If not, nobody needs to be set aside.
    pub fn has_others(&self, scope: Scope, newcomer: Option<Source>) -> bool {
        let differs =
            |(all, own): (&SortedMap<Id, u32>, Option<Id>)| own.is_some_and(|own| all.keys().any(|id| *id != own));
        self.sources.iter().zip(scope.parts()).any(differs) || newcomer.is_some_and(|source| !scope.covers(source))
    }

    /// Keeps smaller requests from draining a bucket that is filling for a waiter which is set aside.
    pub fn save(&mut self, scope: Scope, priority: u32, until: Instant, now: Instant) {
        if self.savings.get(&scope).is_none_or(|(other, end)| *end <= now || priority < *other) {
            self.savings.insert(scope, (priority, until));
        }
    }

    pub fn saved_until(&self, source: Source, priority: u32, now: Instant) -> Option<(Instant, Scope)> {
        [source.with_other_tenants(), source.alone()].into_iter().find_map(|scope| {
            let (other, until) = *self.savings.get(&scope)?;
            (other <= priority && now < until).then_some((until, scope))
        })
    }

    pub fn forget_savings(&mut self, now: Instant) {
        self.savings.retain(|_, (_, until)| now < *until);
    }
}
