//! A provider's limit on tokens a minute.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderValue};

/// Holds a minute's tokens, and refills steadily.
#[derive(Debug)]
pub struct Bucket {
    per_minute: f64,
    left: f64,
    at: Duration,
}

impl Bucket {
    pub fn full(per_minute: u32) -> Self {
        Self { per_minute: per_minute.into(), left: per_minute.into(), at: Duration::ZERO }
    }

    pub fn filled_to(self, share: f64) -> Self {
        Self { left: share * self.per_minute, ..self }
    }

    /// Takes all of `tokens`, or none and says how long they would take to come.
    pub fn take(&mut self, tokens: f64, now: Duration) -> Result<(), Duration> {
        let refill = now.saturating_sub(self.at).as_secs_f64() / 60.0 * self.per_minute;
        (self.left, self.at) = (self.per_minute.min(self.left + refill), now);
        if tokens > self.left {
            return Err(self.until_it_holds(tokens));
        }
        self.left -= tokens;
        Ok(())
    }

    /// OpenAI's limit headers, as of the last `take`.
    pub fn headers(&self, retry_after: Option<Duration>) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert("x-ratelimit-limit-tokens", (self.per_minute as u64).into());
        headers.insert("x-ratelimit-remaining-tokens", (self.left as u64).into());
        let reset = format!("{:.3}s", self.until_it_holds(self.per_minute).as_secs_f64());
        headers.insert("x-ratelimit-reset-tokens", HeaderValue::try_from(reset).expect("a number is a valid header"));
        if let Some(wait) = retry_after {
            headers.insert("retry-after-ms", (wait.as_millis() as u64 + 1).into());
        }
        headers.extend(retry_after.map(|wait| (RETRY_AFTER, HeaderValue::from(wait.as_secs_f64().ceil() as u64))));
        headers
    }

    fn until_it_holds(&self, tokens: f64) -> Duration {
        Duration::from_secs_f64((tokens - self.left) * 60.0 / self.per_minute)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_refills_steadily_up_to_a_minute_and_says_what_is_left() {
        let seconds = Duration::from_secs;
        let mut bucket = Bucket::full(600);
        assert_eq!(bucket.take(600.0, seconds(30)), Ok(()));
        let refusal = bucket.take(175.0, seconds(45)).err();
        assert_eq!(refusal, Some(Duration::from_millis(2500)));

        let headers = bucket.headers(refusal);
        let limits = ["limit", "remaining", "reset"].map(|part| &headers[format!("x-ratelimit-{part}-tokens")]);
        assert_eq!(limits, ["600", "150", "45.000s"]);
        assert_eq!(headers[RETRY_AFTER], "3");
    }
}
