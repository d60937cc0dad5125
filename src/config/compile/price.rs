//! A model's prices, with their defaults.

use weirgate_core::tariff::Tariff;
use weirgate_core::{Money, Price};

use crate::document as written;
use crate::values::{Amount, Multiple};

/// The dearest multiples that providers usually ask.
const FLEX: f64 = 0.5;
const PRIORITY: f64 = 2.0;
const FAST: f64 = 6.0;
const CACHE_WRITE_1H: f64 = 2.0;

/// A server that has no tiers takes a request for one, and ignores it.
pub fn tariff(written: written::Price, has_tiers: bool) -> Tariff {
    let amount = |written: Option<Amount>| written.map(|amount| amount.0);
    let input = written.input.0;
    let base = Price {
        input,
        output: amount(written.output).unwrap_or(Money::ZERO),
        cache_read: amount(written.cache_read).unwrap_or(input),
        cache_write: amount(written.cache_write).unwrap_or(input),
    };
    let long = written.long.map(|long| {
        let raised = |usual: Money| usual.scaled(long.input.0.ratio_to(input));
        let price = Price {
            input: long.input.0,
            output: amount(long.output).unwrap_or(base.output),
            cache_read: amount(long.cache_read).unwrap_or(raised(base.cache_read)),
            cache_write: amount(long.cache_write).unwrap_or(raised(base.cache_write)),
        };
        (long.above.0, price)
    });
    let tiers = written.tiers.unwrap_or_default();
    let multiple = |written: Option<Multiple>, usual| written.map_or(if has_tiers { usual } else { 1.0 }, |it| it.0);
    Tariff {
        base,
        long,
        cache_write_1h: amount(written.cache_write_1h).unwrap_or(input.scaled(CACHE_WRITE_1H).max(base.cache_write)),
        audio_input: amount(written.audio_input),
        audio_output: amount(written.audio_output),
        image_output: amount(written.image_output),
        search: amount(written.web_search).unwrap_or_default().scaled(1000.0),
        flex: multiple(tiers.flex, FLEX),
        priority: multiple(tiers.priority, PRIORITY),
        fast: multiple(tiers.fast, FAST),
    }
}
