//! For each key: where its reply stands, and which request is fetching one. Both are on one page, so that
//! finding no reply and taking the lead are one swap.

use serde::{Deserialize, Serialize};
use weirgate_core::Instant;
use weirgate_core::admission::MemberId;
use weirgate_core::host::{SharedCell, SharedData};

use super::cells::{Store, common_cell};
use super::entry::CachedReply;
use crate::key::CacheKey;

const PAGES: u64 = 1024;
/// Four times a page's share of a full ring.
const MAX_ROWS: usize = 128;
const MAX_LEADS: usize = 64;
const LEAD_CHANGES: &str = "lead-changes";

/// A call whose reply identical requests wait for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Lead {
    pub key: CacheKey,
    /// The nonce of the request that led first. One that takes over keeps it.
    pub first: u64,
    /// The leader's worker and nonce. `None` once it has hung up.
    pub holder: Option<(MemberId, u64)>,
    /// The leader's deadline.
    pub until: Instant,
    /// Set while the leader waits for a slot.
    pub queued_at: Option<Instant>,
    pub is_followed: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Rows {
    /// The start of a key, and its entry's number. The entry has the whole key.
    stored: Vec<(u64, u64)>,
    leads: Vec<Lead>,
}

/// What the index said of one key.
pub struct Page<'a> {
    store: &'a Store<'a>,
    key: CacheKey,
    rows: Rows,
    version: Option<u32>,
}

impl<'a> Store<'a> {
    fn page_cell(&self, key: CacheKey) -> SharedCell {
        self.cell(format_args!("index/{}", key.start() % PAGES))
    }

    pub fn page(&'a self, key: CacheKey) -> Page<'a> {
        let (rows, version) = self.page_cell(key).read();
        Page { store: self, key, rows, version }
    }

    pub(super) fn index(&self, key: CacheKey, number: u64) {
        let oldest = self.oldest();
        self.page_cell(key).edit(|Rows { stored, .. }| {
            stored.retain(|(start, number)| *start != key.start() && *number >= oldest);
            stored.insert(0, (key.start(), number));
            stored.truncate(MAX_ROWS);
            true
        });
    }

    /// Changes or ends the lead that the request with this nonce holds. Returns whether anyone follows it.
    pub fn amend_lead(&self, key: CacheKey, nonce: u64, now: Instant, amend: impl Fn(Lead) -> Option<Lead>) -> bool {
        loop {
            let page = self.page(key);
            let Some(lead) = page.lead().filter(|lead| lead.holder.is_some_and(|(_, holder)| holder == nonce)) else {
                return false;
            };
            if page.set_lead(amend(lead), now) {
                if lead.is_followed {
                    common_cell(self.shared, LEAD_CHANGES).update(|count: &mut u64| *count = count.wrapping_add(1));
                }
                return lead.is_followed;
            }
        }
    }

    /// It grows whenever a lead that is followed changes, so that a worker need not read each follower's page.
    pub fn lead_changes(shared: &SharedData) -> u64 {
        common_cell(shared, LEAD_CHANGES).read().0
    }
}

impl Page<'_> {
    /// It may have expired.
    pub fn entry(&self) -> Option<CachedReply> {
        let (_, number) = self.rows.stored.iter().find(|(start, _)| *start == self.key.start())?;
        self.store.entry(*number).filter(|entry| entry.key == self.key)
    }

    pub fn lead(&self) -> Option<Lead> {
        self.rows.leads.iter().find(|lead| lead.key == self.key).copied()
    }

    pub fn has_room(&self, now: Instant) -> bool {
        self.other_leads(now).count() < MAX_LEADS
    }

    fn other_leads(&self, now: Instant) -> impl Iterator<Item = Lead> {
        self.rows.leads.iter().filter(move |lead| lead.key != self.key && now < lead.until).copied()
    }

    /// Returns false if the page has changed since it was read.
    pub fn set_lead(self, lead: Option<Lead>, now: Instant) -> bool {
        let leads = self.other_leads(now).chain(lead).collect();
        self.store.page_cell(self.key).write(&Rows { leads, ..self.rows }, self.version)
    }
}
