//! One round for one limit: what each member should have, and the steps toward that which are safe now.
//!
//! A member is given more only out of what no other member can be using. So a share moves in two steps: its
//! holder is told to give it up, and it is handed on once the holder has said that it is free.

use weirgate_core::admission::lease::LeaseDemand;
use weirgate_core::average::fading;
use weirgate_core::{Duration, MINUTE, SECOND, sorted};

use crate::fair_split::divide;

const ROUNDING: f64 = 1e-9;
/// Of amounts that are not whole. It is below what a member overlooks.
const DUST: f64 = 1e-13;
/// This part of what nobody wants stays with the leader, so that a burst or a new member gets it in one step.
const KEPT_IN_HAND: f64 = 0.25;
/// A slot that several members share is passed on after about this many rounds. Each move idles it for two.
const ROUNDS_PER_TURN: f64 = 6.0;
/// In lumps.
const MOST_CREDIT: f64 = 8.0;
/// A smaller change to what is only spare is not worth a write.
const NOTABLE: f64 = 0.1;
const DEMAND_MEMORY: Duration = Duration::from_secs(2);
const USE_MEMORY: Duration = Duration::from_secs(5);

/// What the leader remembers of one member's line.
#[derive(Clone, Copy, Debug, Default)]
pub struct LineHistory {
    /// How far rounding has left it behind its exact share: in slot-seconds, or in the limit's own unit.
    credit: f64,
    /// Its part of the last division.
    part: f64,
    wanted: f64,
    used: f64,
}

/// Slots; or for a rate or a budget, amounts beyond what the member has used already.
pub struct Stake<'a> {
    pub lease_demand: &'a LeaseDemand,
    /// What it is allowed. A round changes this.
    pub has: f64,
    /// The most that it may be using.
    pub exposure: f64,
    /// It has heard of its last cut.
    pub can_be_cut: bool,
    /// The slots that it holds, or what it has used since the last round.
    pub used: f64,
    /// For a budget, the most that it should have to spare.
    pub ahead: f64,
    pub history: LineHistory,
}

pub struct Round {
    pub total: f64,
    pub is_slots: bool,
    /// Only whole units are of use.
    pub is_whole: bool,
    /// Set for a budget: the most that all members together have to spare.
    pub float: Option<f64>,
    pub elapsed: Duration,
    pub pace: Duration,
    /// Spare shares are taken back even if nobody lacks anything.
    pub is_tidying: bool,
}

pub struct Pressure {
    /// Some member wants more than it has now.
    pub is_short: bool,
    /// The highest priority that is overdue at a member which has yet to get its share.
    pub urgent: Option<u32>,
}

/// The places of `scores`, from the highest.
fn ranking(scores: impl Iterator<Item = f64>) -> Vec<usize> {
    let mut scored: Vec<_> = scores.enumerate().collect();
    sorted::sort_by(&mut scored, |(_, one), (_, other)| other.total_cmp(one));
    scored.into_iter().map(|(at, _)| at).collect()
}

impl Round {
    pub fn allot(&self, stakes: &mut [Stake]) -> Pressure {
        self.learn(stakes);
        let shares = self.shares(stakes);
        let (firm, order) = self.round(stakes, &shares);
        let spare = self.spare(stakes, self.total - shares.iter().sum::<f64>().max(firm.iter().sum()));
        self.step(stakes, &firm, &spare, &order);

        let is_short = stakes.iter().any(|stake| stake.lease_demand.wanted() > stake.has * (1.0 + ROUNDING));
        let unmet = stakes.iter().zip(firm).filter(|(stake, firm)| stake.has < *firm);
        Pressure { is_short, urgent: unmet.filter_map(|(stake, _)| stake.lease_demand.urgent).min() }
    }

    fn lump(&self, stake: &Stake) -> f64 {
        if self.is_whole { 1.0 } else { stake.lease_demand.lump.max(DUST) }
    }

