//! What can go wrong at a provider.

use std::ops::Range;
use std::time::Duration;

use http::StatusCode;

/// It touches the calls that arrive while it lasts.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub during: Range<Duration>,
    /// Of those calls, from 0 to 1.
    pub share: f64,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Only this share of the slots is left. Calls beyond it get a 429.
    Throttle {
        capacity: f64,
        retry_after: Option<Duration>,
    },
    Slow {
        first_output: Duration,
    },
    Error {
        status: StatusCode,
        retry_after: Option<Duration>,
    },
    /// A 200 and an opener, then an error event.
    ErrorEvent,
    /// The connection breaks before any output.
    Reset,
    /// A 200 and an opener, then nothing.
    Silence,
    /// Half the answer, then nothing.
    Stall,
    /// Half the answer, then the connection breaks.
    Cut,
    /// The reply's usage states a tenth of what is billed.
    Underreport,
}
