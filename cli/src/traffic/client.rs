//! How a caller reads a reply, and when it tries again. It follows the OpenAI and Anthropic SDKs.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use sse_core::{SseDecoder, SseEvent};

use super::answer::ANSWER_ID;
use super::record::{Ending, Try};
use super::workload::Call;
use super::{CALL_ID_HEADER, OUTPUT_TOKENS_HEADER, POOL_HEADER};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// Told to wait for longer, the OpenAI SDK gives up.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);

/// Why no more of a reply will come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Closed,
    Reset,
    OutOfPatience,
    RunEnded,
}

/// One try in progress.
#[derive(Debug)]
pub struct Reading {
    seen: Try,
    streams: bool,
    patience: Option<Duration>,
    last_output: Duration,
    /// Known before the reply has stopped.
    ending: Option<Ending>,
    decoder: SseDecoder,
}

impl Reading {
    pub fn new(now: Duration, call: &Call) -> Self {
        Self {
            seen: Try { sent: now, ..Try::default() },
            streams: call.caller.streams,
            patience: call.caller.patience,
            last_output: now,
            ending: None,
            decoder: SseDecoder::new(),
        }
    }

    /// When the caller hangs up, unless output comes first.
    pub fn gives_up_at(&self) -> Option<Duration> {
        self.patience.map(|patience| self.last_output + patience)
    }

    pub fn head<'a>(&mut self, status: u16, header: impl Fn(&str) -> Option<&'a str>) {
        let number = |name| header(name)?.parse().ok();
        let actions = header("x-weirgate-action").into_iter().flat_map(|list| list.split(','));
        self.seen.status = Some(status);
        self.seen.actions = actions.map(|action| action.trim().to_owned()).collect();
        self.seen.stage = header("x-weirgate-stage").map(str::to_owned);
        self.seen.queued = Duration::from_millis(number("x-weirgate-queue-ms").unwrap_or(0));
        self.seen.retry_after =
            number("retry-after-ms").map(Duration::from_millis).or(number("retry-after").map(Duration::from_secs));
        self.seen.should_retry = header("x-should-retry").and_then(|value| value.parse().ok());
        if status == 202 {
            (self.ending, self.seen.job_url) = (Some(Ending::Deferred), header("location").map(str::to_owned));
        } else if status != 200 {
            let refusal = header("x-weirgate-reason").map(|reason| Ending::Refused(reason.into()));
            self.ending = Some(refusal.unwrap_or(Ending::Failed(status)));
        }
    }

    /// The replies are our own provider's, so their spelling is known and they need not be parsed.
    pub fn piece(&mut self, now: Duration, mut piece: &[u8]) {
        const CAPPED: &str = r#""finish_reason":"length""#;
        self.seen.pieces += 1;
        self.seen.answers = self
            .seen
            .answers
            .or_else(|| String::from_utf8_lossy(piece).split_once(ANSWER_ID)?.1.split_once('"')?.0.parse().ok());
        if !self.streams {
            self.seen.is_cut_short |= String::from_utf8_lossy(piece).contains(CAPPED);
            return;
        }
        while self.ending.is_none()
            && let Some(event) = self.decoder.next(&mut piece)
        {
            match event {
                Ok(SseEvent::Message(message)) if message.data == "[DONE]" => self.ending = Some(Ending::Whole),
                Ok(SseEvent::Message(message)) if message.data.contains(r#""delta":{"content":"#) => {
                    self.last_output = now;
                    self.seen.first_output.get_or_insert(now);
                }
                Ok(SseEvent::Message(message)) if message.data.contains(r#""error":"#) => {
                    self.ending = Some(Ending::Cut);
                }
                Ok(SseEvent::Message(message)) => self.seen.is_cut_short |= message.data.contains(CAPPED),
                Ok(_) => {}
                Err(_) => self.ending = Some(Ending::Cut),
            }
        }
    }

    pub fn stop(mut self, now: Duration, stop: Stop) -> Try {
        self.seen.ended = now;
        self.seen.ending = self.ending.unwrap_or_else(|| match stop {
            Stop::Closed if self.streams => Ending::Truncated,
            Stop::Closed => {
                self.seen.first_output = Some(now);
                Ending::Whole
            }
            Stop::Reset => Ending::Cut,
            Stop::OutOfPatience => Ending::HungUp,
            Stop::RunEnded => Ending::Unfinished,
        });
        self.seen
    }
}

