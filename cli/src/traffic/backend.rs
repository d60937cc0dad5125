//! What a simulated provider answers and when, given the time, its load and its faults.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use super::answer::{Answer, End, Output};
use super::bucket::Bucket;
use super::fault::{Effect, Fault};
use super::pace::Pace;
use super::record::Attempt;
use super::server::{Reader, Server};

/// Later attempts are answered, but not recorded.
const MAX_ATTEMPTS: usize = 1 << 22;

#[derive(Clone, Debug, PartialEq)]
pub struct Behaviour {
    /// Beyond them it answers 429, unless it is a replica.
    pub slots: usize,
    pub pace: Pace,
    /// With none, it has no prompt cache and reads at once.
    pub server: Option<Server>,
    /// The share of a minute's tokens that is left at the start.
    pub tokens_at_start: f64,
    /// A call pays for its uncached prompt and its whole answer when it arrives, and replies tell what is left.
    pub tokens_per_minute: Option<u32>,
    pub faults: Vec<Fault>,
    /// Decides which calls a fault touches.
    pub seed: u64,
}

impl Behaviour {
    pub fn healthy(slots: usize, pace: Pace) -> Self {
        Self { slots, pace, server: None, tokens_at_start: 1.0, tokens_per_minute: None, faults: Vec::new(), seed: 0 }
    }
}

/// A request as it reaches the provider.
#[derive(Clone, Copy, Debug)]
pub struct Ask<'a> {
    pub call_id: u64,
    pub model: &'a str,
    pub input_tokens: u32,
    /// Each message, as a hash of its text and its size.
    pub prompt: &'a [(u64, u32)],
    pub signs_thinking: bool,
    /// The length of the answer if nothing caps it.
    pub output_tokens: u32,
    pub max_tokens: Option<u32>,
    /// In place of the provider's usual one.
    pub pace: Option<Pace>,
}

#[derive(Debug)]
pub struct Backend {
    behaviour: Behaviour,
    bucket: Option<Bucket>,
    reader: Option<Reader>,
    chance: StdRng,
    active: usize,
    attempts: Vec<Attempt>,
}

impl Backend {
    pub fn new(behaviour: Behaviour) -> Self {
        Self {
            bucket: behaviour.tokens_per_minute.map(|rate| Bucket::full(rate).filled_to(behaviour.tokens_at_start)),
            reader: behaviour.server.map(Reader::new),
            chance: StdRng::seed_from_u64(behaviour.seed),
            active: 0,
            attempts: Vec::new(),
            behaviour,
        }
    }

    pub fn has_cache(&self) -> bool {
        self.reader.is_some()
    }

