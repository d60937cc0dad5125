//! Shows whether the machine kept up with a run.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

const PROBE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Lag(Vec<Duration>);

impl Lag {
    /// Notes how late timers fire until `playing` is done.
    pub async fn during<T>(&mut self, playing: impl Future<Output = T>) -> T {
        let mut playing = pin!(playing);
        loop {
            let due = Instant::now() + PROBE;
            tokio::select! {
                played = &mut playing => return played,
                () = sleep_until(due) => self.0.push(due.elapsed()),
            }
        }
    }

    pub fn worst(&self) -> Option<Duration> {
        self.0.iter().copied().max()
    }

    pub fn print(mut self) {
        self.0.sort();
        if let Some((lag, worst)) = self.0.get(self.0.len() * 99 / 100).zip(self.0.last()) {
            println!("\nThe driver's timers ran {lag:.1?} late at the 99th percentile, and {worst:.0?} at worst.\n");
        }
    }
}
