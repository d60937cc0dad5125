//! The only part that knows proxy-wasm. It turns Envoy's callbacks into events, and carries out actions.

mod abi;
mod counters;
mod envoy;
mod headers;
mod origin;
mod root;
mod stream;
mod worker;

use proxy_wasm::types::LogLevel;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|id| Box::new(root::Root::new(id)));
}}
