//! A body's output caps: those that it gives, and where one can be written.

use super::json::{Place, Splice};
use crate::protocol::cap_field::CapPlace;

/// One of Chat's two fields.
#[derive(Debug)]
pub struct ChatField {
    pub value: Place,
    /// Set if the field is there, even as `null`.
    pub is_present: bool,
    pub is_given: bool,
    /// `None` also for a name that is spelled with escapes.
    pub key: Option<Place>,
}

#[derive(Debug, Default)]
pub struct Caps {
    /// Every cap that it gives (`None` means no limit), or else the place for one.
    pub all: Vec<(Place, Option<u64>)>,
    /// By `CapField`. Which of them a server reads is known only once the pool is.
    pub chat: Option<Box<[ChatField; 2]>>,
    /// The model writes, and the gate knows of no field that would limit it.
    pub is_unlimited: bool,
}

impl Caps {
    pub fn unlimited() -> Caps {
        Caps { is_unlimited: true, ..Caps::default() }
    }

    fn lacks_chat_cap(&self) -> bool {
        self.chat.as_ref().is_some_and(|fields| fields.iter().all(|field| !field.is_given))
    }

    /// Servers differ on which of two caps wins.
    pub fn highest(&self) -> Option<u64> {
        let start = (!self.is_unlimited && !self.lacks_chat_cap()).then_some(0)?;
        self.all.iter().try_fold(start, |most, (_, cap)| cap.map(|cap| cap.max(most)))
    }

    pub fn can_be_set(&self) -> bool {
        !self.all.is_empty() || self.chat.is_some()
    }

    /// Whether a cap can hold only if the gate writes it into a field that the caller did not use.
    pub fn needs_field(&self, place: CapPlace) -> bool {
        let is_missing = |fields: &[ChatField; 2]| !fields[place.field as usize].is_given;
        self.lacks_chat_cap() || place.is_only && self.chat.as_deref().is_some_and(is_missing)
    }

    pub fn splices(&self, limit: u64, place: CapPlace) -> Vec<Splice> {
        let too_high = || self.all.iter().filter(|(_, cap)| cap.is_none_or(|cap| cap > limit));
        let Some(fields) = self.chat.as_deref().filter(|_| self.needs_field(place)) else {
            return too_high().map(|(place, _)| place.put(limit)).collect();
        };
        let (own, other) = (&fields[place.field as usize], &fields[place.field.other() as usize]);
        // The two names change places, since some servers reject a body that gives both.
        let written = match other.key.as_ref().filter(|_| other.is_given && own.is_present == own.key.is_some()) {
            Some(key) => {
                [Some(key.put(place.field.name())), own.key.as_ref().map(|key| key.put(place.field.other().name()))]
            }
            None => [Some(own.value.put(limit)), None],
        };
        too_high().map(|(place, _)| place.put(limit)).chain(written.into_iter().flatten()).collect()
    }
}
