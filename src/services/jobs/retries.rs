//! How often a caller's conversation with the store is tried again, and when.

use weirgate_core::{Backoff, Duration, Instant};

use crate::name::Name;
use crate::store::{Client, Result, StoreError};

const MOST_RETRIES: u32 = 4;
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::MAX };

pub struct Retries<'a> {
    store: &'a Client,
    made: u32,
    /// No try begins after this, since the caller would have no time left to hear of it.
    until: Instant,
    random: fastrand::Rng,
}

impl<'a> Retries<'a> {
    /// The store's timeout is the time for which the caller waits.
    pub fn new(store: &'a Client, name: Name) -> Self {
        let until = store.bucket.clock.now() + store.timeout / 4 * 3;
        Retries { store, made: 0, until, random: fastrand::Rng::with_seed(name.seed()) }
    }

    /// Runs `attempt` until it succeeds, or its trouble is final.
    pub async fn run<T>(mut self, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        loop {
            match attempt().await {
                Ok(found) => return Ok(found),
                Err(trouble) => self.pause(trouble).await?,
            }
        }
    }

    async fn pause(&mut self, trouble: StoreError) -> Result<()> {
        let pause = BACKOFF.jittered(self.made, &mut self.random);
        if !trouble.may_pass || self.made == MOST_RETRIES || self.store.bucket.clock.now() + pause > self.until {
            return Err(trouble);
        }
        self.made += 1;
        self.store.bucket.clock.sleep(pause).await;
        Ok(())
    }
}
