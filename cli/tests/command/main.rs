//! The command as users run it. These tests need dist/weirgate.wasm, $ENVOY and $ENVOY_OLDEST: use `./build.sh test`.

#[path = "../../benches/envoy/agent_incident.rs"]
mod agent_incident;
mod agents;
mod check;
mod completions;
mod defer;
mod drill;
mod envoy;
mod example;
mod explain;
mod pieces;
mod reference;
mod scenarios;
mod serve;
mod simulate;
mod state;
mod support;
mod traffic;
mod usage;
mod verdicts;