    fn learn(&self, stakes: &mut [Stake]) {
        let (seconds, used) =
            (self.elapsed.as_micros_f64() / SECOND.as_micros_f64(), stakes.iter().map(|stake| stake.used).sum::<f64>());
        let parts = stakes.iter().map(|stake| stake.history.part).sum::<f64>().max(DUST);
        let [demand_kept, use_kept, credit_kept] =
            [DEMAND_MEMORY, USE_MEMORY, MINUTE].map(|span| fading(self.elapsed, span));
        let is_scarce = stakes.iter().map(|stake| stake.lease_demand.wanted()).sum::<f64>() > self.total;
        for stake in stakes {
            let (wanted, most) = (stake.lease_demand.wanted(), MOST_CREDIT * self.lump(stake));
            let history = &mut stake.history;
            history.wanted = wanted + (history.wanted - wanted) * demand_kept;
            history.used =
                history.used * use_kept + if self.is_slots { stake.used * seconds } else { stake.used.max(0.0) };
            let earned = used * (history.part / parts) - stake.used;
            history.credit = match self.is_slots {
                true if is_scarce => {
                    history.credit * credit_kept + (history.part - stake.exposure).clamp(-1.0, 1.0) * seconds
                }
                // A spare slot costs nobody a turn.
                true => history.credit * use_kept,
                false if wanted > 0.0 => (history.credit + earned).max(-most).min(most),
                // Its last waiter may have been served just now, which must count against its next.
                false if history.part > 0.0 => history.credit + earned,
                false => history.credit * use_kept,
            };
        }
    }

    /// Exact, and so in fractions of a request.
    fn shares(&self, stakes: &mut [Stake]) -> Vec<f64> {
        // The lengths of queues are noisy, and each move of a share costs some use of it.
        let emphasis = |stake: &Stake| (stake.history.wanted / stake.lease_demand.wanted().max(DUST)).clamp(0.5, 2.0);
        let members: Vec<_> = stakes.iter().map(|stake| (stake.lease_demand, emphasis(stake))).collect();
        if self.is_slots {
            let shares = divide(self.total, &members);
            stakes.iter_mut().zip(&shares).for_each(|(stake, share)| stake.history.part = *share);
            return shares;
        }
        // With little to divide, the parts still say whose turn it is.
        let parts = divide(stakes.iter().map(|stake| stake.lease_demand.lump).fold(self.total, f64::max), &members);
        stakes.iter_mut().zip(parts).for_each(|(stake, part)| stake.history.part = part);
        // What a member is owed is saved up for it, or small requests elsewhere would starve a large one.
        let saved = |stake: &Stake| {
            if stake.history.part > 0.0 { stake.history.credit.min(self.lump(stake)).max(0.0) } else { 0.0 }
        };
        let owed = stakes.iter().map(saved).sum::<f64>().max(DUST);
        let savings = owed.min(self.total);
        let shares = stakes.iter().zip(divide(self.total - savings, &members));
        shares.map(|(stake, share)| (share + saved(stake) * savings / owed).min(stake.lease_demand.wanted())).collect()
    }

    /// Whole requests for each member, and the order in which members are served.
    fn round(&self, stakes: &[Stake], shares: &[f64]) -> (Vec<f64>, Vec<usize>) {
        let whole = |(stake, share): (&Stake, &f64)| match stake.lease_demand.wanted() {
            wanted if !self.is_whole && *share >= wanted * (1.0 - ROUNDING) => wanted,
            _ => (share / self.lump(stake) + ROUNDING).floor() * self.lump(stake),
        };
        let mut firm: Vec<f64> = stakes.iter().zip(shares).map(whole).collect();
        let turn = ROUNDS_PER_TURN * self.pace.as_micros_f64() / SECOND.as_micros_f64();
        let mut order = ranking(stakes.iter().enumerate().map(|(at, stake)| {
            let lump = self.lump(stake);
            let holds_it = f64::from(stake.has >= firm[at] + lump * (1.0 - ROUNDING));
            // A rate or a budget that a waiter has been given is about to be used.
            let (credit, stickiness) = if self.is_slots { (turn, 1.0) } else { (lump, 2.0 * MOST_CREDIT) };
            stake.history.credit / credit + (shares[at] - firm[at]) / lump + holds_it * stickiness
        }));

        let mut left = self.total - firm.iter().sum::<f64>();
        for &at in &order {
            let (stake, lump) = (&stakes[at], self.lump(&stakes[at]));
            if shares[at] - firm[at] > lump * ROUNDING {
                let step = if self.is_whole { lump } else { lump.min(stake.lease_demand.wanted() - firm[at]) };
                if step > left + step * ROUNDING {
                    break;
                }
                (firm[at], left) = (firm[at] + step, left - step);
            }
        }
        let priority = |stake: &Stake| {
            stake.lease_demand.tiers.iter().find(|it| !it.tenants.is_empty()).map_or(u32::MAX, |it| it.priority)
        };
        sorted::sort_by_key(&mut order, |at| priority(&stakes[*at]));
        (firm, order)
    }

