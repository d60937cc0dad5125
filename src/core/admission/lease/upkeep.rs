//! How the ledger applies a change to its lease.

use super::Lease;
use super::change::{Change, Granted};
use super::demand::REFUSAL_SPAN;
use super::resource::{self, Limit, Resource, ResourceKind};
use super::share::LeaseValidity;
use crate::admission::Ledger;
use crate::admission::claim::{Claim, FlowId, Moment};
use crate::admission::demand::Demand;
use crate::average::fading;
use crate::policy::{Budget, FleetTerms, Payer};
use crate::{Duration, Id, Instant, SECOND, SortedMap};

/// The part of a lease for which an Envoy trusts it. The rest allows for clocks that run at different speeds.
const TRUSTED: f64 = 0.8;
const MAX_REFUSED_FLOWS: usize = 256;
/// A grant takes about two rounds, and a new Envoy's first takes longer.
const GRANT_WAIT: Duration = SECOND;
const ROUNDS_FOR_GRANT: u64 = 5;

fn trusted_until(terms: &FleetTerms, since: Instant) -> Instant {
    since + Duration::from_micros_f64(terms.lease.as_micros_f64() * TRUSTED)
}

impl Lease {
    fn new(terms: FleetTerms, now: Instant) -> Lease {
        let until = trusted_until(&terms, now);
        Lease {
            terms,
            incarnation: None,
            heard: 0,
            members: 1,
            validity: LeaseValidity { until, rises_at: until, floor: terms.floor },
            lapses: 0,
            announced: None,
            has_left: false,
            lines: SortedMap::default(),
            closed: Vec::new(),
            next_serial: 0,
            refused: SortedMap::default(),
        }
    }

    fn note_refusals(&mut self, claim: Claim, count: u32, now: Instant) {
        self.refused.retain(|_, (_, _, last)| now < *last + REFUSAL_SPAN);
        let flow = FlowId::of(&claim);
        let earlier =
            self.refused.remove(&flow).map_or(0.0, |(_, count, last)| count * fading(now - last, REFUSAL_SPAN));
        if self.refused.len() < MAX_REFUSED_FLOWS {
            self.refused.insert(flow, (claim, earlier + f64::from(count), now));
        }
    }
}

impl Ledger {
    pub(in crate::admission) fn set_fleet(&mut self, terms: Option<FleetTerms>) {
        self.lease = terms.map(|terms| match self.lease.take().filter(|lease| lease.terms.id == terms.id) {
            Some(lease) => Lease { terms, ..lease },
            None => Lease::new(terms, self.now.at),
        });
    }

    pub(in crate::admission) fn change_lease(&mut self, change: Change) -> Option<()> {
        let (lease, now) = (self.lease.as_mut()?, self.now);
        let mut freed = Vec::new();
        match change {
            Change::Enrolled(incarnation) => {
                (lease.incarnation, lease.heard) = (Some(incarnation), 0);
                lease.closed.clear();
                for line in lease.lines.values_mut() {
                    (line.elsewhere, line.allowed, line.used) = (line.elsewhere + line.used, 0.0, 0.0);
                }
            }
            Change::Opened(limits) => {
                limits.into_iter().for_each(|(resource, limit)| _ = lease.open(resource, limit, now))
            }
            Change::Closed(resources) => {
                let closed =
                    resources.into_iter().filter_map(|resource| Some((resource, lease.lines.remove(&resource)?)));
                lease.closed.extend(closed.filter(|(resource, _)| resource.kind.is_budget()));
            }
            Change::Granted(Granted { serial, members, lines, settled }) => {
                (lease.heard, lease.members) = (serial, members);
                for (resource, allowed, elsewhere) in lines {
                    lease
                        .lines
                        .get_mut(&resource)
                        .into_iter()
                        .for_each(|line| (line.allowed, line.elsewhere) = (allowed, elsewhere));
                    freed.push(resource.owner);
                }
                lease.lines.retain(|_, line| !settled.contains(&line.serial));
                lease.closed.retain(|(_, line)| !settled.contains(&line.serial));
            }
            Change::Renewed(sent) => {
                if lease.has_lapsed(now.at) {
                    lease.lapses += 1;
                    freed.extend(lease.lines.keys().map(|resource| resource.owner));
                }
                lease.validity.until = trusted_until(&lease.terms, sent);
                lease.validity.rises_at = lease.validity.until + lease.terms.lease / 2;
            }
            Change::Stranded => {
                (lease.validity.until, lease.validity.rises_at) = (now.at, now.at);
                freed.extend(lease.lines.keys().map(|resource| resource.owner));
            }
            Change::Left => lease.has_left = true,
            Change::Announced(is_connected) => lease.announced = Some(is_connected),
            Change::Refused(claims) => {
                for (claim, count) in claims {
                    self.ask_fleet(&claim);
                    self.lease.as_mut()?.note_refusals(claim, count, now.at);
                }
            }
            Change::Paused(pool, scope, until) => {
                self.groups.pool_mut(pool)?.health.pauses.adopt(scope, until, self.now.at)
            }
        }
        freed.into_iter().for_each(|owner| self.unpark(owner));
        self.share_pools();
        Some(())
    }

