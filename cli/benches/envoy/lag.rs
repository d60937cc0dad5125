//! Shows whether the machine kept up with runs that are played at once.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep_until};

const PROBE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Lag(Vec<Duration>);

impl Lag {
    /// Plays `runs` at once, and meanwhile notes how late timers fire.
    pub async fn during<T>(&mut self, runs: impl Iterator<Item: Future<Output = Result<T>>>) -> Result<Vec<T>> {
        let mut playing = std::pin::pin!(try_join_all(runs));
        loop {
            let due = Instant::now() + PROBE;
            tokio::select! {
                played = &mut playing => return played,
                () = sleep_until(due) => self.0.push(due.elapsed()),
            }
        }
    }

    pub fn print(mut self) {
        self.0.sort();
        if let Some((lag, worst)) = self.0.get(self.0.len() * 99 / 100).zip(self.0.last()) {
            println!("\nThe driver's timers ran {lag:.1?} late at the 99th percentile, and {worst:.0?} at worst.\n");
        }
    }
}
