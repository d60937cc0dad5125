//! The conversations that are under way at one pool, and how many of them its cache holds.
//!
//! Each tenant learns a limit of its own, as a TCP connection learns its window: it falls when a conversation comes
//! back to find itself evicted, and creeps up while none does. So nothing that one tenant sends holds back another.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::claim::{EarlierTurn, Turn};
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
/// After this many times the pause that its room is kept for, others have taken a conversation's place in a full cache.
const ABSENCE: u64 = 2;
/// The first eviction sets the limit to this part of the recent peak, which fades by so much with each turn.
const BACK_OFF: f64 = 0.8;
const PEAK_FADING: f64 = 0.05;
/// Each later one lowers it to this part of the load that caused it. So many evictions with one cause count once.
const STEP_DOWN: f64 = 0.9;
/// While the limit binds, each hit raises it by this part of its conversation; by more if the pool is half idle.
const RISE: f64 = 0.005;
const IDLE_RISE: f64 = 0.02;
/// That doubles with each rise by this part past the load at the last eviction.
const DOUBLING: f64 = 0.2;
/// Conversations grow, so one is let in only if all would still fit after this part of the tenant's usual number of
/// turns. Later than that, and than so many turns, some have ended or can be made to wait.
const LOOK_AHEAD: f64 = 0.2;
const MOST_TURNS_AHEAD: f64 = 3.0;
/// The usual number of turns is taken from about this many.
const COUNTED_TURNS: f64 = 1024.0;
/// A limit that has not bound for this long is dropped.
const MEMORY: Duration = Duration::from_mins(5);
/// How much the latest turn counts in the share of lost tokens.
const LOSS_WEIGHT: f64 = 0.125;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Conversation {
    tenant: Id,
    tokens: u32,
    /// Its tenant's load when its latest turn started; and when the one before did, if it has kept its room since.
    load: u64,
    earlier_load: Option<u64>,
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
    conversations: u32,
    /// Of those. This is the tenant's load.
    tokens: u64,
    /// The tokens that a turn adds.
    growth: Average,
    /// Fading counts of its turns, and of the first ones among them.
    turns: f64,
    openings: f64,
    limit: Option<Limit>,
    pauses: Average,
    peak: f64,
    /// The share of its returning tokens that the cache has lately lost.
    loss: f64,
    /// A server with no cache at all is not helped by fewer conversations.
    has_had_hit: bool,
}

impl Window {
    fn limit(&self, now: Instant) -> Option<f64> {
        self.limit.filter(|limit| now < limit.bound_at + MEMORY).map(|limit| limit.tokens)
    }

    /// The limit that it takes to let in one more conversation of this size.
    fn needs(&self, tokens: u32) -> f64 {
        let growth = f64::from(self.conversations + 1) * self.growth.mean().unwrap_or(0.0);
        let turns_ahead = (LOOK_AHEAD * self.turns / self.openings.max(1.0)).min(MOST_TURNS_AHEAD);
        self.tokens as f64 + f64::from(tokens) + turns_ahead * growth
    }

