//! A job's id, which only its caller has, and its name in the store.

use std::fmt;

use hex::FromHex;
use weirgate_core::id::digest;

use crate::store::hmac;

/// A random secret in the store. With it, every Envoy makes the same id of an `Idempotency-Key`, and no one else can.
pub type Salt = [u8; 32];
/// Groups a tenant's jobs in a listing.
pub type TenantTag = [u8; 4];

fn start<const N: usize>(hash: [u8; 32]) -> [u8; N] {
    std::array::from_fn(|at| hash[at])
}

/// Who may see a job. It is never stored.
#[derive(Clone, Copy)]
pub struct Owner {
    pub tag: TenantTag,
    proof: [u8; 32],
}

impl Owner {
    /// `key` is the caller's API key where no tenant tells callers apart, and else empty.
    pub fn new(tenant: &str, key: &str) -> Owner {
        Owner { tag: start(digest(&[tenant.as_bytes()])), proof: digest(&[tenant.as_bytes(), key.as_bytes()]) }
    }

    pub fn id_for_key(&self, salt: &Salt, idempotency_key: &str) -> JobId {
        JobId(start(hmac(salt, &digest(&[b"key", &self.proof, idempotency_key.as_bytes()]))))
    }

    pub fn new_id(&self, salt: &Salt, nonce: u128) -> JobId {
        JobId(start(hmac(salt, &digest(&[b"nonce", &self.proof, &nonce.to_le_bytes()]))))
    }

    /// The same id gives another owner another name, under which there is no job.
    pub fn name(&self, id: JobId) -> Name {
        Name { tag: self.tag, hash: start(digest(&[&self.proof, &id.0])) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct JobId([u8; 16]);

impl JobId {
    pub fn parse(text: &str) -> Option<JobId> {
        FromHex::from_hex(text).ok().map(JobId)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub tag: TenantTag,
    hash: [u8; 16],
}

impl Name {
    pub const REQUESTS: &str = "requests";
    pub const STATES: &str = "states";

    pub fn parse(text: &str) -> Option<Name> {
        let (tag, hash) = text.split_once('-')?;
        Some(Name { tag: FromHex::from_hex(tag).ok()?, hash: FromHex::from_hex(hash).ok()? })
    }

    /// For chances that should differ from job to job.
    pub fn seed(&self) -> u64 {
        u128::from_le_bytes(self.hash) as u64
    }

    pub fn request(&self) -> String {
        format!("{}/{self}", Self::REQUESTS)
    }

    pub fn state(&self) -> String {
        format!("{}/{self}", Self::STATES)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}", hex::encode(self.tag), hex::encode(self.hash))
    }
}
