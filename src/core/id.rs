//! Fixed-size names for shared state.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};
use siphasher::sip::SipHasher24;

/// The shell's number for a stream, or the gate's for a subrequest.
pub type RequestId = u64;

/// The digest of a name, so that every worker and every version of a policy agrees on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(u64);

impl Id {
    /// Stands for every name that a full table had no room for.
    pub const OVERFLOW: Id = Id(0);

    /// Stands for no name.
    pub const NONE: Id = Id(1);

    pub fn number(self) -> u64 {
        self.0
    }

    pub fn from_number(number: u64) -> Id {
        Id(number)
    }

    pub fn of(name: &str) -> Id {
        Id(SipHasher24::new().hash(name.as_bytes()))
    }

    /// Of this name and another after it.
    pub fn with(self, name: &str) -> Id {
        Id(SipHasher24::new_with_keys(self.0, 0).hash(name.as_bytes()))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl FromStr for Id {
    type Err = ParseIntError;

    fn from_str(hex: &str) -> Result<Id, ParseIntError> {
        u64::from_str_radix(hex, 16).map(Id)
    }
}

/// In hex where people may read it, and otherwise in eight bytes.
impl Serialize for Id {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() { out.collect_str(self) } else { postcard::fixint::le::serialize(&self.0, out) }
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Id, D::Error> {
        match input.is_human_readable() {
            true => String::deserialize(input)?.parse().map_err(de::Error::custom),
            false => postcard::fixint::le::deserialize(input).map(Id),
        }
    }
}

/// Of several parts, so that no caller can make two lists collide.
pub fn digest(parts: &[&[u8]]) -> [u8; 32] {
    let add = |hash: Sha256, part: &&[u8]| hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part);
    parts.iter().fold(Sha256::new(), add).finalize().0
}
