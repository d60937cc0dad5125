//! The prompts that a pool is still reading, and how fast it reads.
//!
//! The time to a first output is fitted to the call's own uncached tokens, and to those that were ahead of it. Where
//! the second matters, the pool reads prompts in turn, as one server does. A large provider reads them side by side.

use serde::{Deserialize, Serialize};

use super::claim::TicketId;
use crate::regression::Regression;
use crate::{Duration, Instant, SECOND};

/// In microseconds for each token: until a pool has shown its speed, and at the least.
const FIRST_GUESS: f64 = 100.0;
const FASTEST: f64 = 10.0;
/// A pool reads in turn if a token ahead of a call costs at least this part of what one of its own does.
const IN_TURN: f64 = 0.25;
/// A finding must be this many standard errors clear of chance.
const SURE: f64 = 3.0;
/// A stream that is this many times slower than even a cold read is waiting for something else.
const LONGEST_READ: f64 = 3.0;
const MAX_READS: usize = 256;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Read {
    ticket: TicketId,
    tokens: u32,
    priority: u32,
    /// It counts as read by then, even with no word.
    until: Instant,
}

/// In microseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Speed {
    base: f64,
    per_token: f64,
    per_token_ahead: f64,
    per_token_written: f64,
}

/// The pool's state when a call started.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReadStart {
    pub ahead: u32,
    busy: Duration,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Prefill {
    reads: Vec<Read>,
    /// All the time for which it has had something to read, as of `busy_at`.
    busy: Duration,
    busy_at: Instant,
    fit: Regression,
    speed: Option<Speed>,
    pub reads_in_turn: bool,
}

impl Prefill {
    fn unread(&self, now: Instant) -> impl Iterator<Item = &Read> {
        self.reads.iter().filter(move |read| now < read.until)
    }

    /// Uncached tokens in flight.
    pub fn backlog(&self, now: Instant) -> u32 {
        self.unread(now).fold(0, |sum, read| sum.saturating_add(read.tokens))
    }

    pub fn time_to_read(&self, tokens: u32) -> Duration {
        Duration::from_micros_f64(self.speed.map_or(FIRST_GUESS, |speed| speed.per_token) * f64::from(tokens))
    }

    fn base(&self) -> Duration {
        Duration::from_micros_f64(self.speed.map_or(0.0, |speed| speed.base))
    }

    /// Set if a prompt of `tokens` would only wait there, behind its own class or a higher one: until when at most.
    pub fn occupied_until(&self, tokens: u32, priority: u32, now: Instant) -> Option<Instant> {
        let ahead = || self.unread(now).filter(|read| self.reads_in_turn && read.priority <= priority);
        let backlog = ahead().fold(0, |sum: u32, read| sum.saturating_add(read.tokens));
        let is_long = self.time_to_read(backlog) > self.base() + self.time_to_read(tokens) / 4;
        ahead().map(|read| read.until).min().filter(|_| is_long)
    }

    fn advance(&mut self, now: Instant) {
        let until = self.reads.iter().map(|read| read.until).max().unwrap_or_default();
        (self.busy, self.busy_at) = (self.busy + (until.min(now) - self.busy_at), now);
        self.reads.retain(|read| now < read.until);
    }

    /// `whole` is the size of a stream's prompt. A plain call never shows when it has been read.
    pub fn start(
        &mut self,
        ticket: TicketId,
        tokens: u32,
        whole: Option<u32>,
        priority: u32,
        now: Instant,
    ) -> ReadStart {
        self.advance(now);
        let ahead = self.backlog(now);
        let time = |own: u32| self.base() + self.time_to_read(own.saturating_add(ahead));
        let lasts = whole.map_or(time(tokens), |whole| time(whole).mul_f64(LONGEST_READ).max(SECOND));
        if self.reads.len() < MAX_READS {
            self.reads.push(Read { ticket, tokens, priority, until: now + lasts });
        }
        ReadStart { ahead, busy: self.busy }
    }

    pub fn finish(&mut self, ticket: TicketId, now: Instant) {
        self.advance(now);
        self.reads.retain(|read| read.ticket != ticket);
    }

    /// For how long it has had something to read since then. Call after `finish`.
    pub fn busy_since(&self, start: ReadStart) -> Duration {
        self.busy - start.busy
    }

    /// How many tokens more than `tokens` a call seems to have read. `None` if the pool's speed is not known.
    pub fn excess(&self, start: ReadStart, tokens: u32, written: u32, took: Duration) -> Option<f64> {
        let speed = self.speed.filter(|speed| speed.per_token > FASTEST)?;
        // In doubt it had to wait for all that was ahead.
        let per_token_ahead = if self.reads_in_turn { speed.per_token } else { speed.per_token_ahead };
        let waiting = per_token_ahead * f64::from(start.ahead) + speed.per_token_written * f64::from(written);
        Some((took.as_micros_f64() - speed.base - waiting) / speed.per_token - f64::from(tokens))
    }

    /// `written` is the output that had to be whole before the caller got any.
    pub fn learn(&mut self, start: ReadStart, tokens: u32, written: u32, took: Duration) {
        // Thousands of tokens and milliseconds keep the sums small, and give microseconds for each token.
        let [own, ahead, written] = [tokens, start.ahead, written].map(|tokens| f64::from(tokens) / 1000.0);
        self.fit.add([1.0, own, ahead, written], took.as_micros_f64() / 1000.0);
        let Some([base, own, ahead, written]) = self.fit.solve() else { return };
        if own.value > SURE * own.error || own.value + SURE * own.error < FASTEST {
            let per_token = own.value.max(FASTEST);
            self.speed = Some(Speed {
                base: (1000.0 * base.value).max(0.0),
                per_token,
                per_token_ahead: ahead.value.max(0.0).min(per_token),
                per_token_written: written.value.max(0.0),
            });
        }
        // Evictions blur the fit just when it is needed, so only a clear finding replaces the last.
        let Some(least) = self.speed.map(|speed| IN_TURN * speed.per_token) else { return };
        if ahead.value > least.max(SURE * ahead.error) || ahead.value + SURE * ahead.error < least {
            self.reads_in_turn = ahead.value > least;
        }
    }
}
