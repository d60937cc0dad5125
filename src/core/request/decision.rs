//! What was done with a request, and why if it was refused or cut.

use std::fmt;

use crate::Reason;

bitflags::bitflags! {
    /// It prints as `x-weirgate-action` shows it: the names in this order, or `served` if there are none.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Actions: u16 {
        const CAPPED = 1;
        const REDUCED = 1 << 1;
        const REROUTED = 1 << 2;
        const TRANSLATED = 1 << 12;
        const CACHED =  1 << 3;
        const BATCHED = 1 << 4;
        const DEFERRED = 1 << 5;
        const REFUSED = 1 << 6;
        /// It is no inference call, and was sent on with no slot.
        const PASSED = 1 << 7;
        /// It was for one of the gate's own routes.
        const ANSWERED = 1 << 8;
        const ABANDONED = 1 << 9;
        /// Only in observe mode: it would have waited.
        const QUEUED = 1 << 10;
        /// The gate made the call itself, for a job or for the semantic cache.
        const INTERNAL = 1 << 11;
    }
}

impl Actions {
    pub fn only_if(self, holds: bool) -> Actions {
        if holds { self } else { Actions::empty() }
    }
}

impl fmt::Display for Actions {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.is_empty() {
            return out.write_str("served");
        }
        let mut letters = self.iter_names().flat_map(|(name, _)| [','].into_iter().chain(name.chars())).skip(1);
        letters.try_for_each(|letter| fmt::Write::write_char(out, letter.to_ascii_lowercase()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub actions: Actions,
    pub reason: Option<Reason>,
}

impl From<Actions> for Decision {
    fn from(actions: Actions) -> Decision {
        Decision { actions, reason: None }
    }
}

impl Decision {
    pub fn refused(reason: Reason) -> Decision {
        Decision { actions: Actions::REFUSED, reason: Some(reason) }
    }
}
