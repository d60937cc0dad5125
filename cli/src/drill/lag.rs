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

    pub fn p99(&mut self) -> Option<Duration> {
        self.0.sort();
        self.0.get(self.0.len() * 99 / 100).copied()
    }

    pub fn print(mut self) {
        if let Some((lag, worst)) = self.p99().zip(self.0.last()) {
            println!("\nThe driver's timers ran {lag:.1?} late at the 99th percentile, and {worst:.0?} at worst.\n");
        }
    }
}
