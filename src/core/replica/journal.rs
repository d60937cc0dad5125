//! Keeps every worker's copy of the ledger the same, over a store that offers only compare-and-swap.
//!
//! Entries are appended to the *head*, a short value, by one swap each. A swap succeeds only for a worker
//! that has applied every earlier entry, so each decision is taken on the whole truth. A full head moves to
//! a ring of *pages*, from which slower workers catch up. One that is too far behind, or new, starts from
//! the *snapshot*. The cost of an entry does not depend on how much the ledger holds.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::admission::{JournalEntry, Ledger, MemberId, Moment, TicketId};
use crate::host::{Host, SharedCell, SharedData};

/// Part of every key. Raise it with any change to the encoding of entries or of the ledger: builds with
/// different formats then keep separate ledgers, instead of misreading each other's.
pub(crate) const FORMAT: u32 = 7;
const PAGE_BYTES: usize = 1024;
const RING_PAGES: u64 = 4096;
/// Snapshots are spaced by their own size, which keeps their cost per entry constant, but at least this far.
const MIN_PAGES_PER_SNAPSHOT: u64 = 64;

/// Starts the head, each page and the snapshot. A snapshot holds the ledger as it was before its page.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Prefix {
    page: u64,
    next_snapshot: u64,
}

/// The shared data is not what any worker wrote.
#[derive(Debug)]
pub struct Corrupt;

/// What has happened to tickets since it was last asked.
#[derive(Debug, Default)]
pub struct News {
    pub tickets: Vec<(MemberId, TicketId)>,
    /// Entries were skipped, so any ticket may have changed.
    pub has_gaps: bool,
}

pub struct Journal {
    shared: SharedData,
    head_cell: SharedCell,
    pub ledger: Ledger,
    pub news: News,
    /// The page being read, and how many bytes of its entries have been applied.
    page: u64,
    applied: usize,
    /// The head as last read, while it can still be swapped.
    head: Option<(Vec<u8>, Option<u32>)>,
}

fn encode(value: &impl Serialize, onto: Vec<u8>) -> Result<Vec<u8>, Corrupt> {
    postcard::to_extend(value, onto).or(Err(Corrupt))
}

fn split(value: &[u8]) -> Result<(Prefix, &[u8]), Corrupt> {
    postcard::take_from_bytes(value).or(Err(Corrupt))
}

/// Gates with the same `name` share their limits, and all else that is kept here.
pub fn shared_data(host: Rc<dyn Host>, name: &str) -> SharedData {
    SharedData::new(host, &format!("weirgate/{FORMAT}/{name}"))
}

impl Journal {
    pub fn new(shared: SharedData) -> Journal {
        let (head_cell, ledger, news) = (shared.cell("head"), Ledger::default(), News::default());
        Journal { shared, head_cell, ledger, news, page: 0, applied: 0, head: None }
    }

    /// Applies every entry that other workers have written.
    pub fn catch_up(&mut self) -> Result<(), Corrupt> {
        loop {
            let (head, version) = match self.head_cell.load() {
                Some((head, version)) => (head, Some(version)),
                None => (encode(&Prefix { page: 0, next_snapshot: MIN_PAGES_PER_SNAPSHOT }, Vec::new())?, None),
            };
            let (Prefix { page, .. }, entries) = split(&head)?;
            if self.read_pages_before(page)? {
                self.apply(entries)?;
                self.head = Some((head, version));
                return Ok(());
            }
        }
    }

    /// Returns false if it had to jump to the snapshot, which may be newer than `page`.
    fn read_pages_before(&mut self, page: u64) -> Result<bool, Corrupt> {
        while self.page < page {
            let is_new = self.page == 0 && self.applied == 0;
            if is_new && self.load_snapshot()? {
                return Ok(false);
            }
            let stored = self.shared.cell(self.page % RING_PAGES).load().ok_or(Corrupt)?.0;
            match split(&stored)? {
                (prefix, entries) if prefix.page == self.page => self.apply(entries)?,
                _ => return if self.load_snapshot()? { Ok(false) } else { Err(Corrupt) },
            }
            (self.page, self.applied) = (self.page + 1, 0);
        }
        // A snapshot is written just before its page is opened, so it can be one ahead of the head.
        if self.page > page { self.open_page().map(|()| false) } else { Ok(true) }
    }

