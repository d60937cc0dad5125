//! Every pool, filed under its group.

use serde::{Deserialize, Serialize};

use super::group::Group;
use super::pool::Pool;
use super::queue::Queue;
use crate::policy::{ClassTerms, PoolTerms};
use crate::{Id, Instant, SortedMap};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Groups {
    all: SortedMap<Id, Group>,
    /// Each pool's group.
    names: SortedMap<Id, Id>,
}

impl Groups {
    pub fn of(&self, pool: Id) -> Option<&Group> {
        self.all.get(self.names.get(&pool)?)
    }

    pub fn of_mut(&mut self, pool: Id) -> Option<&mut Group> {
        self.all.get_mut(self.names.get(&pool)?)
    }

    pub fn pool(&self, pool: Id) -> Option<&Pool> {
        self.of(pool)?.pools.get(&pool)
    }

    pub fn pool_mut(&mut self, pool: Id) -> Option<&mut Pool> {
        self.of_mut(pool)?.pools.get_mut(&pool)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Group> + Clone {
        self.all.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Group> {
        self.all.values_mut()
    }

    pub fn pools(&self) -> impl Iterator<Item = (&Id, &Pool)> {
        self.iter().flat_map(|group| group.pools.iter())
    }

    /// Returns the pools of each group that has gained or lost one. Their queues are empty, and must be filled again.
    pub fn configure(
        &mut self,
        pools: &[(Id, PoolTerms)],
        classes: &[(Id, ClassTerms)],
        loaded_at: Instant,
    ) -> Vec<Id> {
        let mut changed = Vec::new();
        for &(id, terms) in pools {
            let old = self.names.get(&id).copied();
            let found = self.of_mut(id).and_then(|group| group.pools.remove(&id));
            let mut pool = found.unwrap_or_else(|| Pool::new(terms));
            pool.configure(terms, loaded_at);
            let name = pool.terms.group;
            self.names.insert(id, name);
            self.all.get_or_default(name).pools.insert(id, pool);
            if let Some(old) = old.filter(|old| *old != name) {
                changed.extend([old, name]);
                // Its requests may be of a class that only an earlier policy had.
                let known: Vec<_> =
                    self.all.get(&old).iter().flat_map(|it| &it.queues).map(Queue::definition).collect();
                known.into_iter().for_each(|(class, at)| self.all.get_or_default(name).configure(&[class], at));
            }
        }
        for (name, group) in self.all.iter_mut() {
            if pools.iter().any(|(id, _)| group.pools.contains_key(id)) {
                group.configure(classes, loaded_at);
            }
            if changed.contains(name) {
                group.queues.iter_mut().for_each(Queue::clear);
                for pool in group.pools.values_mut() {
                    pool.aside = Default::default();
                    pool.classes.values_mut().for_each(|count| count.waiting = 0);
                }
            }
        }
        self.names.iter().filter(|(_, name)| changed.contains(name)).map(|(pool, _)| *pool).collect()
    }

    /// Drops what no policy since `oldest` names, and nothing uses.
    pub fn drop_unused(&mut self, oldest: Instant) {
        for group in self.all.values_mut() {
            group.queues.retain(|queue| queue.loaded_at >= oldest || !queue.is_empty());
            for pool in group.pools.values_mut() {
                pool.classes.retain(|_, count| count.active + count.waiting > 0);
            }
            group.pools.retain(|_, pool| pool.loaded_at >= oldest || !pool.classes.is_empty());
        }
        self.all.retain(|_, group| !group.pools.is_empty());
        self.names.retain(|pool, name| self.all.get(name).is_some_and(|group| group.pools.contains_key(pool)));
    }
}