    /// Each pool keeps a copy of its share, which it needs in every decision.
    pub(in crate::admission) fn share_pools(&mut self) {
        if let Some(lease) = &mut self.lease {
            lease.validity.floor = lease.terms.floor / f64::from(lease.members.max(1));
        }
        for (&owner, pool) in self.groups.iter_mut().flat_map(|group| group.pools.iter_mut()) {
            pool.share = self
                .lease
                .as_ref()
                .filter(|it| !it.terms.is_alone)
                .map(|it| (it.allowed(Resource { owner, kind: ResourceKind::PoolSlots }), it.validity));
        }
    }

    /// Every limit that the claim falls under.
    pub(in crate::admission) fn limits_of(
        &self,
        claim: &Claim,
    ) -> Option<impl Iterator<Item = (Resource, Limit)> + use<>> {
        self.limits_at(claim, claim.pool)
    }

    /// The same at another of its pools.
    pub(in crate::admission) fn limits_at(
        &self,
        claim: &Claim,
        id: Id,
    ) -> Option<impl Iterator<Item = (Resource, Limit)> + use<>> {
        let is_alone = self.lease.as_ref()?.terms.is_alone;
        let (group, queue) = self.place_of(claim)?;
        let pool = group.pools.get(&id)?;
        let account = claim.account.as_deref().zip(self.accounts.get(claim));
        let (tenant, limits) =
            account.map_or((Id::NONE, Default::default()), |((id, _), account)| (*id, account.limits));
        let of_class = resource::of_class(claim.class, &queue.terms);
        let all = resource::of_pool(id, &pool.terms).chain(of_class).chain(resource::of_tenant(tenant, &limits));
        Some(all.filter(move |(resource, _)| !is_alone || resource.kind.is_budget()))
    }

    /// An idle tenant has no money at hand. Its request may wait for a grant, however short its `max_wait`.
    pub fn allow_for_grant(&self, claim: &mut Claim, now: Moment) -> Option<()> {
        let lease = self.lease.as_ref().filter(|lease| !lease.has_lapsed(now.at))?;
        let of_tenant = claim.account.as_deref().and_then(|(id, limits)| Some((Payer::Tenant(*id), limits.budget?)));
        let of_class = self.place_of(claim)?.1.terms.budget.map(|budget| (Payer::Class(claim.class), budget));
        let lacks_grant = |(payer, budget): (Payer, Budget)| {
            let needed = self.held(payer.into()) + claim.price.units();
            needed <= self.unspent(payer, &budget, now.hour).units()
                && !lease.current(payer.into(), &budget, now.hour).is_some_and(|line| line.has_room_for(needed))
        };
        if of_tenant.into_iter().chain(of_class).any(lacks_grant) {
            let granted_by = now.at + GRANT_WAIT.max(ROUNDS_FOR_GRANT * lease.pace());
            claim.start_by = claim.start_by.max(granted_by.min(claim.deadline));
        }
        Some(())
    }

    pub(in crate::admission) fn ask_fleet(&mut self, claim: &Claim) -> Option<()> {
        self.accounts.prepare(claim, self.now.at);
        for placement in claim.placements() {
            let limits = self.limits_at(claim, placement.pool)?;
            self.lease.as_mut()?.ask(limits, self.now);
        }
        Some(())
    }

    pub(in crate::admission) fn count_for_fleet(&mut self, claim: &Claim, demand: Demand, cost: f64) -> Option<()> {
        let limits = self.limits_of(claim)?;
        self.lease.as_mut()?.count(limits, demand, cost, self.now);
        for (budget, _) in self.limits_of(claim)?.filter(|(resource, _)| resource.kind.is_budget()) {
            let held = self.held(budget);
            self.lease.as_mut()?.lines.get_mut(&budget)?.recent.note(cost, held, self.now.at);
        }
        Some(())
    }
}
