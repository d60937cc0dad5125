//! Each rule by itself, with figures worked out by hand. `tests/core` shows the rules at work together.

mod accounts;
mod arrival;
mod bucket;
mod encoding;
mod fixture;
mod flows;
mod forecast;
mod lease;
mod lease_demand;
mod ledger;
mod pool;
mod schedule;
mod shares;
mod tables;
mod traffic;