    /// For how long a conversation keeps its room between two turns.
    fn patience(&self, now: Instant) -> Duration {
        let pause = self.pauses.trusted(now).map(|pauses| Duration::from_micros_f64(PAUSE_MARGIN * pauses.high()));
        pause.unwrap_or(FIRST_PAUSE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// Learns how long the tenant's conversations last, how they grow and how they pause.
    fn note(&mut self, turn: &Turn, tokens: u32, now: Instant) {
        self.turns += 1.0 - self.turns / COUNTED_TURNS;
        self.openings += f64::from(u8::from(turn.earlier.is_none())) - self.openings / COUNTED_TURNS;
        let Some(EarlierTurn { tokens: earlier, pause: Some(pause), .. }) = turn.earlier else { return };
        self.growth.add(tokens.saturating_sub(earlier).into(), now);
        // A few long absences must not make every finished conversation keep its room for long.
        let most = if self.pauses.trusted(now).is_some() { ABSENCE * self.patience(now) } else { pause };
        if pause < LONGEST_PAUSE {
            self.pauses.add(pause.min(most).as_micros_f64(), now);
        }
    }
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
        let Some(Conversation { tenant, tokens, over_at, .. }) = self.conversations.remove(&id) else { return };
        over_at.map(|at| self.paused.remove(&(at, id)));
        if let Some(window) = self.tenants.get_mut(&tenant) {
            window.conversations = window.conversations.saturating_sub(1);
            window.tokens = window.tokens.saturating_sub(tokens.into());
        }
    }

    /// The tenant's window, if it has a limit, and that limit.
    fn bound(&self, tenant: Id, now: Instant) -> Option<(&Window, f64)> {
        let window = self.tenants.get(&tenant)?;
        Some((window, window.limit(now)?))
    }

    /// The sum of the tenants' limits, if any has one.
    pub fn learned_size(&self, now: Instant) -> Option<u64> {
        self.tenants.keys().filter_map(|tenant| Some(self.bound(*tenant, now)?.1 as u64)).reduce(u64::saturating_add)
    }

    /// Whether a conversation that comes back after `pause` may go on without waiting for room. Once they have
    /// outgrown the limit, one must wait, or each would evict the next.
    pub fn keeps(&self, tenant: Id, pause: Duration, now: Instant) -> bool {
        self.bound(tenant, now).is_none_or(|(window, limit)| {
            pause <= ABSENCE * window.patience(now) && (window.conversations <= 1 || window.tokens as f64 <= limit)
        })
    }

    /// A tenant always has room for one.
    pub fn has_room(&self, tenant: Id, tokens: u32, now: Instant) -> bool {
        self.bound(tenant, now).is_none_or(|(window, limit)| window.conversations == 0 || window.needs(tokens) <= limit)
    }

    /// The share of a returning conversation that is likely to be cached.
    pub fn hit_share(&self, tenant: Id) -> f64 {
        self.tenants.get(&tenant).map_or(1.0, |window| 1.0 - window.loss)
    }

    pub fn start(&mut self, tenant: Id, turn: &Turn, tokens: u32, now: Instant) {
        self.expire(now);
        let earlier_load = turn.earlier.and_then(|earlier| self.conversations.get(&earlier.id)).map(|it| it.load);
        turn.earlier.iter().for_each(|earlier| self.remove(earlier.id));
        self.remove(turn.id);
        if self.tenants.len() >= MAX_TENANTS && !self.tenants.contains_key(&tenant) {
            self.tenants.retain(|_, window| window.conversations > 0);
        }
        if self.tenants.len() >= MAX_TENANTS && !self.tenants.contains_key(&tenant)
            || self.conversations.len() >= MAX_CONVERSATIONS
        {
            return;
        }
        let window = self.tenants.get_or_default(tenant);
        window.conversations += 1;
        window.tokens += u64::from(tokens);
        window.note(turn, tokens, now);
        let conversation = Conversation { tenant, tokens, load: window.tokens, earlier_load, over_at: None };
        self.conversations.insert(turn.id, conversation);
    }

    /// Keeps its room until its next turn should have come.
    pub fn pause(&mut self, id: Id, now: Instant) -> Option<()> {
        let patience = self.tenants.get(&self.conversations.get(&id)?.tenant)?.patience(now);
        self.keep_until(id, now + patience)
    }

    pub fn keep_until(&mut self, id: Id, over_at: Instant) -> Option<()> {
        self.conversations.get_mut(&id)?.over_at.replace(over_at).map(|at| self.paused.remove(&(at, id)));
        self.paused.insert((over_at, id));
        Some(())
    }

    /// `id` is the turn that has just ended.
    pub fn learn(&mut self, id: Id, found: Return, now: Instant) {
        let Some(&Conversation { tenant, tokens, load, earlier_load, .. }) = self.conversations.get(&id) else {
            return;
        };
        let Some(window) = self.tenants.get_mut(&tenant) else { return };
        // It was evicted between the starts of its last two turns. The load may have fallen since.
        let load = load.max(earlier_load.unwrap_or(0)) as f64;
        let (needs, tokens) = (window.needs(tokens), f64::from(tokens));
        window.loss += LOSS_WEIGHT * (found.lost - window.loss);
        let highest = load.max(window.tokens as f64);
        window.peak = highest.max(window.peak - PEAK_FADING * (window.peak - highest));
        window.has_had_hit |= found.lost == 0.0;
        window.limit.take_if(|limit| now >= limit.bound_at + MEMORY);
        match &mut window.limit {
            // One that had given up its room says nothing of how many fit.
            Some(limit) if found.is_eviction && earlier_load.is_some() => {
                if STEP_DOWN * load < limit.tokens {
                    (limit.tokens, limit.ceiling) = (STEP_DOWN * load, load);
                }
                limit.bound_at = now;
            }
            limit @ None if found.is_eviction && window.has_had_hit => {
                *limit = Some(Limit { tokens: BACK_OFF * window.peak, ceiling: window.peak, bound_at: now });
            }
            Some(limit) if found.lost == 0.0 && needs + tokens > limit.tokens => {
                let doublings = ((limit.tokens / limit.ceiling.max(1.0) - 1.0) / DOUBLING).clamp(0.0, 6.0);
                let rise = if found.is_idle { IDLE_RISE } else { RISE };
                (limit.tokens, limit.bound_at) = (limit.tokens + rise * doublings.exp2() * tokens, now);
            }
            _ => {}
        }
    }
}
