//! Lets a web page do through the gate what its provider would let it do directly.
//!
//! Only providers allow an origin. The gate remembers what each pool has said of one, and says the same on the
//! replies that it writes itself, such as refusals and cached answers.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use weirgate_core::host::{SharedCell, SharedData};
use weirgate_core::request::HeaderEdit;
use weirgate_core::{HeaderList, Headers, Id, RequestId};

const ALLOW_ORIGIN: &str = "access-control-allow-origin";
const ALLOW_CREDENTIALS: &str = "access-control-allow-credentials";
const ALLOW_HEADERS: &str = "access-control-allow-headers";
const EXPOSE_HEADERS: &str = "access-control-expose-headers";
pub(super) const REQUEST_HEADERS: &str = "access-control-request-headers";
/// Keys cannot be deleted, so origins share this many. One that loses its place is learned again.
const PLACES: u64 = 1024;
const MAX_POOLS_PER_ORIGIN: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Consent {
    Denied,
    Allowed,
    WithCookies,
}

/// What each pool has said of one origin.
#[derive(Default, Serialize, Deserialize)]
struct Known {
    origin: Option<Id>,
    pools: Vec<(Id, Consent)>,
}

struct Page {
    origin: String,
    /// The pool that it asks for, once that is known.
    pool: Option<Id>,
    /// Set for a preflight that has been sent on: the headers that it asks about and that are only for the gate.
    own_headers: Option<String>,
}

pub(super) struct Cors {
    shared: SharedData,
    /// The requests on this worker that have an `Origin`.
    pages: HashMap<RequestId, Page>,
}

pub(super) fn is_preflight(headers: &Headers) -> bool {
    headers.get(":method") == Some(b"OPTIONS")
        && headers.get("origin").is_some()
        && headers.get("access-control-request-method").is_some()
}

impl Consent {
    pub fn in_reply(origin: &str, reply: &Headers) -> Consent {
        match reply.text(ALLOW_ORIGIN).map(str::trim) {
            Some(allowed) if allowed == origin && reply.text(ALLOW_CREDENTIALS) == Some("true") => Consent::WithCookies,
            Some(allowed) if allowed == origin || allowed == "*" => Consent::Allowed,
            _ => Consent::Denied,
        }
    }
}

/// Opens a reply to the page, with the gate's own headers. `theirs` is what the provider exposes.
fn open(headers: &mut HeaderList, origin: &str, consent: Option<Consent>, theirs: Option<&str>) {
    let is_own = |name: &&str| {
        name.starts_with("x-weirgate-")
            || ["retry-after", "retry-after-ms", "x-should-retry", "location", "age"].contains(name)
    };
    let exposed =
        theirs.into_iter().chain(headers.iter().map(|(name, _)| &**name).filter(is_own)).collect::<Vec<_>>().join(", ");
    headers.retain(|(name, _)| name != EXPOSE_HEADERS);
    headers.push((EXPOSE_HEADERS.into(), exposed));
    if consent.is_some() {
        headers.extend([(ALLOW_ORIGIN.into(), origin.into()), ("vary".into(), "origin".into())]);
    }
    headers.extend((consent == Some(Consent::WithCookies)).then(|| (ALLOW_CREDENTIALS.into(), "true".into())));
}

impl Cors {
    pub fn new(shared: SharedData) -> Cors {
        Cors { shared, pages: HashMap::new() }
    }

    fn cell(&self, origin: &str) -> SharedCell {
        self.shared.cell(format_args!("origins/{}", Id::of(origin).number() % PLACES))
    }

    pub fn remember(&self, origin: &str, pool: Id, consent: Consent) {
        self.cell(origin).edit(|known: &mut Known| {
            if known.origin.replace(Id::of(origin)) != known.origin || known.pools.len() >= MAX_POOLS_PER_ORIGIN {
                known.pools.clear();
            }
            let is_news = !known.pools.contains(&(pool, consent));
            known.pools.retain(|(other, _)| *other != pool);
            known.pools.push((pool, consent));
            is_news
        });
    }

    /// What the pool has said or, with none given, the most that any has.
    pub fn recall(&self, origin: &str, pool: Option<Id>) -> Option<Consent> {
        let (known, _): (Known, _) = self.cell(origin).read();
        let is_asked = |own: Id| known.origin == Some(Id::of(origin)) && pool.is_none_or(|pool| pool == own);
        known.pools.iter().filter(|(own, _)| is_asked(*own)).map(|(_, consent)| *consent).max()
    }

    pub fn arrive(&mut self, id: RequestId, headers: &Headers) {
        if let Some(origin) = headers.text("origin") {
            self.pages.insert(id, Page { origin: origin.into(), pool: None, own_headers: None });
        }
    }

    pub fn leave(&mut self, id: RequestId) {
        self.pages.remove(&id);
    }

    pub fn note_pool(&mut self, id: RequestId, pool: Id) {
        self.pages.entry(id).and_modify(|page| page.pool = Some(pool));
    }

    pub fn note_preflight(&mut self, id: RequestId, pool: Id, own_headers: String) {
        self.pages.entry(id).and_modify(|page| (page.pool, page.own_headers) = (Some(pool), Some(own_headers)));
    }

    pub fn awaits_preflight(&self, id: RequestId) -> bool {
        self.pages.get(&id).is_some_and(|page| page.own_headers.is_some())
    }

    /// For the provider's answer to a preflight. `None` for any other reply.
    pub fn finish_preflight(&self, id: RequestId, reply: &Headers) -> Option<HeaderEdit> {
        let Page { origin, pool: Some(pool), own_headers: Some(own) } = self.pages.get(&id)? else { return None };
        let (consent, mut edit) = (Consent::in_reply(origin, reply), HeaderEdit::default());
        if consent != Consent::Denied {
            self.remember(origin, *pool, consent);
            let theirs = reply.all(ALLOW_HEADERS).filter_map(|list| str::from_utf8(list).ok());
            edit.set.extend(
                (!own.is_empty())
                    .then(|| (ALLOW_HEADERS.into(), theirs.chain([&**own]).collect::<Vec<_>>().join(", "))),
            );
        }
        Some(edit)
    }

    /// For a reply from `pool`, to which the gate adds `headers`.
    pub fn pass_reply(&self, id: RequestId, pool: Id, reply: &Headers, headers: &mut HeaderList) {
        let Some(page) = self.pages.get(&id) else { return };
        match Consent::in_reply(&page.origin, reply) {
            // The page's own provider decides, not the fallback that stood in for it.
            Consent::Denied if page.pool != Some(pool) => self.open_reply(id, 200, headers),
            Consent::Denied if reply.get(":status") == Some(b"200") => {
                self.remember(&page.origin, pool, Consent::Denied)
            }
            Consent::Denied => {}
            consent => {
                self.remember(&page.origin, pool, consent);
                open(headers, &page.origin, None, reply.text(EXPOSE_HEADERS));
            }
        }
    }

    /// For a reply that the gate writes. A model's answer needs the consent of its own pool.
    pub fn open_reply(&self, id: RequestId, status: u16, headers: &mut HeaderList) {
        let Some(page) = self.pages.get(&id).filter(|_| headers.iter().all(|(name, _)| name != ALLOW_ORIGIN)) else {
            return;
        };
        let consent = self.recall(&page.origin, page.pool.filter(|_| status == 200));
        if consent > Some(Consent::Denied) {
            open(headers, &page.origin, consent, None);
        }
    }
}
