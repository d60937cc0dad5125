//! What a call would ask of each pool of one model.

use super::call::{Attempt, Call, Deferrable};
use crate::admission::{Claim, Ledger, Moment, Placement, PoolReason, RetryRole, Spread};
use crate::policy::Policy;
use crate::routing::{Carrier, Choice, Grant, Reduction, Route, Uses, allowance, warmth};
use crate::{Id, Reason, Refusal, Stage};

impl Call {
    pub fn choice<'a>(&'a self, policy: &'a Policy, ledger: &'a Ledger, now: Moment) -> Choice<'a> {
        Choice {
            policy,
            ledger,
            now,
            caller: &self.caller,
            arrived: self.history.arrived,
            profile: &self.profile,
            primary: self.first_route(),
            uses: Uses::of(&self.endpoint, &self.body),
            carrier: self.portable.as_ref().map(|_| self as &dyn Carrier),
            waited: self.has_queued.then(|| now.at - self.ready),
            start_by: self.waits_until().min(self.deadline()),
            random_draw: self.history.random_draw(),
            failures: &self.history.failures,
            may_defer: self.deferrable == Deferrable::Yes,
        }
    }

    pub fn draft(&self, choice: &Choice) -> Result<(Claim, Attempt), Refusal> {
        if choice.now.at >= self.deadline() {
            return Err(Refusal::out_of_time());
        }
        let (claim, attempt) = choice.make(|route| self.draft_for(route, choice))?;
        if claim.retry == Some(RetryRole::Spends)
            && !choice.ledger.has_retry_left(claim.class, claim.tenant, choice.now.at)
        {
            let message =
                "This tenant's retries in this class have used up their budget; send it again later, as a new request.";
            return Err(Refusal::new(Reason::RetryBudgetExhausted, message));
        }
        Ok((claim, attempt))
    }

    pub fn draft_for(&self, route: &Route, choice: &Choice) -> Result<(Claim, Attempt), Refusal> {
        let Choice { policy, ledger, now, .. } = *choice;
        let (mut claim, ask) = (self.claim(policy, ledger, route), self.on(policy, route));
        let attempt = match route.has_one_pool(policy) {
            true => self.grant(route, choice, &mut claim)?,
            false => match self.spread_untranslated(route, choice, &mut claim) {
                Some(attempt) => attempt,
                None => self.spread(route.pools(policy, &self.profile), choice, &mut claim)?,
            },
        };
        if self
            .binding
            .as_ref()
            .is_some_and(|it| it.route.is_pinned && (route.is_fallback || route.model(policy).deployments.len() > 1))
        {
            claim.pool_reason = PoolReason::State;
        }
        let agreed = policy.shared_fleet().filter(|_| claim.spread.is_some()).and_then(|_| {
            let usual = route.pools(policy, &self.profile).filter(|it| !it.deployment(policy).is_overflow);
            warmth::by_hash(ask, usual.filter(|it| choice.is_sound(it)).map(|it| it.pool(policy)))
        });
        let (turn, favourite) = warmth::place(ask, agreed, ledger, now.at);
        claim.turn = turn;
        claim.spread.iter_mut().for_each(|spread| spread.favourite = favourite);
        if let Some(earlier) = claim.earlier_turn() {
            // It passes its tenant's new conversations, until those have used half of their wait.
            claim.rank = claim.rank.saturating_sub(self.profile.max_wait.min(self.profile.timeout).as_millis() / 2);
            claim.placement_at(earlier.pool).into_iter().for_each(|home| claim.move_to(home));
        }
        // While it waits, its budgets must have room for any of its pools.
        claim.price = claim.placements().map(|placement| placement.price).max().unwrap_or_default();
        claim.start_by = choice.start_by.min(claim.deadline - ledger.quickest_output(&claim, now.at));
        Ok((claim, attempt))
    }

    /// Fills in the claim's tokens and price at the route's own pool.
    fn grant(&self, route: &Route, choice: &Choice, claim: &mut Claim) -> Result<Attempt, Refusal> {
        let Choice { policy, ledger, now, .. } = *choice;
        let reduction = if choice.random_draw < ledger.force(claim.pool, Stage::Reduce, now.at) {
            Reduction::of(policy, &self.profile, &self.body, self.savings.as_deref())
        } else {
            Reduction::default()
        };
        self.plan(policy, route, &mut |route| {
            let Grant { cap, cap_place, worst_output } =
                allowance::grant(self.on(policy, route), reduction.cap, claim, ledger, now)?;
            Ok(Attempt { cap, cap_place, worst_output, reduction, ..Attempt::plain(route.clone()) })
        })
    }

    /// A translation loses something and costs time, so it is left out while a pool that needs none has room, unless
    /// the conversation is warm at one that does.
    fn spread_untranslated(&self, route: &Route, choice: &Choice, claim: &mut Claim) -> Option<Attempt> {
        let (policy, _) = (choice.policy, self.portable.as_ref().filter(|it| it.has_mixed_pools)?);
        let (translated, own): (Vec<_>, Vec<_>) =
            route.pools(policy, &self.profile).partition(|it| self.is_translated(policy, it));
        let home = self.conversation.as_ref().and_then(|it| it.longest).map(|it| it.entry.pool);
        let is_usual = |it: &Route| !it.deployment(policy).is_overflow && choice.is_sound(it);
        if translated.is_empty()
            || translated.iter().any(|it| Some(it.pool(policy).id) == home)
            || !own.iter().any(is_usual)
        {
            return None;
        }
        let attempt = self.spread(own.into_iter(), choice, claim).ok()?;
        choice.ledger.expected_wait(claim, choice.now).is_zero().then_some(attempt)
    }

    /// The same at each of its pools. One at which the request cannot be paid for or carried is left out.
    fn spread(
        &self,
        routes: impl Iterator<Item = Route>,
        choice: &Choice,
        claim: &mut Claim,
    ) -> Result<Attempt, Refusal> {
        let (policy, mut refusal, mut overflow) = (choice.policy, None, 0_u8);
        let (mut placements, mut attempts, mut id) = (Vec::new(), Vec::new(), 0);
        for route in routes {
            let (source, pool) = (route.source(policy, &self.caller), route.pool(policy).id);
            (claim.pool, claim.model_name, claim.api_key) = (pool, source.model, source.key);
            match self.grant(&route, choice, claim) {
                Ok(attempt) => attempts.push(attempt),
                Err(own) => {
                    refusal.get_or_insert(own);
                    continue;
                }
            }
            overflow = overflow.saturating_add(route.deployment(policy).is_overflow.into());
            placements.push(Placement { overflow, has_failed: choice.failures.contains(&pool), ..claim.placement() });
            id = (id ^ pool.number()).rotate_left(1);
        }
        let Some(&first) = placements.first() else {
            return Err(refusal.unwrap_or_else(Refusal::broken));
        };
        claim.move_to(first);
        claim.spread = Some(Box::new(Spread { id: Id::from_number(id), placements, favourite: None }));
        let attempt = attempts.remove(0);
        Ok(Attempt { elsewhere: attempts, ..attempt })
    }
}
