//! All of a model's prices, and which of them a call pays.

use crate::protocol::Tier;
use crate::protocol::reply::Extras;
use crate::protocol::request::Body;
use crate::protocol::tier::Service;
use crate::{Money, Price, Usage};

/// A request with hosted tools holds the price of this many searches.
const SEARCHES_AT_WORST: u64 = 10;

/// Amounts are for a million tokens. One that is missing is that of the plain tokens which it is among.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tariff {
    pub base: Price,
    /// For the whole of a call whose prompt has more than so many tokens.
    pub long: Option<(u64, Price)>,
    pub cache_write_1h: Money,
    pub audio_input: Option<Money>,
    pub audio_output: Option<Money>,
    pub image_output: Option<Money>,
    /// For a million searches.
    pub search: Money,
    /// Multiples of all the prices for tokens.
    pub flex: f64,
    pub priority: f64,
    pub fast: f64,
}

/// The most that one request can cost.
pub struct WorstCase {
    /// Before any output.
    pub floor: Money,
    /// For a million tokens.
    pub output: Money,
}

impl Tariff {
    fn multiple(&self, tier: Tier) -> f64 {
        match tier {
            Tier::Flex => self.flex,
            Tier::Standard => 1.0,
            Tier::Priority => self.priority,
            Tier::Fast => self.fast,
        }
    }

    /// With the price of a one-hour cache write, which rises as the input's does.
    fn for_prompt(&self, tokens: u64) -> (Price, Money) {
        match self.long.filter(|(above, _)| tokens > *above) {
            Some((_, long)) => (long, self.cache_write_1h.scaled(long.input.ratio_to(self.base.input))),
            None => (self.base, self.cache_write_1h),
        }
    }

    pub fn of(&self, usage: &Usage, extras: &Extras) -> Money {
        let (price, for_an_hour) = self.for_prompt(usage.total() - usage.output);
        let mut plain = *usage;
        let apart = |from: &mut u64, tokens: u64, own: Option<Money>| {
            let tokens = own.map_or(0, |_| tokens.min(*from));
            *from -= tokens;
            own.unwrap_or_default().times(tokens)
        };
        let special = apart(&mut plain.cache_write, extras.cache_write_1h.unwrap_or(0), Some(for_an_hour))
            + apart(&mut plain.input, extras.audio_input, self.audio_input)
            + apart(&mut plain.output, extras.audio_output, self.audio_output)
            + apart(&mut plain.output, extras.image_output, self.image_output);
        (price.of(&plain) + special).scaled(self.multiple(extras.service.tier())) + self.search.times(extras.searches)
    }

    /// For a prompt of at most `tokens`, whatever the provider's cache does with it.
    pub fn at_worst(&self, body: &Body, tokens: u64, service: Service) -> WorstCase {
        let needs = body.needs;
        let (price, for_an_hour) = self.for_prompt(tokens);
        let dearest = |usual: Money, others: [(bool, Option<Money>); 2]| {
            let amount =
                others.into_iter().filter_map(|(applies, own)| own.filter(|_| applies)).fold(usual, Money::max);
            amount.scaled(self.multiple(service.at_worst().tier()).max(1.0))
        };
        let input = price.input.max(price.cache_write).max(price.cache_read);
        let input = dearest(input, [(body.caches_for_an_hour, Some(for_an_hour)), (needs.audio, self.audio_input)]);
        WorstCase {
            floor: input.times(tokens) + self.search.times(if needs.hosted_tools { SEARCHES_AT_WORST } else { 0 }),
            output: dearest(price.output, [(needs.audio, self.audio_output), (needs.images, self.image_output)]),
        }
    }
}

impl WorstCase {
    pub fn with(&self, output_tokens: u64) -> Money {
        self.floor + self.output.times(output_tokens)
    }

    /// How many output tokens `amount` buys, beside the input.
    pub fn output_for(&self, amount: Money) -> u64 {
        self.output.tokens_for(amount - self.floor)
    }
}
