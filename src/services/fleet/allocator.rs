//! Works out how much of each limit there is to give, and turns its allotment into grants.

use std::collections::BTreeMap;

use weirgate_core::admission::lease::ResourceKind;
use weirgate_core::admission::lease::share::floor_slots;
use weirgate_core::policy::Fleet;
use weirgate_core::protocol::reply::Measure;
use weirgate_core::{Duration, Id, Instant, MINUTE, SECOND, SortedMap};

use crate::membership::{Member, Membership};
use crate::records::{GrantLine, Pot, ReportLine};
use crate::round::{LineHistory, Round, Stake};

/// A rate reaches members in rounds, so the fleet's bucket holds at least what it gives in this many.
const ROUNDS_PER_BUCKET: f64 = 4.0;
const TIDY_EVERY: Duration = Duration::from_secs(2);
/// A bucket that no member has asked about for this long is full again.
const BUCKET_MEMORY: Duration = Duration::from_mins(2);
/// Beyond this, only tenants that the policy lists can begin to spend.
const MAX_SPENDS: usize = 50_000;

#[derive(Default)]
pub struct Allocator {
    /// What each rate's bucket holds, with the members' unused stock, and as of when.
    buckets: SortedMap<Pot, (f64, Instant)>,
    last_round: Option<Instant>,
    tidied: Instant,
}

/// One member's line in one pot.
#[derive(Clone, Copy)]
struct Holder<'a> {
    id: Id,
    member: &'a Member,
    line: &'a ReportLine,
    /// It has closed the line, or been silent for so long that its report says little of what it wants.
    is_quiet: bool,
}

impl Holder<'_> {
    fn granted(&self) -> Option<&GrantLine> {
        self.member.grant.lines.get(&self.line.serial)
    }

    fn has(&self) -> f64 {
        (self.granted().map_or(0.0, |line| line.allowed) - self.line.base()).max(0.0)
    }

    fn exposure(&self) -> f64 {
        self.member.exposure(self.line) - self.line.base()
    }

    fn history(&self) -> (LineHistory, f64) {
        self.member.histories.get(&self.line.serial).copied().unwrap_or_default()
    }

    fn spent(&self) -> f64 {
        if self.member.has_lapsed() { self.member.exposure(self.line) } else { self.line.used }
    }

    fn floor(&self, fleet: &Fleet) -> f64 {
        let Member { report, grant, .. } = self.member;
        if self.member.has_lapsed() { fleet.terms.floor / f64::from(grant.members.max(1)) } else { report.floor }
    }
}

/// What a round has decided for one line.
struct Decision {
    member: Id,
    serial: u64,
    pot: Pot,
    allowed: Option<f64>,
    elsewhere: f64,
    yields_to: Option<u32>,
    is_contested: bool,
    history: LineHistory,
}

impl Allocator {
    /// Returns whether any member still lacks something.
    pub fn run_round(&mut self, membership: &mut Membership, fleet: &Fleet, pace: Duration, now: Instant) -> bool {
        let elapsed = now - self.last_round.replace(now).unwrap_or(now);
        let is_tidying = now >= self.tidied + TIDY_EVERY;
        self.tidied = if is_tidying { now } else { self.tidied };
        self.buckets.retain(|_, (_, at)| now < *at + BUCKET_MEMORY);

        let mut pots = BTreeMap::<Pot, Vec<Holder>>::new();
        for (&id, member) in membership.members.iter() {
            for line in member.lines() {
                let is_quiet =
                    member.has_lapsed() || member.silence(now) >= fleet.terms.lease / 2 || line.limit.is_none();
                pots.entry(line.pot).or_default().push(Holder { id, member, line, is_quiet });
            }
        }
        let (mut decisions, mut is_short) = (Vec::new(), false);
        for (pot, holders) in pots {
            let active: Vec<_> = holders.iter().filter(|holder| !holder.is_quiet).copied().collect();
            // While policies differ, the strictest holds.
            let Some(limit) = active.iter().filter_map(|holder| holder.line.limit).reduce(f64::min) else { continue };
            let (kind, stored) = (pot.0.kind, membership.spends.get(&pot).copied());
            let is_shut_out =
                stored.is_none() && membership.spends.len() >= MAX_SPENDS && !active.iter().any(|it| it.line.is_listed);
            let kept_stock = || holders.iter().filter(|holder| holder.is_quiet).map(Holder::exposure).sum::<f64>();
            let total = match kind {
                _ if kind.is_slots() => limit - kept_slots(&holders, limit, fleet, now),
                _ if !kind.is_budget() => self.bucket(pot, &holders, limit, fleet, pace, now) - kept_stock(),
                _ if is_shut_out => 0.0,
                _ => {
                    limit - stored.unwrap_or(0.0) - holders.iter().map(|it| it.line.base()).sum::<f64>() - kept_stock()
                }
            };
            let round = Round {
                total: total.max(0.0),
                is_slots: kind.is_slots(),
                is_whole: kind.is_slots() || kind.measure() == Some(Measure::Requests),
                float: kind.is_budget().then_some(fleet.budget_float * limit),
                elapsed,
                pace,
                is_tidying,
            };
            let spent =
                kind.is_budget().then(|| stored.unwrap_or(0.0) + holders.iter().map(Holder::spent).sum::<f64>());
            is_short |= decide(&round, &active, spent, &mut decisions);
        }
        grant(membership, decisions, now);
        is_short
    }