impl Call {
    /// The request's headers, after `earlier_tries` have failed.
    pub fn headers(&self, earlier_tries: usize) -> impl Iterator<Item = (&str, String)> {
        let own =
            [("content-type", "application/json".to_owned()), ("x-stainless-retry-count", earlier_tries.to_string())];
        // Requests whose headers differ would never be batched.
        let for_provider =
            [(CALL_ID_HEADER, self.id.to_string()), (OUTPUT_TOKENS_HEADER, self.output_tokens.to_string())];
        let pool = (POOL_HEADER, self.blind_pool(earlier_tries).to_string());
        let own = own.into_iter().chain(for_provider.into_iter().chain([pool]).filter(|_| !self.caller.embeds));
        let session = self.caller.session_header.zip(self.turn.as_ref().map(|turn| turn.conversation.to_string()));
        self.caller.all_headers().map(|(name, value)| (name, value.to_owned())).chain(own).chain(session)
    }

    /// How long the caller waits before its next try, if it makes one.
    pub fn retry_in(&self, tries: &[Try]) -> Option<Duration> {
        let last = tries.last().filter(|_| tries.len() <= self.caller.retries as usize)?;
        let is_worth_it = match (&last.ending, last.status) {
            (Ending::Whole | Ending::Deferred | Ending::Unfinished, _) => false,
            _ if self.caller.insists_after.is_some() => true,
            // A stream is the application's once its headers have come.
            (_, Some(200)) => !self.caller.streams,
            (_, Some(status)) => last.should_retry.unwrap_or(matches!(status, 408 | 409 | 429 | 500..)),
            (_, None) => true,
        };
        let backoff = || {
            let jitter = SmallRng::seed_from_u64(self.id << 8 | tries.len() as u64).random_range(0.75..=1.0);
            FIRST_BACKOFF.saturating_mul(1 << (tries.len() - 1).min(8)).min(LONGEST_BACKOFF).mul_f64(jitter)
        };
        let told = last.retry_after.filter(|wait| !wait.is_zero());
        let wait = is_worth_it.then(|| told.or(self.caller.insists_after).unwrap_or_else(backoff));
        wait.filter(|wait| *wait <= LONGEST_RETRY_AFTER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::traffic::Caller;

    fn call() -> Call {
        Call::new(Caller { retries: 2, ..Caller::new("interactive", "acme") }, 1)
    }

    fn read(status: u16, headers: &[(&str, &'static str)], body: &str, stop: Stop) -> Try {
        let mut reading = Reading::new(Duration::ZERO, &call());
        reading.head(status, |name| headers.iter().find(|header| header.0 == name).map(|header| header.1));
        body.as_bytes().chunks(7).for_each(|piece| reading.piece(Duration::from_secs(1), piece));
        reading.stop(Duration::from_secs(2), stop)
    }

    #[test]
    fn a_stream_is_whole_only_with_its_end_marker() {
        let text = "data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n";
        for (last, stop, ending) in [
            ("data: [DONE]\n\n", Stop::Closed, Ending::Whole),
            ("", Stop::Closed, Ending::Truncated),
            ("", Stop::Reset, Ending::Cut),
            ("event: error\ndata: {\"error\":{}}\n\ndata: [DONE]\n\n", Stop::Closed, Ending::Cut),
        ] {
            let seen = read(200, &[], &format!("{text}{last}"), stop);
            assert_eq!((&seen.ending, seen.first_output), (&ending, Some(Duration::from_secs(1))));
            assert_eq!(call().retry_in(&[seen]), None, "a stream that has begun is never repeated");
        }
    }

    #[test]
    fn retries_follow_the_status_and_the_headers() {
        let wait = |status, headers, tries| {
            call().retry_in(&vec![read(status, headers, "", Stop::Closed); tries]).map(|wait| wait.as_millis())
        };
        assert!((375..=500).contains(&wait(503, &[], 1).unwrap()));
        assert!((750..=1000).contains(&wait(503, &[], 2).unwrap()));
        assert_eq!(wait(503, &[], 3), None);
        assert_eq!(wait(403, &[], 1), None);
        assert_eq!(wait(429, &[("retry-after", "2"), ("retry-after-ms", "1500")], 1), Some(1500));
        assert_eq!(wait(429, &[("retry-after", "121")], 1), None);
        assert_eq!(wait(429, &[("x-should-retry", "false")], 1), None);
    }
}
