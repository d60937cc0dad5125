//! Money against one budget: what is spent, and what is only held for requests in flight.

use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

use crate::policy::{Budget, Period};
use crate::{DAY, Duration, HOUR, Money};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Funds {
    Available,
    /// Refunds may make room, so it is worth waiting.
    Held,
    Spent,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct BudgetBalance {
    /// The hour in which the period of `spent` began. It never moves back, whatever the wall clock does.
    period_start: u32,
    spent: Money,
    held: Money,
}

fn period_start(period: Period, hour: u32) -> u32 {
    let midnight = hour - hour % 24;
    match period {
        Period::Hour => hour,
        Period::Day => midnight,
        Period::Month => {
            let day = OffsetDateTime::from_unix_timestamp(i64::from(hour) * 3600).map_or(1, OffsetDateTime::day);
            midnight.saturating_sub(24 * (u32::from(day) - 1))
        }
    }
}

/// The first hour of the period that `hour` is in, and of the next.
pub fn period(period: Period, hour: u32) -> (u32, u32) {
    let start = period_start(period, hour);
    (start, period_start(period, start + period.longest().ratio(HOUR) as u32))
}

impl Period {
    fn longest(self) -> Duration {
        match self {
            Period::Hour => HOUR,
            Period::Day => DAY,
            Period::Month => 31 * DAY,
        }
    }
}

impl BudgetBalance {
    pub fn with_spent(self, spent: Money, period_start: u32) -> BudgetBalance {
        BudgetBalance { spent, period_start, ..self }
    }

    fn spent(&self, period: Period, hour: u32) -> Money {
        if period_start(period, hour) > self.period_start { Money::ZERO } else { self.spent }
    }

    pub fn unspent(&self, budget: &Budget, hour: u32) -> Money {
        budget.amount - self.spent(budget.per, hour)
    }

    pub fn held(&self) -> Money {
        self.held
    }

    pub fn funds(&self, budget: &Budget, price: Money, hour: u32) -> Funds {
        match self.unspent(budget, hour) {
            unspent if price > unspent => Funds::Spent,
            unspent if price > unspent - self.held => Funds::Held,
            _ => Funds::Available,
        }
    }

    pub fn hold(&mut self, price: Money) {
        self.held += price;
    }

    /// Takes back the worst case that was charged when a request was given up for lost.
    pub fn uncharge(&mut self, price: Money) {
        self.spent = self.spent - price;
    }

    pub fn settle(&mut self, budget: Option<Budget>, held: Money, cost: Money, hour: u32) {
        self.held = self.held - held;
        if let Some(Budget { per, .. }) = budget {
            self.spent = self.spent(per, hour) + cost;
            self.period_start = self.period_start.max(period_start(per, hour));
        }
    }

    /// For how long what is spent can still matter.
    pub fn memory(&self, budget: Option<Budget>) -> Duration {
        budget.filter(|_| self.spent > Money::ZERO).map_or(Duration::ZERO, |budget| budget.per.longest())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2028-02-29T23:00Z.
    const LEAP_NIGHT: u32 = 1_835_478_000 / 3600;

    #[test]
    fn spend_lasts_until_its_period_ends_in_utc() {
        let amount = Money::from_units(5.0).unwrap();
        for (per, hours) in [(Period::Hour, 1), (Period::Day, 24), (Period::Month, 29 * 24)] {
            let (budget, mut balance) = (Budget { amount, per }, BudgetBalance::default());
            balance.settle(Some(budget), Money::ZERO, amount, LEAP_NIGHT + 1 - hours);
            assert_eq!(balance.unspent(&budget, LEAP_NIGHT), Money::ZERO, "{per:?}");
            assert_eq!(balance.unspent(&budget, LEAP_NIGHT - 10_000), Money::ZERO, "a clock set back mints nothing");
            assert_eq!(balance.unspent(&budget, LEAP_NIGHT + 1), amount, "{per:?}");
        }
    }
}
