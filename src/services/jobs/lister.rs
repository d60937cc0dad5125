//! A runner's rounds: it checks the store, lists the jobs, reads what is new and sweeps away what is old.

use std::rc::Rc;

use weirgate_core::host::{Clock, SharedCell, Task};
use weirgate_core::{Duration, Instant, MINUTE, SECOND};

use crate::backlog::{Backlog, Pending};
use crate::name::{Name, Salt};
use crate::record::Request;
use crate::shared_status::{SharedStatus, StoreHealth};
use crate::store::{Bucket, Result, StoreError};
use crate::{listing, probe};

/// The pause after a listing, for each of its pages. It doubles while they bring no news.
const LEAST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(4);
const UNSOUND_PAUSE: Duration = MINUTE;
const LONGEST_SWEEP_PAUSE: Duration = Duration::from_mins(5);
const READS_AT_ONCE: usize = 4;

/// Something that is done again and again, one at a time.
struct Round<T> {
    task: Option<Task<Result<T>>>,
    ended_at: Instant,
    pause: Duration,
}

impl<T> Round<T> {
    fn new() -> Self {
        Round { task: None, ended_at: Instant::ZERO, pause: Duration::ZERO }
    }

    fn advance(&mut self, clock: &Clock, start: impl FnOnce() -> Task<Result<T>>) -> Option<Result<T>> {
        if self.task.is_none() && clock.now() >= self.ended_at + self.pause {
            self.task = Some(start());
        }
        let result = self.task.as_mut()?.advance()?;
        (self.task, self.ended_at) = (None, clock.now());
        Some(result)
    }
}

type Reading = Task<Result<Option<Result<Request>>>>;

pub struct Lister {
    bucket: Rc<Bucket>,
    board: SharedCell,
    is_store_sound: bool,
    probing: Round<std::result::Result<Salt, &'static str>>,
    listing: Round<Vec<Name>>,
    sweeping: Round<u32>,
    reading: Vec<(Name, Reading)>,
    /// `SharedStatus::added` when the last listing began.
    added: u64,
    pages: u64,
    /// A job's write may come after the first listing that follows it.
    is_expecting: bool,
    has_listing_failed: bool,
}

impl Lister {
    pub fn new(bucket: Rc<Bucket>, board: SharedCell) -> Lister {
        let (probing, listing, sweeping, reading) = (Round::new(), Round::new(), Round::new(), Vec::new());
        let (is_store_sound, added, pages, is_expecting, has_listing_failed) = Default::default();
        Lister {
            bucket,
            board,
            is_store_sound,
            probing,
            listing,
            sweeping,
            reading,
            added,
            pages,
            is_expecting,
            has_listing_failed,
        }
    }

    pub fn is_store_up(&self) -> bool {
        self.is_store_sound && self.bucket.trouble.borrow().is_none()
    }

    /// Call with `SharedStatus::added`, so that this Envoy's own jobs are found soon.
    pub fn expect(&mut self, added: u64) {
        if added != self.added {
            (self.listing.pause, self.is_expecting) = (LEAST_PAUSE * self.pages, true);
        }
    }

    pub fn advance(&mut self, backlog: &mut Backlog, nonce: u128) {
        if !self.is_store_sound {
            self.probe(nonce);
        }
        if self.is_store_sound {
            self.list(backlog);
            self.read(backlog);
            self.sweep();
        }
    }

    fn probe(&mut self, nonce: u128) {
        let bucket = &self.bucket;
        let start = || bucket.talk(bucket.short_timeout(), |store| probe::probe(store, nonce));
        let Some(found) = self.probing.advance(&bucket.clock, start) else { return };
        let store_health = match found {
            Ok(Ok(salt)) => StoreHealth::Sound(salt),
            Ok(Err(header)) => {
                log::error!("weirgate: the store ignores `{header}`, so jobs could run twice; nothing is deferred");
                StoreHealth::IgnoresConditions
            }
            Err(trouble) => {
                bucket.trouble.replace(Some(trouble));
                StoreHealth::Down
            }
        };
        self.is_store_sound = matches!(store_health, StoreHealth::Sound(_));
        self.probing.pause = match store_health {
            StoreHealth::Down => (2 * self.probing.pause).clamp(LEAST_PAUSE / 2, LONGEST_RETRY),
            _ => UNSOUND_PAUSE,
        };
        // What an earlier runner found stands until the store says otherwise.
        self.board.update(|board: &mut SharedStatus| {
            if store_health != StoreHealth::Down || board.store_health == StoreHealth::Unknown {
                board.store_health = store_health;
            }
        });
    }

    fn list(&mut self, backlog: &mut Backlog) {
        let bucket = &self.bucket;
        // No job is started after a call has failed, until one succeeds.
        if bucket.trouble.borrow().is_some() && !self.has_listing_failed {
            self.listing.pause = LEAST_PAUSE * self.pages;
        }
        let start = || {
            self.added = SharedStatus::read(&self.board).added;
            bucket.talk(bucket.short_timeout(), listing::waiting)
        };
        let Some(listed) = self.listing.advance(&bucket.clock, start) else { return };
        let mut has_news = std::mem::take(&mut self.is_expecting);
        self.has_listing_failed = listed.is_err();
        if let Ok(listed) = listed {
            self.board.update(|board: &mut SharedStatus| board.follow(&listed, self.added));
            has_news |= backlog.follow(&listed, bucket.clock.now());
            self.pages = listed.len().div_ceil(listing::PAGE).max(1) as u64;
        }
        let least = LEAST_PAUSE * self.pages.max(1);
        let longest = if self.has_listing_failed { LONGEST_RETRY } else { bucket.terms.takeover_after };
        let longer = (2 * self.listing.pause).min(longest);
        self.listing.pause = if has_news { least } else { longer.max(least) };
    }

    fn read(&mut self, backlog: &mut Backlog) {
        let bucket = &self.bucket;
        let is_under_way = |name: Name, task: &mut Reading, backlog: &mut Backlog| {
            match task.advance() {
                None => return true,
                Some(Ok(Some(Ok(request)))) => backlog.make_ready(Pending::new(name, request)),
                Some(Ok(Some(Err(StoreError { why, .. })))) => {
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
            let mut task = bucket.talk(bucket.short_timeout(), |store| listing::introduce(store, name));
            if is_under_way(name, &mut task, backlog) {
                self.reading.push((name, task));
            }
        }
    }

    fn sweep(&mut self) {
        let bucket = &self.bucket;
        let start = || bucket.talk(bucket.short_timeout(), listing::sweep);
        if let Some(swept) = self.sweeping.advance(&bucket.clock, start) {
            self.sweeping.pause = (bucket.terms.keep_results / 10).clamp(SECOND, LONGEST_SWEEP_PAUSE);
            if let Ok(left) = swept {
                self.board.update(|board: &mut SharedStatus| board.ended = left);
            }
        }
    }
}