    /// Returns whether there was one that is ahead of this copy.
    fn load_snapshot(&mut self) -> Result<bool, Corrupt> {
        let Some((stored, _)) = self.shared.cell("snapshot").load() else { return Ok(false) };
        let (Prefix { page, .. }, ledger) = split(&stored)?;
        if page <= self.page {
            return Ok(false);
        }
        self.ledger = postcard::from_bytes(ledger).or(Err(Corrupt))?;
        (self.page, self.applied, self.news.has_gaps) = (page, 0, true);
        Ok(true)
    }

    fn apply(&mut self, entries: &[u8]) -> Result<(), Corrupt> {
        let mut rest = entries.get(self.applied..).ok_or(Corrupt)?;
        while !rest.is_empty() {
            let ((moment, entry), after) = postcard::take_from_bytes(rest).or(Err(Corrupt))?;
            self.news.tickets.extend(self.ledger.apply(moment, entry));
            (rest, self.applied) = (after, entries.len() - after.len());
        }
        Ok(())
    }

    /// Writes and applies an entry that was decided since `catch_up`. Returns false if another worker wrote first.
    pub fn append(&mut self, moment: Moment, entry: JournalEntry) -> Result<bool, Corrupt> {
        let Some((mut head, version)) = self.head.take() else { return Ok(false) };
        let is_full = self.applied >= PAGE_BYTES;
        if is_full {
            head = self.turn_page(&head)?;
        }
        let head = encode(&(moment, &entry), head)?;
        if !self.head_cell.swap(&head, version) {
            return Ok(false);
        }
        (self.page, self.applied) = (self.page + u64::from(is_full), split(&head)?.1.len());
        self.news.tickets.extend(self.ledger.apply(moment, entry));
        Ok(true)
    }

    /// Stores a full head in the ring, and returns the start of the next. Nobody adds to a full head, so
    /// workers that race here store the same entries.
    fn turn_page(&self, head: &[u8]) -> Result<Vec<u8>, Corrupt> {
        let Prefix { page, next_snapshot } = split(head)?.0;
        store_if_newer(&self.shared.cell(page % RING_PAGES), page, head)?;
        let mut next = Prefix { page: page + 1, next_snapshot };
        if next.page >= next_snapshot {
            let ledger = encode(&self.ledger, Vec::new())?;
            let spacing = (2 * ledger.len() / PAGE_BYTES) as u64;
            next.next_snapshot = next.page + spacing.clamp(MIN_PAGES_PER_SNAPSHOT, RING_PAGES / 2);
            store_if_newer(&self.shared.cell("snapshot"), next.page, &[encode(&next, Vec::new())?, ledger].concat())?;
        }
        encode(&next, Vec::with_capacity(PAGE_BYTES))
    }

    /// Finishes the turn of a page for a worker that stored its snapshot and may then have died.
    fn open_page(&self) -> Result<(), Corrupt> {
        let (head, version) = self.head_cell.load().ok_or(Corrupt)?;
        let page = split(&head)?.0.page;
        if page + 1 == self.page {
            let next = Prefix { page: self.page, next_snapshot: self.page + MIN_PAGES_PER_SNAPSHOT };
            self.head_cell.swap(&encode(&next, Vec::new())?, Some(version));
        }
        if page + 1 < self.page { Err(Corrupt) } else { Ok(()) }
    }
}

/// A slow worker must not put an old page over a newer one.
fn store_if_newer(cell: &SharedCell, page: u64, value: &[u8]) -> Result<(), Corrupt> {
    cell.update_bytes(|stored| match stored.as_deref().map(split).transpose() {
        Ok(stored) => (stored.is_none_or(|(prefix, _)| prefix.page < page).then(|| value.into()), Ok(())),
        Err(corrupt) => (None, Err(corrupt)),
    })
}
