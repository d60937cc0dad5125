//! `Cache-Control` and `Age`, as RFC 9111 defines them.

use weirgate_core::{Duration, Headers, SECOND};

/// What a greater number of seconds is read as.
const MOST_SECONDS: u64 = 1 << 31;

/// Those of a request or of a reply. Of two that conflict, the stricter holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Directives {
    pub no_store: bool,
    pub no_cache: bool,
    pub only_if_cached: bool,
    pub max_age: Option<Duration>,
    pub shared_max_age: Option<Duration>,
    pub min_fresh: Duration,
}

impl Directives {
    pub fn of(headers: &Headers) -> Directives {
        let mut found = Directives::default();
        for line in headers.all("cache-control") {
            members(&String::from_utf8_lossy(line).to_ascii_lowercase()).for_each(|member| found.add(member));
        }
        found
    }

    /// An argument that cannot be read allows no stored reply.
    fn add(&mut self, member: &str) {
        let (name, argument) = member.split_once('=').unwrap_or((member, ""));
        let span = seconds(argument.trim().trim_matches('"'));
        let lower = |limit: Option<Duration>| limit.into_iter().chain([span.unwrap_or(Duration::ZERO)]).min();
        match name.trim() {
            "no-store" => self.no_store = true,
            "no-cache" => self.no_cache = true,
            "only-if-cached" => self.only_if_cached = true,
            "max-age" => self.max_age = lower(self.max_age),
            "s-maxage" => self.shared_max_age = lower(self.shared_max_age),
            "min-fresh" => self.min_fresh = self.min_fresh.max(span.unwrap_or(MOST_SECONDS * SECOND)),
            _ => {}
        }
    }

    /// Whether a request with these could take any stored reply.
    pub fn allow_reuse(&self) -> bool {
        !self.no_cache && self.max_age != Some(Duration::ZERO) && (!self.no_store || self.only_if_cached)
    }
}

/// How old a reply was when it came, if it came from another cache.
pub fn age(headers: &Headers) -> Duration {
    headers.text("age").and_then(|ages| seconds(members(ages).next()?.trim())).unwrap_or(Duration::ZERO)
}

fn seconds(text: &str) -> Option<Duration> {
    let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| text.parse().unwrap_or(MOST_SECONDS).min(MOST_SECONDS) * SECOND)
}

/// Splits a list at the commas that are not in quotes.
fn members(list: &str) -> impl Iterator<Item = &str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    list.split(move |letter| {
        if !std::mem::take(&mut is_escaped) {
            is_quoted ^= letter == '"';
            is_escaped = is_quoted && letter == '\\';
        }
        letter == ',' && !is_quoted
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_form_of_a_directive() {
        let none = Directives::default();
        let max_age = |seconds| Directives { max_age: Some(seconds * SECOND), ..none };
        for (lines, expected) in [
            (&["No-Store ,, NO-CACHE"][..], Directives { no_store: true, no_cache: true, ..none }),
            (&["max-age=\"7\""], max_age(7)),
            (&["max-age=9", "max-stale, max-age=8, max-age=10"], max_age(8)),
            (&["max-age=99999999999999999999999"], max_age(MOST_SECONDS)),
            (&["max-age=-1"], max_age(0)),
            (&["max-age"], max_age(0)),
            (&[r#"note="a\", no-store", only-if-cached"#], Directives { only_if_cached: true, ..none }),
            (&["no-stores, x-no-cache"], none),
        ] {
            assert_eq!(Directives::of(&lines.iter().map(|line| ("cache-control", line)).collect()), expected);
        }
    }
}