    /// In order of arrival.
    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts
    }

    pub fn begin(&mut self, now: Duration, ask: Ask) -> Answer {
        let faults = self.behaviour.faults.iter().filter(|fault| fault.during.contains(&now));
        let effects: Vec<_> =
            faults.filter(|fault| self.chance.random_bool(fault.share)).map(|fault| fault.effect).collect();
        let mut output = self.output(ask, &effects);
        let mut headers = HeaderMap::new();
        let cached = self.reader.as_ref().map_or(0, |reader| reader.cached(ask.prompt).min(ask.input_tokens));
        let status = self.admit(now, ask.input_tokens - cached + output.tokens, &effects, &mut headers);

        let is_served = status.is_success();
        self.active += usize::from(is_served);
        output.attempt = self.attempts.len();
        if let Some(reader) = self.reader.as_mut().filter(|_| is_served) {
            let (uncached, slots) = (ask.input_tokens - cached, self.behaviour.slots);
            reader.keep(ask.prompt);
            output.pace.first_output += reader.read(now, output.attempt, uncached, output.duration(), slots);
            output.cached_tokens = reader.server.reports_cache.then_some(cached);
        }
        if output.attempt < MAX_ATTEMPTS {
            self.attempts.push(Attempt {
                call_id: ask.call_id,
                pool: 0,
                model: ask.model.to_owned(),
                from: now,
                until: (!is_served).then_some(now),
                status: status.as_u16(),
                is_broken: is_served && output.end != End::Whole,
                is_capped: is_served && output.is_capped,
                input_tokens: if is_served { ask.input_tokens } else { 0 },
                cached_tokens: if is_served { cached } else { 0 },
                output_tokens: if is_served { output.tokens } else { 0 },
                cost: 0.0,
            });
        }
        Answer { status, headers, output: is_served.then_some(output) }
    }

    /// Frees the slot, whether the answer has ended or the other side has hung up. Only what was sent is billed.
    pub fn end(&mut self, now: Duration, output: &Output) {
        self.active -= 1;
        self.reader.iter_mut().for_each(|reader| reader.end(output.attempt));
        if let Some(attempt) = self.attempts.get_mut(output.attempt) {
            attempt.until = Some(now);
            attempt.output_tokens = output.pace.tokens_by(now.saturating_sub(attempt.from), output.tokens);
        }
    }

    fn admit(&mut self, now: Duration, tokens: u32, effects: &[Effect], headers: &mut HeaderMap) -> StatusCode {
        for effect in effects {
            let (status, retry_after) = match *effect {
                Effect::Error { status, retry_after } => (status, retry_after),
                Effect::Throttle { capacity, retry_after }
                    if self.active >= (self.behaviour.slots as f64 * capacity).round() as usize =>
                {
                    (StatusCode::TOO_MANY_REQUESTS, retry_after)
                }
                _ => continue,
            };
            if let Some(wait) = retry_after {
                headers.insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
                headers.insert("retry-after-ms", (wait.as_millis() as u64).into());
            }
            return status;
        }
        let mut pay = |bucket: &mut Bucket| {
            let paid = bucket.take(tokens.into(), now);
            *headers = bucket.headers(paid.err());
            paid.is_ok()
        };
        let queues = self.behaviour.server.is_some_and(|server| server.is_replica);
        let has_room = (queues || self.active < self.behaviour.slots) && self.bucket.as_mut().is_none_or(&mut pay);
        if has_room { StatusCode::OK } else { StatusCode::TOO_MANY_REQUESTS }
    }

    fn output(&self, ask: Ask, effects: &[Effect]) -> Output {
        let tokens = ask.output_tokens.min(ask.max_tokens.unwrap_or(u32::MAX));
        let mut output = Output {
            pace: ask.pace.unwrap_or(self.behaviour.pace),
            tokens,
            end: End::Whole,
            attempt: 0,
            call_id: ask.call_id,
            model: Value::from(ask.model).to_string(),
            is_capped: tokens < ask.output_tokens,
            usage: (ask.input_tokens, tokens),
            cached_tokens: None,
            signs_thinking: ask.signs_thinking,
        };
        for effect in effects {
            match *effect {
                Effect::Slow { first_output } => output.pace.first_output = first_output,
                Effect::ErrorEvent => (output.tokens, output.end) = (0, End::ErrorEvent),
                Effect::Reset => (output.tokens, output.end) = (0, End::Reset),
                Effect::Silence => (output.tokens, output.end) = (0, End::Silence),
                Effect::Stall => (output.tokens, output.end) = (tokens.div_ceil(2), End::Silence),
                Effect::Cut => (output.tokens, output.end) = (tokens.div_ceil(2), End::Reset),
                Effect::Underreport => output.usage = (ask.input_tokens.div_ceil(10), tokens.div_ceil(10)),
                Effect::Throttle { .. } | Effect::Error { .. } => {}
            }
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASK: Ask = Ask {
        call_id: 1,
        model: "big",
        input_tokens: 7,
        prompt: &[],
        signs_thinking: false,
        output_tokens: 95,
        max_tokens: None,
        pace: None,
    };
    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    fn backend(slots: usize, share: f64, effect: Effect) -> Backend {
        let faults = vec![Fault { during: ms(1000)..ms(2000), share, effect }];
        Backend::new(Behaviour { faults, ..Behaviour::healthy(slots, Pace::TYPICAL) })
    }

    #[test]
    fn a_throttle_takes_slots_away_only_while_it_lasts() {
        let mut backend = backend(4, 1.0, Effect::Throttle { capacity: 0.5, retry_after: Some(ms(1500)) });
        let answers = [999, 1000, 1999, 2000, 2001, 2002].map(|at| backend.begin(ms(at), ASK));
        assert_eq!(answers.each_ref().map(|answer| answer.status.as_u16()), [200, 200, 429, 200, 200, 429]);
        assert_eq!([&answers[2].headers[RETRY_AFTER], &answers[2].headers["retry-after-ms"]], ["2", "1500"]);
    }

    #[test]
    fn a_fault_touches_its_share_of_calls() {
        let mut backend = backend(1000, 0.3, Effect::Reset);
        let resets = (0..1000).filter(|_| backend.begin(ms(1500), ASK).output.unwrap().end == End::Reset).count();
        assert!((250..350).contains(&resets), "{resets}");
    }

    #[test]
    fn only_what_was_sent_is_billed() {
        let mut backend = backend(1, 1.0, Effect::Stall);
        for (from, until, max_tokens) in [(0, 49, None), (100, 260, None), (300, 999, Some(20)), (1000, 9000, None)] {
            let output = backend.begin(ms(from), Ask { max_tokens, ..ASK }).output.unwrap();
            backend.end(ms(until), &output);
        }
        let billed: Vec<_> = backend.attempts().iter().map(|seen| (seen.output_tokens, seen.is_capped)).collect();
        assert_eq!(billed, [(0, false), (30, false), (20, true), (48, false)]);
    }
}
