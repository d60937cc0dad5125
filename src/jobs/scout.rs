//! A runner's rounds: it checks the store, lists the jobs, reads what is new and sweeps away what is old.

use std::rc::Rc;

use hashbrown::HashMap;

use super::backlog::{Backlog, Pending};
use super::board::{Board, Soundness};
use super::name::{Name, Salt};
use super::record::Request;
use super::{call_timeout, probe, survey};
use crate::books::Books;
use crate::clock::{MILLISECOND, MINUTE, Micros, SECOND};
use crate::fetch::{FetchId, Fetched};
use crate::host::Host;
use crate::store::{Bucket, Result, Task, Trouble};

/// The pause after a listing, for each of its pages. It doubles while they bring no news.
const LEAST_PAUSE: Micros = 500 * MILLISECOND;
const LONGEST_RETRY: Micros = 4 * SECOND;
const UNSOUND_PAUSE: Micros = MINUTE;
const LONGEST_SWEEP_PAUSE: Micros = 5 * MINUTE;
const READS_AT_ONCE: usize = 4;

/// Something that is done again and again, one at a time.
struct Round<T> {
    task: Option<Task<Result<T>>>,
    ended_at: Micros,
    pause: Micros,
}

impl<T> Default for Round<T> {
    fn default() -> Self {
        Round { task: None, ended_at: 0, pause: 0 }
    }
}

impl<T> Round<T> {
    fn advance<H: Host>(
        &mut self,
        books: &Books<H>,
        fetched: &mut HashMap<FetchId, Fetched>,
        start: impl FnOnce() -> Task<Result<T>>,
    ) -> Option<Result<T>> {
        if self.task.is_none() && books.now() >= self.ended_at + self.pause {
            self.task = Some(start());
        }
        let result = self.task.as_mut()?.advance(books, fetched)?;
        (self.task, self.ended_at) = (None, books.now());
        Some(result)
    }
}

type Reading = Task<Result<Option<Result<Request>>>>;

#[derive(Default)]
pub struct Scout {
    pub is_store_sound: bool,
    probing: Round<std::result::Result<Salt, &'static str>>,
    listing: Round<Vec<Name>>,
    sweeping: Round<u32>,
    reading: Vec<(Name, Reading)>,
    /// `Board::added` when the last listing began.
    added: u64,
    pages: u64,
    /// A job's write may come after the first listing that follows it.
    is_expecting: bool,
    has_listing_failed: bool,
}

/// What a scout works with, in one poll.
pub struct Ground<'a, H> {
    pub books: &'a Books<H>,
    pub fetched: &'a mut HashMap<FetchId, Fetched>,
    pub bucket: &'a Rc<Bucket>,
    pub board: &'a str,
    pub nonce: u128,
}

impl Scout {
    /// Call with `Board::added`, so that this Envoy's own jobs are found soon.
    pub fn expect(&mut self, added: u64) {
        if added != self.added {
            (self.listing.pause, self.is_expecting) = (LEAST_PAUSE * self.pages, true);
        }
    }

    pub fn advance<H: Host>(&mut self, ground: &mut Ground<H>, backlog: &mut Backlog) {
        if !self.is_store_sound {
            self.probe(ground);
        }
        if self.is_store_sound {
            self.list(ground, backlog);
            self.read(ground, backlog);
            self.sweep(ground);
        }
    }

    fn probe<H: Host>(&mut self, Ground { books, fetched, bucket, board, nonce }: &mut Ground<H>) {
        let start = || bucket.talk(call_timeout(bucket), |store| probe::probe(store, *nonce));
        let Some(found) = self.probing.advance(books, fetched, start) else { return };
        let soundness = match found {
            Ok(Ok(salt)) => Soundness::Sound(salt),
            Ok(Err(header)) => {
                log::error!("weirgate: the store ignores `{header}`, so jobs could run twice; nothing is deferred");
                Soundness::IgnoresConditions
            }
            Err(trouble) => {
                bucket.trouble.replace(Some(trouble));
                Soundness::Down
            }
        };
        self.is_store_sound = matches!(soundness, Soundness::Sound(_));
        self.probing.pause = match soundness {
            Soundness::Down => (2 * self.probing.pause).clamp(LEAST_PAUSE / 2, LONGEST_RETRY),
            _ => UNSOUND_PAUSE,
        };
        // What an earlier runner found stands until the store says otherwise.
        Board::change(&books.host, board, |board| {
            if soundness != Soundness::Down || board.soundness == Soundness::Unknown {
                board.soundness = soundness;
            }
        });
    }

    fn list<H: Host>(&mut self, Ground { books, fetched, bucket, board, .. }: &mut Ground<H>, backlog: &mut Backlog) {
        // No job is started after a call has failed, until one succeeds.
        if bucket.trouble.borrow().is_some() && !self.has_listing_failed {
            self.listing.pause = LEAST_PAUSE * self.pages;
        }
        let start = || {
            self.added = Board::read(&books.host, board).added;
            bucket.talk(call_timeout(bucket), survey::waiting)
        };
        let Some(listed) = self.listing.advance(books, fetched, start) else { return };
        let mut has_news = std::mem::take(&mut self.is_expecting);
        self.has_listing_failed = listed.is_err();
        if let Ok(listed) = listed {
            Board::change(&books.host, board, |board| board.follow(&listed, self.added));
            has_news |= backlog.follow(&listed, books.now());
            self.pages = listed.len().div_ceil(survey::PAGE).max(1) as u64;
        }
        let least = LEAST_PAUSE * self.pages.max(1);
        let longest = if self.has_listing_failed { LONGEST_RETRY } else { bucket.terms.takeover_after };
        let longer = (2 * self.listing.pause).min(longest);
        self.listing.pause = if has_news { least } else { longer.max(least) };
    }

    fn read<H: Host>(&mut self, Ground { books, fetched, bucket, .. }: &mut Ground<H>, backlog: &mut Backlog) {
        let mut is_under_way = |name: Name, task: &mut Reading, backlog: &mut Backlog| {
            match task.advance(books, fetched) {
                None => return true,
                Some(Ok(Some(Ok(request)))) => backlog.make_ready(Pending::new(name, request)),
                Some(Ok(Some(Err(Trouble { why, .. })))) => {
                    log::warn!("weirgate: the store's {name} is left alone: {why}")
                }
                Some(Ok(None) | Err(_)) => backlog.forget(name),
            }
            false
        };
        self.reading.retain_mut(|(name, task)| is_under_way(*name, task, backlog));
        while self.reading.len() < READS_AT_ONCE
            && bucket.trouble.borrow().is_none()
            && let Some(name) = backlog.next_unread()
        {
            let mut task = bucket.talk(call_timeout(bucket), |store| survey::introduce(store, name));
            if is_under_way(name, &mut task, backlog) {
                self.reading.push((name, task));
            }
        }
    }

    fn sweep<H: Host>(&mut self, Ground { books, fetched, bucket, board, .. }: &mut Ground<H>) {
        let start = || bucket.talk(call_timeout(bucket), survey::sweep);
        if let Some(swept) = self.sweeping.advance(books, fetched, start) {
            self.sweeping.pause = (bucket.terms.keep_results / 10).clamp(SECOND, LONGEST_SWEEP_PAUSE);
            swept.into_iter().for_each(|left| Board::change(&books.host, board, |board| board.ended = left));
        }
    }
}
