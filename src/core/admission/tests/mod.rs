//! Each rule by itself, with figures worked out by hand. `tests/core` shows the rules at work together.

mod accounts;
mod appetite;
mod arrival;
mod desk;
mod forecast;
mod lanes;
mod lease;
mod ledger;
mod meter;
mod pool;
mod schedule;
mod shares;
mod tables;
mod traffic;
