//! Chooses the pool at which a request starts, or says what keeps it from each.

use super::bucket;
use super::claim::{Claim, EarlierTurn, Need, Placement, PoolChoice, PoolReason};
use super::demand::Demand;
use super::group::Group;
use super::lease::{Lease, resource};
use super::pool::Pool;
use super::shares::{Allotment, Shortage};
use super::tokens::Tokens;
use crate::health::{Availability, Scope, Source};
use crate::{Duration, Id, Instant, Stage};

/// Reading a conversation again also delays and evicts others, so its own pool is worth this many times that wait.
const COST_OF_MOVING: u64 = 4;
/// A favourite pool is passed over once it is fuller than the emptiest by this share, or a key that many
/// conversations have in common would keep them from spreading.
const FAVOUR: f64 = 0.5;
/// For a short prompt, a pool's load counts this little beside what the pool has yet to read.
const SHORT_PROMPT_LOAD: f64 = 0.1;

/// From the best.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Fitness {
    Good,
    /// It is slow, or has just failed. It is used when the good ones have no room.
    Shaky,
    /// It is used only if there is no other.
    Bad,
}

#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub placement: Placement,
    pub pool: &'a Pool,
    pub need: Need,
    fitness: Fitness,
}

/// What keeps a request from starting anywhere.
#[derive(Default)]
pub struct Obstacles {
    /// When time alone may change that.
    pub look_again: Option<Instant>,
    pub lacks_slot: bool,
    /// A slot is all that it lacks at some pool.
    pub lacks_only_a_slot: bool,
    /// The pool whose rates will first have room for it.
    pub saving: Option<(Instant, Id)>,
    /// A pool that would serve others: until when it will not serve this one, and whose rates to save up meanwhile.
    pub aside: Option<(Id, Instant, Option<Scope>)>,
    /// The pools whose caches have no room for its tenant.
    pub full_caches: Vec<Id>,
}

impl Obstacles {
    fn look_at(&mut self, time: Instant) {
        self.look_again = Some(self.look_again.map_or(time, |earlier| earlier.min(time)));
    }
}

/// One request's search for a pool.
pub struct Search<'a> {
    pub group: &'a Group,
    pub allotment: Allotment<'a>,
    pub claim: &'a Claim,
    pub lease: Option<&'a Lease>,
    /// A request that has just arrived, beside the waiters.
    pub newcomer: Option<&'a Claim>,
    /// Whether a pool's rates are being saved up for a waiter ahead of it.
    pub is_saved: &'a dyn Fn(Id) -> bool,
    /// The same for the room in a pool's cache.
    pub is_cache_saved: &'a dyn Fn(Id) -> bool,
    pub now: Instant,
}

