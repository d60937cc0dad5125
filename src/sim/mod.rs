//! Envoy in memory, for the tests, the simulator, `explain` and the fuzzer.

mod host;
mod proxy;

pub use self::host::MemoryHost;
pub use self::proxy::{Forwarded, Head, Network, Proxy};
