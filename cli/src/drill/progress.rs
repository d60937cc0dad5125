//! Tells on stderr how far a drill has come.

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, interval_at};

use crate::humanize::time;
use crate::plan::Plan;

const TICK: Duration = Duration::from_millis(250);
const CLEAR_LINE: &str = "\r\x1b[K";

/// Names each event as it starts and ends, until `playing` is done. A terminal also gets a clock.
pub async fn show<T>(plan: &Plan, start: Instant, playing: impl Future<Output = T>) -> T {
    let mut news: Vec<_> = plan.events.iter().map(|event| (event.during.start, event.label.clone())).collect();
    news.extend((!news.is_empty()).then(|| (plan.incident().end, "the incident is over".to_owned())));
    let mut news = news.into_iter().peekable();

    let clear = if io::stderr().is_terminal() { CLEAR_LINE } else { "" };
    let (mut playing, mut ticks) = (pin!(playing), interval_at(start, TICK));
    eprintln!();
    loop {
        tokio::select! {
            played = &mut playing => {
                eprintln!("{clear}");
                return played;
            }
            _ = ticks.tick() => {
                while let Some((at, text)) = news.next_if(|(at, _)| start.elapsed() >= *at) {
                    eprintln!("{clear}{:>7}  {text}", time(at));
                }
                if !clear.is_empty() {
                    eprint!("{clear}{:>7}  of {}", time(start.elapsed().min(plan.length)), time(plan.length));
                }
            }
        }
    }
}
