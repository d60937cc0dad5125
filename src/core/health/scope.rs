//! Whom a piece of evidence about a pool speaks for.

use serde::{Deserialize, Serialize};

use crate::Id;

/// All by which a provider may treat one request otherwise than the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    /// The digest of the caller's own key, if that is what the provider gets. Otherwise `Id::NONE`.
    pub key: Id,
    pub model: Id,
    pub tenant: Id,
}

/// A set of sources. `None` stands for any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scope {
    pub key: Option<Id>,
    pub model: Option<Id>,
    pub tenant: Option<Id>,
}

impl Source {
    pub fn parts(self) -> [Id; 3] {
        [self.key, self.model, self.tenant]
    }

    pub fn alone(self) -> Scope {
        Scope::of(self.parts().map(Some))
    }

    /// Providers keep their limits for each key and model.
    pub fn with_other_tenants(self) -> Scope {
        Scope { tenant: None, ..self.alone() }
    }
}

impl Scope {
    pub const EVERYONE: Scope = Scope { key: None, model: None, tenant: None };

    pub fn of([key, model, tenant]: [Option<Id>; 3]) -> Scope {
        Scope { key, model, tenant }
    }

    pub fn parts(self) -> [Option<Id>; 3] {
        [self.key, self.model, self.tenant]
    }

    pub fn covers(self, source: Source) -> bool {
        self.parts().into_iter().zip(source.parts()).all(|(own, other)| own.is_none_or(|own| own == other))
    }
}
