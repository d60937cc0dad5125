//! Where each class's cache lies in the shared data.

use std::fmt::Display;

use weirgate_core::Id;
use weirgate_core::host::{SharedCell, SharedData};

/// Part of every key. Raise it with any change to what is stored: builds with different formats then keep apart.
const FORMAT: u32 = 5;

/// One class's cache.
pub struct Store<'a> {
    pub(super) shared: &'a SharedData,
    class: Id,
}

impl<'a> Store<'a> {
    pub fn of(shared: &'a SharedData, class: Id) -> Self {
        Store { shared, class }
    }

    /// Every cache that has held a reply, under this policy or an earlier one.
    pub fn all(shared: &'a SharedData) -> impl Iterator<Item = Self> {
        let classes = common_cell(shared, "classes").read::<Vec<Id>>().0;
        classes.into_iter().map(|class| Store::of(shared, class))
    }

    pub fn class(&self) -> Id {
        self.class
    }

    pub(super) fn register(&self) {
        common_cell(self.shared, "classes").edit(|classes: &mut Vec<Id>| {
            let is_new = !classes.contains(&self.class);
            classes.push(self.class);
            is_new
        });
    }

    pub(super) fn cell(&self, name: impl Display) -> SharedCell {
        common_cell(self.shared, format_args!("{:x}/{name}", self.class.number()))
    }
}

pub(super) fn common_cell(shared: &SharedData, name: impl Display) -> SharedCell {
    shared.cell(format_args!("cache/{FORMAT}/{name}"))
}
