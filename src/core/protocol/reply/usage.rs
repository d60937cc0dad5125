//! The tokens that a reply reports, as four counts that do not overlap.

use std::fmt::Debug;

use crate::Usage;
use crate::protocol::tier::Service;

/// Above any model's context. A larger count is nonsense, and the estimate is used instead.
const MAX_TOKENS: u64 = 20_000_000;

/// What of a call may have a price of its own. The tokens are among those of its `Usage`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Extras {
    /// `None` if the reply does not say for how long it wrote to the cache.
    pub cache_write_1h: Option<u64>,
    pub audio_input: u64,
    pub audio_output: u64,
    pub image_output: u64,
    /// These cost as other output does, but a translated reply reports them.
    pub reasoning: u64,
    pub searches: u64,
    pub service: Service,
}

/// Reads the usage objects of one reply, in one API's way.
pub trait UsageReader: Debug {
    fn read(&mut self, json: &[u8], extras: &mut Extras) -> Option<Usage>;
}

/// For `ReplyFormat::usage`.
pub fn reader<T: UsageReader + Default + 'static>() -> Box<dyn UsageReader> {
    Box::<T>::default()
}

/// The usage that a reply has reported so far.
#[derive(Debug, Default)]
pub struct Reported {
    latest: Option<Usage>,
    pub extras: Extras,
    reader: Option<Box<dyn UsageReader>>,
}

impl Reported {
    pub fn new(reader: Box<dyn UsageReader>, service: Service) -> Reported {
        Reported { latest: None, extras: Extras { service, ..Extras::default() }, reader: Some(reader) }
    }

    pub fn usage(&self) -> Option<Usage> {
        self.latest.filter(|usage| (1..=MAX_TOKENS).contains(&usage.total()))
    }

    pub fn edit(&mut self) -> &mut Usage {
        self.latest.get_or_insert_default()
    }

    pub fn read(&mut self, json: &[u8]) {
        let earlier = self.latest.unwrap_or_default();
        let usage = self.reader.as_mut().and_then(|reader| reader.read(json, &mut self.extras));
        // Servers write zero for a count that an event does not give.
        self.latest = usage.map(|usage| {
            let input = if usage.total() > usage.output { usage } else { earlier };
            Usage { output: if usage.output > 0 { usage.output } else { earlier.output }, ..input }
        });
    }
}

pub fn count(tokens: Option<u32>) -> u64 {
    tokens.unwrap_or(0).into()
}
