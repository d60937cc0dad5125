//! Simulated traffic: callers, the provider that they reach through a gateway, and what each side saw.
//!
//! Only `driver` and `provider` know sockets or a clock. The rest is told the time, as a span since the run's start.

mod agent;
mod answer;
mod arrivals;
mod backend;
mod bucket;
mod client;
mod conversation;
mod driver;
mod fault;
mod pace;
mod provider;
mod record;
mod score;
mod server;
mod tasks;
mod workload;

pub use self::agent::Agent;
pub use self::answer::{Answer, End, Output, error_body};
pub use self::arrivals::{Flow, in_order, schedule};
pub use self::backend::{Ask, Backend, Behaviour};
pub use self::bucket::Bucket;
pub use self::client::{Reading, Stop};
pub use self::conversation::{Role, Turn};
pub use self::driver::{Driver, Posting};
pub use self::fault::{Effect, Fault};
pub use self::pace::Pace;
pub use self::provider::Provider;
pub use self::record::{Attempt, Ending, Outcome, Record, Try};
pub use self::score::{AgentScore, Score};
pub use self::server::{Server, hash};
pub use self::workload::{CHAT_PATH, Call, Caller};

pub const BYTES_PER_TOKEN: usize = 4;
/// Lets a provider's record of a call be matched with the caller's. Some routers pass on no header of another prefix.
pub const CALL_ID_HEADER: &str = "x-request-id-call";
/// How long the answer will be. It is not in the body, where a gateway would take it for a declared cap.
pub const OUTPUT_TOKENS_HEADER: &str = "x-request-id-output-tokens";
/// Tells a gateway that does not read bodies which pool a call is for.
pub const POOL_HEADER: &str = "x-simulated-pool";