impl Group {
    fn candidate(&self, claim: &Claim, placement: Placement, now: Instant) -> Option<Candidate<'_>> {
        let (pool, need) = (self.pools.get(&placement.pool)?, claim.need_at(&placement));
        let (ladder, terms) = (&pool.health.ladder, &pool.terms);
        let is_at = |stage| f64::from(claim.random_draw) < ladder.force(terms, stage, now);
        let is_slow = |stage| is_at(stage) && !ladder.wants_probe(terms, pool.active, now);
        let fitness = match pool.availability(need.applicant, now) {
            _ if claim.spread.is_none() => Fitness::Good,
            Availability::Shut { .. } | Availability::Drained { .. } => return None,
            Availability::Paused { until } if claim.start_by < until => return None,
            Availability::LastResort => Fitness::Bad,
            _ if placement.has_failed || is_slow(Stage::Reroute) => Fitness::Bad,
            _ if is_slow(Stage::Contain) || pool.health.has_just_failed(terms, claim.tenant, now) => Fitness::Shaky,
            _ => Fitness::Good,
        };
        Some(Candidate { placement, pool, need, fitness })
    }

    /// The pools that the claim would use now.
    pub fn candidates<'a>(&'a self, claim: &'a Claim, now: Instant) -> impl Iterator<Item = Candidate<'a>> + Clone {
        let all = claim.placements().filter_map(move |placement| self.candidate(claim, placement, now));
        let has_choice = claim.spread.is_some() && all.clone().any(|it| it.fitness < Fitness::Bad);
        all.filter(move |it| !has_choice || it.fitness < Fitness::Bad)
    }

    /// Whether its pools have changed so that the waiter could not start in time, or might do better elsewhere.
    pub fn must_choose_again(&self, claim: &Claim, now: Instant) -> bool {
        !claim.placements().any(|placement| {
            let pool = self.pools.get(&placement.pool);
            pool.is_some_and(|pool| match pool.availability(claim.need_at(&placement).applicant, now) {
                Availability::Usable | Availability::Rationed => true,
                Availability::LastResort => claim.is_last_resort,
                Availability::Paused { until } => until <= claim.start_by,
                Availability::Shut { .. } | Availability::Drained { .. } => false,
            })
        })
    }

    /// The best of `open`, and why.
    pub fn choose<'a>(
        &self,
        claim: &Claim,
        open: impl Iterator<Item = Candidate<'a>>,
        now: Instant,
    ) -> Option<PoolChoice> {
        let Some(spread) = &claim.spread else {
            return { open }.next().map(|_| PoolChoice { pool: claim.pool, reason: claim.pool_reason });
        };
        let open: Vec<_> = open.map(|it| (it.load(claim, now), it)).collect();
        let least = open.iter().map(|(load, _)| *load).fold(f64::INFINITY, f64::min);
        let (earlier, hold) = (claim.earlier_turn(), self.usual_hold(self.queue(claim.class)?));
        let favoured = |load: f64, pool: Id| {
            let is_within = |it: &PoolChoice| it.reason == PoolReason::Hash || load <= least + FAVOUR;
            earlier.map(EarlierTurn::choice).or(spread.favourite.filter(is_within)).filter(|it| it.pool == pool)
        };
        let order = |(load, it): &(f64, Candidate)| {
            let weight = if claim.turn.is_some() { hold } else { SHORT_PROMPT_LOAD * hold };
            let reading = it.pool.cache.prefill.time_to_read(it.pool.cache.prefill.backlog(now));
            let cost = reading + Duration::from_micros_f64(load * weight);
            (
                it.fitness as u8,
                it.placement.overflow,
                favoured(*load, it.placement.pool).is_none(),
                cost,
                it.pool.last_ticket,
            )
        };
        let (load, Candidate { placement, .. }) = open.iter().min_by_key(|it| order(it))?;
        let is_lost = |earlier: EarlierTurn| {
            let home = claim.placement_at(earlier.pool).and_then(|home| self.candidate(claim, home, now));
            home.is_none_or(|home| home.fitness > Fitness::Good)
        };
        let reason = match favoured(*load, placement.pool) {
            _ if placement.overflow > 0 => PoolReason::Overflow,
            Some(favourite) => favourite.reason,
            None if earlier.is_some_and(is_lost) || claim.placements().any(|it| it.has_failed) => PoolReason::Failover,
            None if earlier.is_some() => PoolReason::Moved,
            None => PoolReason::LeastLoaded,
        };
        Some(PoolChoice { pool: placement.pool, reason })
    }
}

impl EarlierTurn {
    fn choice(self) -> PoolChoice {
        PoolChoice { pool: self.pool, reason: if self.pause.is_some() { PoolReason::Warm } else { PoolReason::Hash } }
    }
}

impl Candidate<'_> {
    /// The share of its slots or of its tightest rate that is taken. A conversation counts between its turns too.
    fn load(&self, claim: &Claim, now: Instant) -> f64 {
        let paused = if claim.turn.is_some() { self.pool.cache.working_set.paused() } else { 0 };
        let of_slots = (f64::from(self.pool.active) + paused as f64) / f64::from(self.pool.limit(now));
        self.pool.rates(self.need, now).map(|it| 1.0 - it.remaining(now) / it.rate.burst).fold(of_slots, f64::max)
    }
}

