//! What makes two requests the same. Everything counts, unless it is known not to reach the answer.

use std::io::{BufWriter, Write};

use serde::{Deserialize, Serialize};
use weirgate_core::policy::{Cache, Model, Policy};
use weirgate_core::protocol::incidental_headers::{is_incidental, names_caller};
use weirgate_core::protocol::request::Wording;
use weirgate_core::{Headers, sorted};

/// The hash uses vector instructions only on pieces of several kilobytes.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CacheKey([u8; 32]);

impl CacheKey {
    pub fn start(self) -> u64 {
        u64::from_le_bytes(self.0.first_chunk().copied().unwrap_or_default())
    }
}

/// A key in the making. Each part goes in with its length, so that no two lists of parts read alike.
#[derive(Clone, Default)]
pub struct KeyBuilder(blake3::Hasher);

impl KeyBuilder {
    pub fn with(mut self, part: impl AsRef<[u8]>) -> KeyBuilder {
        self.0.update(&(part.as_ref().len() as u64).to_le_bytes()).update(part.as_ref());
        self
    }

    /// A new policy may give a model's name to another model.
    pub fn with_model(self, policy: &Policy, model: &Model, name: &str) -> KeyBuilder {
        model.deployments.iter().fold(self, |key, deployment| {
            let pool = &policy.pools[deployment.pool];
            let url = pool.url.as_ref().map(ToString::to_string).unwrap_or_default();
            let credential = pool.credential.as_ref().map(|credential| credential.name()).unwrap_or_default();
            key.with(&pool.cluster).with(url).with(credential).with(deployment.upstream_name.as_deref().unwrap_or(name))
        })
    }

    /// With the path and the query. The caller's key counts whatever the policy says.
    pub fn with_headers(self, headers: &Headers, terms: &Cache) -> KeyBuilder {
        let is_ignored = |name: &str| is_incidental(name) || terms.ignored_headers.iter().any(|own| own == name);
        let counts = |name: &str| !is_ignored(name) || names_caller(name);
        let mut counted: Vec<_> = headers.iter().filter(|(name, _)| counts(&String::from_utf8_lossy(name))).collect();
        sorted::sort_by_key(&mut counted, |(name, _)| *name);
        let start = self.with((counted.len() as u64).to_le_bytes());
        counted.into_iter().fold(start, |draft, (name, value)| draft.with(name).with(value))
    }

    /// `holes` are strings of the body to leave out.
    pub fn finish(mut self, body: &Wording, holes: &[&str]) -> CacheKey {
        let mut pieces = BufWriter::with_capacity(PIECE_BYTES, &mut self.0);
        body.spell(holes, |bytes| _ = pieces.write_all(bytes));
        drop(pieces);
        CacheKey(self.0.finalize().into())
    }
}
