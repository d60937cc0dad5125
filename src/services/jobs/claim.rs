//! One Envoy's hold on a job's state. A write whose reply was lost may have been made, so it then looks again.

use weirgate_core::{Duration, Instant};

use crate::name::Name;
use crate::record::{self, MAX_LINE_BYTES, Phase, State};
use crate::store::{Client, Result, StoreError, Version};

/// A claim is renewed so many times in `takeover_after`, and is taken over after so many looks that find it unchanged.
pub const BEATS: u64 = 6;
const RETRY_AFTER: Duration = Duration::from_millis(250);
const MOST_CONFLICTS: usize = 4;

pub async fn read_state(store: &Client, name: Name) -> Result<(Option<State>, Version)> {
    let Some(object) = store.peek(&name.state(), MAX_LINE_BYTES).await? else { return Ok((None, None)) };
    Ok((Some(record::decode(object.bytes)?.0), Some(object.etag)))
}

pub struct Claim<'a> {
    store: &'a Client,
    name: Name,
    /// What it will write next. Its `writer` is this claim's own.
    pub state: State,
    version: Version,
    is_in_doubt: bool,
    /// When the last write that succeeded was begun.
    pub written_at: Instant,
}

impl<'a> Claim<'a> {
    /// `state` was read at `version`.
    pub fn new(store: &'a Client, name: Name, state: State, version: Version, token: u128) -> Self {
        let state = State { writer: format!("{token:032x}"), ..state };
        Claim { store, name, state, version, is_in_doubt: false, written_at: Instant::ZERO }
    }

    /// Returns false if another has written the state, and `may_replace` does not hold for what it wrote.
    pub async fn write(&mut self, body: &[u8], may_replace: fn(&Phase) -> bool) -> Result<bool> {
        for _ in 0..MOST_CONFLICTS {
            if std::mem::replace(&mut self.is_in_doubt, true) {
                let (found, version) = read_state(self.store, self.name).await?;
                let is_free = |found: State| found.writer == self.state.writer || may_replace(&found.phase);
                if version != self.version && !found.is_some_and(is_free) {
                    return Ok(false);
                }
                self.version = version;
            }
            self.state.revision = self.state.revision.wrapping_add(1);
            let (began, bytes) = (self.store.bucket.clock.now(), record::encode(&self.state, body));
            if let Some(etag) = self.store.put_if(&self.name.state(), &self.version, bytes).await? {
                (self.version, self.is_in_doubt, self.written_at) = (Some(etag), false, began);
                return Ok(true);
            }
        }
        Err(StoreError::passing("the job kept changing"))
    }

    /// Like `write`, but outlasts the store's outages, for as long as the job could still be read.
    pub async fn insist(&mut self, body: &[u8], may_replace: fn(&Phase) -> bool) -> Result<bool> {
        let terms = &self.store.bucket.terms;
        let (until, mut pause) =
            (self.store.bucket.clock.now() + terms.takeover_after + terms.keep_results, RETRY_AFTER);
        loop {
            match self.write(body, may_replace).await {
                Err(_) if self.store.bucket.clock.now() < until => self.store.bucket.clock.sleep(pause).await,
                written => return written,
            }
            pause = (2 * pause).min(terms.takeover_after / BEATS);
        }
    }
}
