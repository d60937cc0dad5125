//! How often a caller's conversation with the store is tried again, and when.

use super::name::Name;
use crate::clock::{MILLISECOND, Micros};
use crate::store::{Client, Result, Trouble};

const MOST_RETRIES: u32 = 4;
/// The pause doubles from this, less up to half, so that callers who were told to slow down do not return together.
const FIRST_PAUSE: Micros = 100 * MILLISECOND;

pub struct Retries<'a> {
    store: &'a Client,
    made: u32,
    /// No try begins after this, since the caller would have no time left to hear of it.
    until: Micros,
    random: fastrand::Rng,
}

impl<'a> Retries<'a> {
    /// The store's timeout is the time for which the caller waits.
    pub fn new(store: &'a Client, name: Name) -> Self {
        let until = store.line.now() + store.timeout / 4 * 3;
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

    async fn pause(&mut self, trouble: Trouble) -> Result<()> {
        let longest = FIRST_PAUSE << self.made;
        let pause = self.random.u64(longest / 2..=longest);
        if !trouble.may_pass || self.made == MOST_RETRIES || self.store.line.now() + pause > self.until {
            return Err(trouble);
        }
        self.made += 1;
        self.store.line.sleep(pause).await;
        Ok(())
    }
}
