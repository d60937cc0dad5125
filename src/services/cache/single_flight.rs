//! Identical requests share one call, on any worker. The first leads. The others follow: they hold no ticket, and
//! look again whenever its lead changes.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use weirgate_core::request::Call;
use weirgate_core::service::{Context, Effect};
use weirgate_core::{Id, Instant, RequestId};

use crate::key::CacheKey;
use crate::lookup::Lookup;
use crate::store::{CachedReply, Lead, Store};

/// On one worker. Beyond either, a request is admitted like any other.
const MAX_FOLLOWERS: usize = 4096;
const MAX_FOLLOWERS_BYTES: usize = 128 << 20;

/// What a request does about its key.
pub enum Role {
    Hit(CachedReply),
    Leader,
    Follower { until: Instant },
    Alone,
}

/// A lead that a request of this worker holds.
struct Leader {
    class: Id,
    key: CacheKey,
    nonce: u64,
    queued_at: Option<Instant>,
}

pub struct Follower {
    class: Id,
    /// As it last saw it.
    lead: Lead,
    /// Of its body, which Envoy holds.
    bytes: usize,
}

#[derive(Default)]
pub struct SingleFlight {
    leaders: HashMap<RequestId, Leader>,
    followers: BTreeMap<RequestId, Follower>,
    followers_bytes: usize,
    /// `Store::lead_changes`, as last read.
    lead_changes: u64,
}

impl Follower {
    /// Its leader's time in a queue counts as its own.
    fn queued_at(&self, call: &Call) -> Option<Instant> {
        self.lead.queued_at.map(|at| at.max(call.ready))
    }

    /// When it stops waiting: as it would for a slot, or for a first output of its own.
    fn waits_until(&self, cx: &Context, call: &Call) -> Instant {
        let for_turn = self.queued_at(call).map(|at| at + call.profile.max_wait);
        let timeout = call.class(cx.policy).first_output_timeout.filter(|_| call.streams());
        for_turn.into_iter().chain(timeout.map(|timeout| call.ready + timeout)).fold(call.deadline(), Instant::min)
    }

    /// Leaves the call what it has not used of its `max_wait`.
    pub fn end(&self, call: &mut Call, now: Instant) {
        call.restart_wait(self.queued_at(call).unwrap_or(now).min(now));
    }
}

fn is_held(cx: &Context, lead: &Lead) -> bool {
    cx.now() < lead.until && lead.holder.is_some_and(|(member, _)| !cx.ledger().has_left(member))
}

impl Leader {
    fn amend(&self, cx: &mut Context, amend: impl Fn(Lead) -> Option<Lead>) {
        if Store::of(cx.shared, self.class).amend_lead(self.key, self.nonce, cx.now(), amend) {
            // A follower's worker may have joined a moment ago. If it is missed, its next tick finds the change.
            _ = cx.replica.catch_up();
            cx.replica.wake_all();
            cx.replica.wake_self();
        }
    }
}

impl SingleFlight {
    /// `earlier` is set if it has been following.
    pub fn join(
        &mut self,
        cx: &mut Context,
        id: RequestId,
        call: &Call,
        lookup: &Lookup,
        may_reuse: bool,
        earlier: Option<&Follower>,
    ) -> Role {
        let (class, store, nonce) = (call.class(cx.policy), lookup.store(cx), call.history.nonce);
        let (Some(key), Some(terms), Ok(member)) = (lookup.key, &class.cache, cx.replica.member()) else {
            return Role::Alone;
        };
        loop {
            let (page, now) = (store.page(key), cx.now());
            let entry = may_reuse.then(|| page.entry()).flatten();
            if let Some(entry) = entry.filter(|entry| lookup.accepts(entry, terms, now)) {
                return Role::Hit(entry);
            }
            let found = page.lead();
            // After one failure nobody waits again, or a line of requests could fail one by one.
            let has_failed = earlier.is_some_and(|it| found.is_none_or(|lead| lead.first != it.lead.first));
            if has_failed || call.history.attempts() > 0 {
                return Role::Alone;
            }
            if let Some(lead) = found.filter(|lead| is_held(cx, lead)) {
                let follower =
                    Follower { class: class.id, lead: Lead { is_followed: true, ..lead }, bytes: call.body.length };
                let (until, bytes) = (follower.waits_until(cx, call), self.followers_bytes + follower.bytes);
                if !may_reuse || now >= until || self.followers.len() >= MAX_FOLLOWERS || bytes > MAX_FOLLOWERS_BYTES {
                    return Role::Alone;
                }
                if lead.is_followed || page.set_lead(Some(follower.lead), now) {
                    self.followers.insert(id, follower);
                    self.followers_bytes = bytes;
                    return Role::Follower { until };
                }
                continue;
            }
            let (first, is_followed) = found.map_or((nonce, false), |lead| (lead.first, lead.is_followed));
            let holder = Some((member, nonce));
            let lead = Lead { key, first, holder, until: call.deadline(), queued_at: None, is_followed };
            if !page.has_room(now) {
                return Role::Alone;
            }
            if page.set_lead(Some(lead), now) {
                self.leaders.insert(id, Leader { class: class.id, key, nonce, queued_at: None });
                return Role::Leader;
            }
        }
    }

    pub fn stop_following(&mut self, id: RequestId) -> Option<Follower> {
        self.followers.remove(&id).inspect(|follower| self.followers_bytes -= follower.bytes)
    }

    /// Tells a leader's followers since when it has been in a queue, if it is in one.
    pub fn set_queued(&mut self, cx: &mut Context, id: RequestId, queued_at: Option<Instant>) {
        if let Some(leader) = self.leaders.get_mut(&id).filter(|leader| leader.queued_at != queued_at) {
            leader.queued_at = queued_at;
            leader.amend(cx, |lead| Some(Lead { queued_at, ..lead }));
        }
    }

    /// Its followers take the reply if one has been stored, and otherwise go on by themselves.
    pub fn resign(&mut self, cx: &mut Context, id: RequestId) {
        if let Some(leader) = self.leaders.remove(&id) {
            leader.amend(cx, |_| None);
        }
    }

    /// For a leader whose end says nothing of the request: one of its followers leads the rest.
    pub fn hand_over(&mut self, cx: &mut Context, id: RequestId) {
        if let Some(leader) = self.leaders.remove(&id) {
            leader.amend(cx, |lead| lead.is_followed.then_some(Lead { holder: None, ..lead }));
        }
    }

    /// Wakes the followers whose leads have changed. A tick also finds the leaders that have died.
    pub fn wake_followers(&mut self, cx: &mut Context, is_tick: bool) {
        if self.followers.is_empty() {
            return;
        }
        let changes = Store::lead_changes(cx.shared);
        if std::mem::replace(&mut self.lead_changes, changes) == changes && !is_tick {
            return;
        }
        let mut leads = BTreeMap::new();
        for (id, Follower { class, lead, .. }) in &self.followers {
            let read = || Store::of(cx.shared, *class).page(lead.key).lead().filter(|lead| is_held(cx, lead));
            if *leads.entry((class, lead.key)).or_insert_with(read) != Some(*lead) {
                cx.effects.push(Effect::Wake(*id));
            }
        }
    }
}
