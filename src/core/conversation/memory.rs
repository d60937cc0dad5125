//! Recognises a request as a turn of a conversation, and notes what its reply has left at its pool.

use std::cell::OnceCell;
use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::table::{Entry, Table};
use crate::admission::SHORTEST_CACHED;
use crate::host::SharedData;
use crate::protocol::marks::Mark;
use crate::protocol::request::{Body, Prompt};
use crate::{Duration, HOUR, Id, Instant};

/// How long providers keep a prompt that has not asked for more.
const USUAL_LIFETIME: Duration = Duration::from_mins(5);

/// An earlier request whose prompt this one begins with.
#[derive(Clone, Copy, Debug)]
pub struct Match {
    pub entry: Entry,
    /// What this one adds to it.
    pub added: Prompt,
    /// Its pool should still have it in its cache.
    pub is_fresh: bool,
}

/// What is known of one request's conversation.
#[derive(Debug)]
pub struct Conversation {
    /// The keys of the conversation's first prompt, and of this whole one.
    pub name: Id,
    pub turn: Id,
    pub longest: Option<Match>,
    /// For a first turn: the pools that have lately read all but its last message.
    pub stem_pools: Vec<Id>,
    /// The pool that last served its caller's session.
    pub session_pool: Option<Id>,
    stem: Option<Id>,
    session: Option<Id>,
}

/// Who was given a mark.
#[derive(Clone, Copy)]
pub enum Maker {
    Own(Entry),
    /// It was found at a pool, and might be anyone's.
    Found(Entry),
    OtherTenant(Entry),
}

pub struct ConversationMemory {
    prefixes: Table,
    marks: Table,
    /// Becomes the key of the hashes if no other worker has made one.
    own_secret: u64,
    secret: OnceCell<u64>,
}

impl ConversationMemory {
    /// The tenant of an entry that was found at a pool.
    pub const ANYONE: Id = Id::OVERFLOW;

    pub fn new(shared: &SharedData, own_secret: u64) -> ConversationMemory {
        let table = |name| Table { shared: shared.clone(), name };
        ConversationMemory { prefixes: table("prefixes"), marks: table("marks"), own_secret, secret: OnceCell::new() }
    }

    /// The key of all hashes, on which the workers agree.
    pub fn secret(&self) -> u64 {
        let agree =
            || self.marks.shared.cell("secret").update(|it: &mut Option<u64>| *it.get_or_insert(self.own_secret));
        *self.secret.get_or_init(agree)
    }

    fn key(&self, scope: [Id; 2], kind: u8, hash: u64) -> Id {
        let mut hasher = SipHasher13::new_with_keys(self.secret(), kind.into());
        scope.iter().for_each(|id| hasher.write_u64(id.number()));
        hasher.write_u64(hash);
        Id::from_number(hasher.finish())
    }

    fn mark_key(&self, Mark(mark): Mark) -> Id {
        self.key([Id::NONE; 2], b'm', mark.number())
    }

    pub fn maker(&self, mark: Mark, tenant: Id) -> Option<Maker> {
        let entries = self.marks.find(self.mark_key(mark));
        let of = |tenant: Id| entries.iter().find(|entry| entry.tenant == tenant).copied();
        let foreign = || entries.iter().find(|entry| entry.tenant != Self::ANYONE).copied().map(Maker::OtherTenant);
        of(tenant).map(Maker::Own).or_else(foreign).or(of(Self::ANYONE).map(Maker::Found))
    }

    /// `stored` is the response that the body goes on from, which holds the rest of its prompt.
    pub fn recognise(&self, tenant: Id, model: &str, body: &Body, stored: Option<Entry>, now: Instant) -> Conversation {
        let (prefixes, scope) = (&body.links.prefixes, [tenant, Id::of(model)]);
        let lifetime = if body.caches_for_an_hour { HOUR } else { USUAL_LIFETIME };
        let is_fresh = |entry: &Entry| now < entry.at + lifetime;
        let matched = |entry: Entry, added| Match { entry, added, is_fresh: is_fresh(&entry) };
        let mut candidates = [&prefixes.whole].into_iter().chain(&prefixes.earlier);
        let longest = stored.map(|entry| matched(entry, body.prompt)).or_else(|| {
            candidates.find_map(|it| {
                Some(matched(*self.prefixes.find(self.key(scope, b't', it.hash)).first()?, body.prompt - it.size))
            })
        });
        let has_long_stem = longest.is_none() && prefixes.stem.size.tokens() >= SHORTEST_CACHED.into();
        let stem = has_long_stem.then(|| self.key(scope, b's', prefixes.stem.hash));
        let session = body.links.session.map(|name| self.key(scope, b'n', name.number()));
        let pools = |key: Option<Id>| key.into_iter().flat_map(|key| self.prefixes.find(key));
        Conversation {
            name: self.key(scope, b't', prefixes.first.hash),
            turn: self.key(scope, b't', prefixes.whole.hash),
            stem_pools: pools(stem).filter(is_fresh).map(|entry| entry.pool).collect(),
            session_pool: pools(session.filter(|_| longest.is_none_or(|it| !it.is_fresh))).next().map(|it| it.pool),
            longest,
            stem,
            session,
        }
    }

    /// `entry` may have any key.
    pub fn remember(&self, conversation: &Conversation, entry: Entry) {
        let keys = [Some(conversation.turn), conversation.stem, conversation.session];
        keys.into_iter().flatten().for_each(|key| self.prefixes.put(Entry { key, ..entry }));
    }

    /// The same.
    pub fn remember_mark(&self, mark: Mark, entry: Entry) {
        self.marks.put(Entry { key: self.mark_key(mark), ..entry });
    }
}
