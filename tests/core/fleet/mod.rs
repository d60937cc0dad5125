//! Fleets of Envoys on the real core and a fake etcd.

mod etcd;
mod mixed;
mod network;
mod restarts;
mod scale;
mod shares;
mod storms;
mod upkeep;
