//! What a pool's replies have shown of the output caps that it takes, where nothing else says.

use serde::{Deserialize, Serialize};

use crate::SortedMap;
use crate::health::Source;
use crate::protocol::CapField;

/// Beyond this, the table starts afresh.
const MAX_SOURCES: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CapRule {
    /// The only field that holds there.
    pub field: Option<CapField>,
    /// It has rejected a large cap that the gate added.
    pub takes_only_small: bool,
}

/// Each tenant learns for itself, so that no reply to one can spoil the requests of another.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CapRules(SortedMap<Source, CapRule>);

impl CapRules {
    pub fn get(&self, source: Source) -> CapRule {
        self.0.get(&source).copied().unwrap_or_default()
    }

    pub fn learn(&mut self, source: Source, shown: CapRule) {
        if self.0.len() >= MAX_SOURCES {
            self.0.clear();
        }
        let known = self.0.get_or_default(source);
        known.field = shown.field.or(known.field);
        known.takes_only_small |= shown.takes_only_small;
    }
}
