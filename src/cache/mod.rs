//! Replies that all workers share. Each class has a cache of its own, in a fixed set of shared keys.
//!
//! The replies stand on a `shelf`, oldest first. The `index` finds one by its `key`, or says who is fetching it,
//! and `vectors` finds one by its meaning, among those whose question has the same `gist`. Every change is one swap,
//! so a worker may die between any two.

pub mod directives;
pub mod eligibility;
mod gist;
mod index;
pub mod key;
mod shelf;
mod vectors;

pub use self::gist::{Capitals, Gist};
pub use self::index::Lead;
pub use self::shelf::{Entry, MAX_ENTRY_BYTES};
pub use self::vectors::{Meaning, Vector};
use crate::books::Books;
use crate::cell::Cell;
use crate::host::Host;
use crate::id::Id;

/// Part of every key. Raise it with any change to what is stored: builds with different formats then keep apart.
const FORMAT: u32 = 2;

/// One class's cache.
pub struct Store<'a, H> {
    books: &'a Books<H>,
    class: Id,
}

impl<'a, H: Host> Store<'a, H> {
    pub fn of(books: &'a Books<H>, class: Id) -> Self {
        Store { books, class }
    }

    /// Every cache that has held a reply, under this policy or an earlier one.
    pub fn all(books: &'a Books<H>) -> impl Iterator<Item = Self> {
        let classes = common_cell(books, "classes").read::<Vec<Id>>().0;
        classes.into_iter().map(|class| Store::of(books, class))
    }

    pub fn class(&self) -> Id {
        self.class
    }

    fn register(&self) {
        common_cell(self.books, "classes").edit(|classes: &mut Vec<Id>| {
            let is_new = !classes.contains(&self.class);
            classes.push(self.class);
            is_new
        });
    }

    fn cell(&self, name: impl std::fmt::Display) -> Cell<'a, H> {
        common_cell(self.books, format_args!("{:x}/{name}", self.class.number()))
    }
}

fn common_cell<H: Host>(books: &Books<H>, name: impl std::fmt::Display) -> Cell<'_, H> {
    Cell::new(&books.host, books.key(format_args!("cache/{FORMAT}/{name}")))
}
