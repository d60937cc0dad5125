//! Tokens, prices and what they cost, in integers.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};

const MILLION: u128 = 1_000_000;

/// An amount in 10⁻¹² of the policy's currency: the exact cost of one token at any price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Money(u128);

impl Money {
    pub const ZERO: Money = Money(0);
    /// The largest amount whose millionths a YAML number holds exactly.
    const MAX_UNITS: f64 = 1e9;

    /// `None` if the amount is negative, too large or not a number.
    pub fn from_units(units: f64) -> Option<Money> {
        (0.0..=Self::MAX_UNITS).contains(&units).then(|| Money((units * 1e6).round() as u128 * MILLION))
    }

    /// For an amount that has been through floating point.
    pub fn nearest(units: f64) -> Money {
        Money((units * 1e12).round() as u128)
    }

    pub fn units(self) -> f64 {
        self.0 as f64 / 1e12
    }

    /// What `tokens` cost, if this is the price of a million.
    pub fn times(self, tokens: u64) -> Money {
        Money((self.0 / MILLION).saturating_mul(tokens.into()))
    }

    /// How many tokens `amount` buys at this price.
    pub fn tokens_for(self, amount: Money) -> u64 {
        amount.0.checked_div(self.0 / MILLION).and_then(|tokens| u64::try_from(tokens).ok()).unwrap_or(u64::MAX)
    }

    /// The factor counts to six decimals.
    pub fn scaled(self, factor: f64) -> Money {
        Money(self.0.saturating_mul((factor * 1e6).round() as u128) / MILLION)
    }

    /// One if `other` is nothing.
    pub fn ratio_to(self, other: Money) -> f64 {
        if other == Money::ZERO { 1.0 } else { self.0 as f64 / other.0 as f64 }
    }

    /// To whole millionths, so that a cost is never shown as less than it is.
    pub fn rounded_up(self) -> Money {
        Money(self.0.div_ceil(MILLION).saturating_mul(MILLION))
    }

    /// Whole millionths, and the rest.
    pub fn split_micros(self) -> (u64, Money) {
        (u64::try_from(self.0 / MILLION).unwrap_or(u64::MAX), Money(self.0 % MILLION))
    }
}

impl Add for Money {
    type Output = Money;

    fn add(self, other: Money) -> Money {
        Money(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Money {
    fn add_assign(&mut self, other: Money) {
        *self = *self + other;
    }
}

/// Stops at zero.
impl Sub for Money {
    type Output = Money;

    fn sub(self, other: Money) -> Money {
        Money(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Money {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let micros = self.0 / MILLION;
        write!(out, "{}.{:06}", micros / MILLION, micros % MILLION)
    }
}

/// What one call used. The four counts do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
}

impl Add for Usage {
    type Output = Usage;

    fn add(self, other: Usage) -> Usage {
        Usage {
            input: self.input + other.input,
            cache_read: self.cache_read + other.cache_read,
            cache_write: self.cache_write + other.cache_write,
            output: self.output + other.output,
        }
    }
}

impl Usage {
    pub fn total(&self) -> u64 {
        self.input + self.cache_read + self.cache_write + self.output
    }
}

/// Each amount is for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    pub input: Money,
    pub cache_read: Money,
    pub cache_write: Money,
    pub output: Money,
}

impl Price {
    pub fn of(&self, usage: &Usage) -> Money {
        self.input.times(usage.input)
            + self.cache_read.times(usage.cache_read)
            + self.cache_write.times(usage.cache_write)
            + self.output.times(usage.output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::money;

    #[test]
    fn cheap_tokens_add_up_without_rounding() {
        let cheap = money(0.02);
        let price = Price { input: cheap, cache_read: cheap, cache_write: cheap, output: cheap };
        let one_token = price.of(&Usage { input: 1, ..Usage::default() });
        let total = (0..1_000_000).fold(Money::ZERO, |sum, _| sum + one_token);
        assert_eq!(total, cheap);
        assert_eq!(total.to_string(), "0.020000");
    }

    #[test]
    fn each_kind_of_token_has_its_own_price() {
        let price = Price { input: money(3.0), cache_read: money(0.3), cache_write: money(3.75), output: money(15.0) };
        let usage = Usage { input: 10, cache_read: 1000, cache_write: 100, output: 2 };
        assert_eq!(price.of(&usage).split_micros(), (30 + 300 + 375 + 30, Money::ZERO));
        assert_eq!(price.output.tokens_for(money(0.015)), 1000);
    }

    #[test]
    fn usage_adds_up_kind_by_kind() {
        let usage = Usage { input: 1000, cache_read: 300, cache_write: 40, output: 5 };
        assert_eq!(usage + usage, Usage { input: 2000, cache_read: 600, cache_write: 80, output: 10 });
        assert_eq!(usage.total(), 1345);
    }

    #[test]
    fn an_amount_comes_back_from_floating_point() {
        assert_eq!(Money::nearest(money(0.1).units() + money(0.2).units()), money(0.3));
    }

    #[test]
    fn nonsense_is_no_amount() {
        for units in [-1.0, f64::NAN, f64::INFINITY, 1e10] {
            assert_eq!(Money::from_units(units), None);
        }
    }
}