impl Search<'_> {
    /// If there is no pool, `found` is told why.
    pub fn run(&self, found: &mut Obstacles) -> Option<PoolChoice> {
        let (group, claim, now) = (self.group, self.claim, self.now);
        let home = claim.earlier_turn().filter(|_| claim.spread.is_some()).and_then(|earlier| {
            let home = group.candidate(claim, claim.placement_at(earlier.pool)?, now)?;
            (home.fitness == Fitness::Good && home.placement.overflow == 0).then_some((earlier, home))
        });
        if let Some((earlier, home)) = home {
            if self.is_open(&home, found) {
                return Some(earlier.choice());
            }
            if let Some(moves_at) = self.waits_for(&home, earlier, found) {
                found.look_at(moves_at);
                return None;
            }
        }
        let others = group.candidates(claim, now).filter(|it| home.is_none_or(|home| home.0.pool != it.placement.pool));
        group.choose(claim, others.filter(|it| self.is_open(it, found)), now)
    }

    /// Until when a turn waits for the pool that has its conversation. `None` if reading it elsewhere costs less.
    fn waits_for(&self, home: &Candidate, earlier: EarlierTurn, found: &Obstacles) -> Option<Instant> {
        let (queue, claim, now) = (self.allotment.queue, self.claim, self.now);
        let cold = Need { demand: Demand::of(Tokens { cached: 0, ..home.placement.tokens }), ..home.need };
        let of_rates =
            Duration::from_micros_f64(home.pool.refill_time(cold, now) - home.pool.refill_time(home.need, now));
        let cost = COST_OF_MOVING * home.pool.cache.prefill.time_to_read(earlier.tokens).max(of_rates);
        let ahead = f64::from(queue.flows.waiting_in(claim.lane()).max(1));
        let for_slot = ahead * self.group.usual_hold(queue) / f64::from(home.pool.limit(now));
        let rests_until = home.pool.health.rest(home.need.applicant, now).map(|(until, _)| until);
        let wait = match rests_until.or(found.saving.map(|(until, _)| until)) {
            Some(until) => until - now,
            None if found.lacks_slot => Duration::from_micros_f64(for_slot),
            None => Duration::ZERO,
        };
        let moves_at = (claim.arrived + cost).min(claim.may_be_held_until());
        (wait <= cost && now < moves_at && !queue.is_nearly_full()).then_some(moves_at)
    }

    /// Whether the request can start there now. If not, `found` is told why.
    fn is_open(&self, it: &Candidate, found: &mut Obstacles) -> bool {
        let (&Candidate { pool, need, .. }, id, now) = (it, it.placement.pool, self.now);
        if (self.is_saved)(id) {
            return false;
        }
        let newcomer = || -> Option<Source> {
            self.newcomer.and_then(|it| Some(it.need_at(&it.placement_at(id)?).applicant.source))
        };
        let blocks_others = |(_, scope): &(Instant, Scope)| pool.aside.has_others(*scope, newcomer());
        // A newcomer may be the one to test a pause that holds back all who came before it.
        let rest = pool.health.rest(need.applicant, now);
        let is_tested = rest.is_some_and(|(_, scope)| pool.health.pauses.is_doubted(scope, now));
        let withheld = pool.withheld(need.applicant, now).filter(|held| is_tested || blocks_others(held));
        if let Some((until, _)) = withheld.or(rest) {
            found.aside = found.aside.or(withheld.map(|_| (id, until, None)));
            found.look_at(until);
            return false;
        }
        match self.shortage(it) {
            None => return !self.is_held_back(it, found),
            Some(Shortage::Paused) => {}
            Some(Shortage::Slots) => {
                found.lacks_slot = true;
                found.lacks_only_a_slot |= bucket::ready_at(pool.rates(need, now), need.demand, |_| 0.0, now) <= now;
            }
            Some(Shortage::Rate { until }) => {
                let own = self.group.short_at_provider(pool, self.allotment, need, now).filter(blocks_others);
                found.aside = found.aside.or(own.map(|(until, scope)| (id, until, Some(scope))));
                found.saving = found.saving.filter(|(sooner, _)| *sooner <= until).or(Some((until, id)));
                found.look_at(until);
            }
        }
        false
    }

    fn shortage(&self, &Candidate { placement, pool, need, .. }: &Candidate) -> Option<Shortage> {
        self.group.shortage(placement.pool, pool, self.allotment, need, self.now).or_else(|| {
            let rates = resource::of_pool(placement.pool, &pool.terms);
            self.lease?.rates_ready_at(rates, need.demand, self.now).map(|until| Shortage::Rate { until })
        })
    }

    /// Whether a turn had better not take a free slot: it would evict a conversation, or only wait to be read.
    fn is_held_back(&self, &Candidate { placement, pool, .. }: &Candidate, found: &mut Obstacles) -> bool {
        let (queue, claim, now, tokens) = (self.allotment.queue, self.claim, self.now, placement.tokens);
        let (held_until, lapses_at) = (claim.may_be_held_until(), claim.may_be_paced_until());
        let Some(turn) = claim.turn.as_ref().filter(|_| now < lapses_at && !queue.is_nearly_full()) else {
            return false;
        };
        let (working_set, prefill) = (&pool.cache.working_set, &pool.cache.prefill);
        let is_kept = turn.is_under_way && turn.earlier.is_some_and(|earlier| earlier.pool == placement.pool);
        let lacks_room =
            !working_set.has_room(claim.tenant, tokens.input, now) || (self.is_cache_saved)(placement.pool);
        let until = if lacks_room && !is_kept && now < held_until {
            found.full_caches.push(placement.pool);
            Some(working_set.next_expiry().map_or(held_until, |at| at.min(held_until)))
        } else {
            prefill
                .occupied_until(tokens.uncached(), queue.terms.priority, now)
                .filter(|_| tokens.uncached() > tokens.cached)
        };
        until.map(|until| found.look_at(until.min(lapses_at))).is_some()
    }
}
