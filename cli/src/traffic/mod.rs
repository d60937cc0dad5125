//! Simulated traffic: callers, the provider that they reach through a gateway, and what each side saw.

mod bucket;
mod driver;
mod provider;
mod score;
mod workload;

pub use self::bucket::Bucket;
pub use self::driver::{Driver, Ending, Outcome};
pub use self::provider::{Occupancy, Pace, Provider};
pub use self::score::{Record, Score};
pub use self::workload::{Call, Caller, Flow, in_order, schedule};

const BYTES_PER_TOKEN: usize = 4;
/// Lets a provider's record of a call be matched with the caller's.
const CALL_ID_HEADER: &str = "x-simulated-call";
/// How long the answer will be. It is not in the body, where a gateway would take it for a declared cap.
const OUTPUT_TOKENS_HEADER: &str = "x-simulated-output-tokens";