    fn bucket(
        &mut self,
        pot: Pot,
        holders: &[Holder],
        per_minute: f64,
        fleet: &Fleet,
        pace: Duration,
        now: Instant,
    ) -> f64 {
        let at_floors = holders.iter().map(|holder| holder.floor(fleet)).sum::<f64>().min(fleet.terms.floor);
        let refill = |span: f64| per_minute * span / MINUTE.as_micros_f64();
        let burst = holders.iter().filter(|it| !it.is_quiet).map(|it| it.line.burst).fold(f64::INFINITY, f64::min);
        let size = burst.max(refill(ROUNDS_PER_BUCKET * pace.as_micros_f64()));
        // A new leader knows nothing of what the last one had in hand.
        let is_new = holders.iter().all(|holder| holder.granted().is_none());
        let known = || if is_new { size } else { holders.iter().map(Holder::exposure).sum() };
        let (level, at) = self.buckets.get_or_insert_with(pot, || (known(), now));
        let refilled = (*level + refill((now - *at).as_micros_f64()) * (1.0 - at_floors)).min(size);
        let used: f64 = holders.iter().map(|holder| holder.history().1).sum();
        (*level, *at) = ((refilled - used).min(size).max(-size), now);
        *level
    }
}

/// What members cannot be told to give up: the requests of the quiet ones, and then any floors.
fn kept_slots(holders: &[Holder], limit: f64, fleet: &Fleet, now: Instant) -> f64 {
    let (mut running, mut floors) = (0.0, 0.0);
    for holder in holders {
        let is_over =
            holder.member.has_lapsed() && holder.member.silence(now) >= holder.member.lingers(fleet.terms.lease);
        let held = if is_over { 0.0 } else { holder.exposure() };
        running += if holder.is_quiet { held } else { 0.0 };
        floors += (f64::from(floor_slots(limit as u32, holder.floor(fleet))) - held).max(0.0);
    }
    // Or the floors of Envoys that are gone could take all that the living have.
    running + floors.min((limit * fleet.terms.floor).floor())
}

/// `spent` is what the whole fleet has spent, of a budget.
fn decide(round: &Round, holders: &[Holder], spent: Option<f64>, decisions: &mut Vec<Decision>) -> bool {
    let stakes = holders.iter().map(|holder| Stake {
        lease_demand: &holder.line.lease_demand,
        has: holder.has(),
        exposure: holder.exposure(),
        can_be_cut: holder.granted().is_none_or(|line| holder.member.report.heard >= line.lowered_at),
        used: if round.is_slots { holder.line.held } else { holder.history().1 },
        ahead: holder.line.ahead.or(round.float.map(|float| float / holders.len() as f64)).unwrap_or(0.0).max(0.0),
        history: holder.history().0,
    });
    let mut stakes: Vec<_> = stakes.collect();
    let verdict = round.allot(&mut stakes);
    decisions.extend(holders.iter().zip(stakes).map(|(holder, stake)| Decision {
        member: holder.id,
        serial: holder.line.serial,
        pot: holder.line.pot,
        allowed: (stake.has != holder.has()).then_some(holder.line.base() + stake.has),
        elsewhere: spent.map_or(0.0, |spent| (spent - holder.spent()).max(0.0)),
        yields_to:
            verdict.urgent.filter(|_| holder.line.kind() == ResourceKind::PoolSlots && holder.line.held > stake.has),
        is_contested: verdict.is_short && stake.has > 0.0,
        history: stake.history,
    }));
    verdict.is_short
}

fn grant(membership: &mut Membership, decisions: Vec<Decision>, now: Instant) {
    let mut contested = SortedMap::<Id, bool>::default();
    membership.forget_recent_use();
    for Decision { member: id, serial, pot, allowed, elsewhere, yields_to, is_contested, history } in decisions {
        let Some(member) = membership.members.get_mut(&id) else { continue };
        *contested.get_or_default(id) |= is_contested;
        member.histories.insert(serial, (history, 0.0));
        let fresh = GrantLine { pot, allowed: 0.0, ceiling: 0.0, lowered_at: 0, elsewhere: 0.0, yields_to: None };
        let old = member.grant.lines.get(&serial).unwrap_or(&fresh);
        // The others' spend changes with each of their requests, and is seldom worth a write of its own.
        let is_due = member.is_dirty || now >= member.written + SECOND / 2 || old.elsewhere == 0.0;
        let has_news = is_due && (elsewhere - old.elsewhere).abs() > elsewhere * 1e-12;
        if allowed.is_some() || has_news || yields_to != old.yields_to {
            let grant = member.edit();
            let line = grant.lines.get_or_insert_with(serial, || fresh);
            if allowed.is_some_and(|allowed| allowed < line.allowed) {
                (line.ceiling, line.lowered_at) = (line.allowed, grant.serial);
            }
            (line.allowed, line.elsewhere, line.yields_to) = (allowed.unwrap_or(line.allowed), elsewhere, yields_to);
        }
    }
    let members = membership.members.values().filter(|member| !member.has_lapsed()).count() as u32;
    for (id, member) in membership.members.iter_mut().filter(|(_, member)| !member.has_lapsed()) {
        let is_contested = contested.get(id).is_some_and(|it| *it);
        // In a large fleet, one member's coming is no reason to write to all.
        if member.grant.members.abs_diff(members).saturating_mul(20) > members
            || is_contested != member.grant.is_contested
        {
            let grant = member.edit();
            (grant.members, grant.is_contested) = (members, is_contested);
        }
    }
}
