//! The order in which flows start their jobs.
//!
//! Flows that differ only in their tenant go to the same pool, so they stand in one line. If that pool has no room,
//! one look at the head of the line settles it for all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use crate::record::JobKind;

/// A class and a kind. What holds up one job of a flow holds up all, and no job of another.
pub type FlowKey = (String, JobKind);

/// A flow's place. Within a class, the one whose last turn was longest ago comes first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    class: String,
    pub last_turn: u64,
    kind: JobKind,
}

impl Place {
    pub fn new((class, kind): &FlowKey, last_turn: u64) -> Place {
        Place { class: class.clone(), last_turn, kind: kind.clone() }
    }

    pub fn flow(&self) -> FlowKey {
        (self.class.clone(), self.kind.clone())
    }

    fn line(&self) -> FlowKey {
        (self.class.clone(), JobKind { tenant: String::new(), ..self.kind.clone() })
    }
}

#[derive(Default)]
pub struct Turns {
    lines: BTreeMap<FlowKey, BTreeSet<Place>>,
    /// The first of each line.
    heads: BTreeSet<Place>,
}

impl Turns {
    pub fn insert(&mut self, place: Place) {
        self.change(place.line(), |line| _ = line.insert(place));
    }

    pub fn remove(&mut self, place: &Place) {
        self.change(place.line(), |line| _ = line.remove(place));
    }

    fn change(&mut self, key: FlowKey, change: impl FnOnce(&mut BTreeSet<Place>)) {
        let mut line = self.lines.remove(&key).unwrap_or_default();
        if let Some(head) = line.first() {
            self.heads.remove(head);
        }
        change(&mut line);
        if let Some(head) = line.first() {
            self.heads.insert(head.clone());
            self.lines.insert(key, line);
        }
    }

    /// The first head of a line in this class that comes after `last`.
    pub fn next(&self, class: &str, last: Option<&Place>) -> Option<&Place> {
        let start = match last.filter(|last| last.class == class) {
            Some(last) => Bound::Excluded(last.clone()),
            None => Bound::Included(Place { class: class.into(), last_turn: 0, kind: JobKind::default() }),
        };
        self.heads.range((start, Bound::Unbounded)).next().filter(|head| head.class == class)
    }
}
