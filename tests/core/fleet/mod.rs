//! Fleets of Envoys on the real core and a fake etcd.

mod etcd;
mod network;
mod scale;
mod shares;
mod storms;
mod upkeep;
