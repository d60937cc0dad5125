//! The conversations that are under way at one pool, and how many of them its cache holds.
//!
//! Each tenant learns a limit of its own, as a TCP connection learns its window: it falls when a conversation comes
//! back to find itself evicted, and creeps up while none does. So nothing that one tenant sends holds back another.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::claim::Turn;
use crate::{Average, Duration, Id, Instant, MINUTE, SECOND, SortedMap};

/// Beyond these, a conversation or a tenant is not counted, and so is never held back.
const MAX_CONVERSATIONS: usize = 16_384;
const MAX_TENANTS: usize = 1024;
/// A conversation is taken to be over once its pause is unusually long for its tenant, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = MINUTE;
const FIRST_PAUSE: Duration = SECOND;
/// Pauses have a long tail.
const PAUSE_MARGIN: f64 = 1.3;
/// The first eviction sets the limit to this part of the recent peak, which fades by so much with each turn.
const BACK_OFF: f64 = 0.7;
const PEAK_FADING: f64 = 0.05;
/// Each later one lowers it by this part of the evicted conversation, but not below this part of the load.
const STEP_DOWN: f64 = 0.2;
const FLOOR: f64 = 0.5;
/// While the limit binds, each hit raises it by this part of its conversation; by more if the pool is half idle.
const GROWTH: f64 = 0.01;
const IDLE_GROWTH: f64 = 0.04;
/// That doubles with each rise by this part past the load at the last eviction.
const DOUBLING: f64 = 0.2;
/// Conversations grow. One that comes back to this many times the limit must wait for room again. The second holds
/// while over `EVICTING` of the turns find themselves evicted.
const OVERDRAFT: [f64; 2] = [1.25, 1.1];
const EVICTING: f64 = 0.1;
/// A limit that has not bound for this long is dropped.
const MEMORY: Duration = Duration::from_mins(5);
/// How much the latest turn counts in the shares of lost tokens and of evictions.
const LOSS_WEIGHT: f64 = 0.125;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Conversation {
    tenant: Id,
    tokens: u32,
    /// Set between its turns.
    over_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Limit {
    tokens: f64,
    /// The load at the last eviction.
    ceiling: f64,
    bound_at: Instant,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Window {
    /// Of the tenant's conversations.
    tokens: u64,
    limit: Option<Limit>,
    pauses: Average,
    peak: f64,
    /// The share of its latest turns that were evictions.
    evictions: f64,
    /// The share of its returning tokens that the cache has lately lost.
    loss: f64,
    /// A server with no cache at all is not helped by fewer conversations.
    has_had_hit: bool,
}

/// What a returning conversation found.
pub struct Return {
    /// Of its earlier prompt, from 0 to 1.
    pub lost: f64,
    /// It was lost, and the pool had no time to spare for reading it again.
    pub is_eviction: bool,
    /// The pool had nothing to read for half of the turn's time.
    pub is_idle: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WorkingSet {
    /// By their latest turns.
    conversations: BTreeMap<Id, Conversation>,
    paused: BTreeSet<(Instant, Id)>,
    tenants: SortedMap<Id, Window>,
}

impl WorkingSet {
    pub fn under_way(&self, now: Instant) -> usize {
        self.conversations.len() - self.paused.iter().take_while(|(over_at, _)| *over_at <= now).count()
    }

    /// Those between two turns.
    pub fn paused(&self) -> usize {
        self.paused.len()
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.paused.first().map(|(at, _)| *at)
    }

    pub fn expire(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.paused.first().filter(|(at, _)| *at <= now) {
            self.remove(id);
        }
    }

    pub fn remove(&mut self, id: Id) {
        let Some(Conversation { tenant, tokens, over_at }) = self.conversations.remove(&id) else { return };
        over_at.map(|at| self.paused.remove(&(at, id)));
        self.tenants.get_mut(&tenant).into_iter().for_each(|it| it.tokens = it.tokens.saturating_sub(tokens.into()));
    }

    /// What the tenant has under way, and its limit.
    fn bound(&self, tenant: Id, now: Instant) -> Option<(f64, f64)> {
        let window = self.tenants.get(&tenant)?;
        let limit = window.limit.filter(|limit| now < limit.bound_at + MEMORY)?;
        Some((window.tokens as f64, limit.tokens))
    }

    /// The sum of the tenants' limits, if any has one.
    pub fn learned_size(&self, now: Instant) -> Option<u64> {
        self.tenants.keys().filter_map(|tenant| Some(self.bound(*tenant, now)?.1 as u64)).reduce(u64::saturating_add)
    }

    /// Whether a conversation of the tenant may go on without waiting for room.
    pub fn keeps(&self, tenant: Id, now: Instant) -> bool {
        let is_evicting = self.tenants.get(&tenant).is_some_and(|window| window.evictions >= EVICTING);
        self.bound(tenant, now).is_none_or(|(load, limit)| load <= OVERDRAFT[usize::from(is_evicting)] * limit)
    }

    /// A tenant always has room for one.
    pub fn has_room(&self, tenant: Id, tokens: u32, now: Instant) -> bool {
        self.bound(tenant, now).is_none_or(|(load, limit)| load == 0.0 || load + f64::from(tokens) <= limit)
    }

    /// The share of a returning conversation that is likely to be cached.
    pub fn hit_share(&self, tenant: Id) -> f64 {
        self.tenants.get(&tenant).map_or(1.0, |window| 1.0 - window.loss)
    }

    pub fn start(&mut self, tenant: Id, turn: &Turn, tokens: u32, now: Instant) {
        self.expire(now);
        self.remove(turn.id);
        if self.tenants.len() >= MAX_TENANTS && !self.tenants.contains_key(&tenant) {
            self.tenants.retain(|_, window| window.tokens > 0);
        }
        if self.tenants.len() >= MAX_TENANTS && !self.tenants.contains_key(&tenant)
            || self.conversations.len() >= MAX_CONVERSATIONS
        {
            return;
        }
        let window = self.tenants.get_or_default(tenant);
        window.tokens += u64::from(tokens);
        if let Some(pause) = turn.earlier.and_then(|earlier| earlier.pause).filter(|pause| *pause < LONGEST_PAUSE) {
            window.pauses.add(pause.as_micros_f64(), now);
        }
        self.conversations.insert(turn.id, Conversation { tenant, tokens, over_at: None });
    }

    /// Keeps its room until its next turn should have come.
    pub fn pause(&mut self, id: Id, now: Instant) -> Option<()> {
        let conversation = self.conversations.get_mut(&id)?;
        let pauses = self.tenants.get(&conversation.tenant)?.pauses.trusted(now);
        let pause = pauses.map_or(FIRST_PAUSE, |pauses| Duration::from_micros_f64(PAUSE_MARGIN * pauses.high()));
        let over_at = now + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        conversation.over_at.replace(over_at).map(|at| self.paused.remove(&(at, id)));
        self.paused.insert((over_at, id));
        Some(())
    }

    /// `tokens` is the size of the conversation that came back.
    pub fn learn(&mut self, tenant: Id, tokens: u32, found: Return, now: Instant) {
        let Some(window) = self.tenants.get_mut(&tenant) else { return };
        let (load, tokens) = (window.tokens as f64, f64::from(tokens));
        window.loss += LOSS_WEIGHT * (found.lost - window.loss);
        window.evictions += LOSS_WEIGHT * (f64::from(u8::from(found.is_eviction)) - window.evictions);
        window.peak = load.max(window.peak - PEAK_FADING * (window.peak - load));
        window.has_had_hit |= found.lost == 0.0;
        window.limit.take_if(|limit| now >= limit.bound_at + MEMORY);
        match &mut window.limit {
            Some(limit) if found.is_eviction => {
                let lowered = (limit.tokens.min(load + tokens) - STEP_DOWN * tokens).max(FLOOR * load);
                *limit = Limit { tokens: limit.tokens.min(lowered), ceiling: load, bound_at: now };
            }
            limit if found.is_eviction && window.has_had_hit => {
                *limit = Some(Limit { tokens: BACK_OFF * window.peak, ceiling: window.peak, bound_at: now });
            }
            Some(limit) if found.lost == 0.0 && load + 2.0 * tokens > limit.tokens => {
                let doublings = ((limit.tokens / limit.ceiling.max(1.0) - 1.0) / DOUBLING).clamp(0.0, 6.0);
                let growth = if found.is_idle { IDLE_GROWTH } else { GROWTH };
                (limit.tokens, limit.bound_at) = (limit.tokens + growth * doublings.exp2() * tokens, now);
            }
            _ => {}
        }
    }
}
