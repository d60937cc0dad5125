//! One limit across Envoys. In each Envoy one worker is the `agent`, which talks to etcd, off the path of requests.
//!
//! Every agent is a `member`: it writes a report of what it holds and wants, and puts its grant into the ledger.
//! One is also the `leader`, which reads the reports and writes the grants.
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod agent;
mod allocator;
mod client;
mod etcd;
mod fair_split;
mod leader;
mod limits;
mod member;
mod membership;
mod notices;
mod records;
mod report;
mod roster;
mod round;
mod service;

pub use self::service::{Fleet, ask_for_roster, membership, roster_since};