    /// Hands out what nobody wants, half equally and half by recent use, so that most requests need not ask.
    fn spare(&self, stakes: &[Stake], unwanted: f64) -> Vec<f64> {
        let unwanted = if self.is_whole { (unwanted + ROUNDING).floor() } else { unwanted }.max(0.0);
        let kept = if self.is_whole { (unwanted * KEPT_IN_HAND).floor() } else { unwanted * KEPT_IN_HAND };
        let handed = unwanted - kept;
        // What a lost member held of a budget counts as spent, so each gets only what it is likely to use.
        if let Some(float) = self.float {
            let part = (handed.min(float) / stakes.iter().map(|stake| stake.ahead).sum::<f64>().max(DUST)).min(1.0);
            return stakes.iter().map(|stake| stake.ahead * part).collect();
        }
        let (equal, used) = (1.0 / stakes.len() as f64, stakes.iter().map(|stake| stake.history.used).sum::<f64>());
        let part = |stake: &Stake| if used > DUST { (equal + stake.history.used / used) / 2.0 } else { equal };
        let mut spare: Vec<f64> = stakes.iter().map(|stake| handed * part(stake)).collect();
        if self.is_whole {
            // Members with none come first, since any request of theirs would wait.
            let claim = |(stake, spare): (&Stake, &f64)| {
                spare.fract() + f64::from(*spare < 1.0 && stake.lease_demand.wanted() == 0.0)
            };
            let order = ranking(stakes.iter().zip(&spare).map(claim));
            spare.iter_mut().for_each(|amount| *amount = amount.floor());
            let left = (handed - spare.iter().sum::<f64>()).round() as usize;
            order.iter().take(left).for_each(|at| spare[*at] += 1.0);
        }
        spare
    }

    fn step(&self, stakes: &mut [Stake], firm: &[f64], spare: &[f64], order: &[usize]) {
        let mut hand = self.total - stakes.iter().map(|stake| stake.exposure).sum::<f64>();
        let missing: f64 = stakes.iter().zip(firm).map(|(stake, firm)| (firm - stake.exposure).max(0.0)).sum();
        let is_needed = missing > hand + self.total * DUST;
        for (at, stake) in stakes.iter_mut().enumerate().filter(|(_, stake)| stake.can_be_cut) {
            let goal = firm[at] + spare[at];
            if is_needed && stake.has > goal * (1.0 + ROUNDING) || self.is_tidying && stake.has > goal * (1.0 + NOTABLE)
            {
                stake.has = goal;
            }
        }
        for is_firm in [true, false] {
            for &at in order {
                let (stake, goal) = (&mut stakes[at], if is_firm { firm[at] } else { firm[at] + spare[at] });
                if goal <= stake.has * (1.0 + if is_firm { DUST } else { NOTABLE }) {
                    continue;
                }
                // The hand is below nothing when a lost member is back, and its slots have been handed on.
                let most = stake.exposure + if self.is_slots { hand } else { hand.max(0.0) };
                let raised = goal.min(if self.is_whole { (most + ROUNDING).floor() } else { most });
                // Less than one request is saved up for it.
                if is_firm && raised < self.lump(stake).min(goal) * (1.0 - DUST) {
                    return;
                }
                stake.has = stake.has.max(raised);
                hand -= (stake.has - stake.exposure).max(0.0);
                stake.exposure = stake.exposure.max(stake.has);
            }
        }
    }
}
