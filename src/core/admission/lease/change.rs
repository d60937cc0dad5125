//! The journal entries that change a lease.

use serde::{Deserialize, Serialize};

use super::resource::{Limit, Resource};
use crate::admission::claim::Claim;
use crate::health::Scope;
use crate::{Id, Instant};

#[derive(Debug, Serialize, Deserialize)]
pub enum Change {
    /// A new incarnation begins, with no shares.
    Enrolled(Id),
    Opened(Vec<(Resource, Limit)>),
    Closed(Vec<Resource>),
    Granted(Granted),
    /// etcd has taken a report that was sent at this time.
    Renewed(Instant),
    /// It cannot join, so it need not wait for its floor.
    Stranded,
    Announced(bool),
    Refused(Vec<(Claim, u32)>),
    /// Another Envoy was told to leave a pool alone until then.
    Paused(Id, Scope, Instant),
    /// etcd has taken its last report.
    Left,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Granted {
    pub serial: u64,
    pub members: u32,
    /// Each line that has changed, with its `allowed` and `elsewhere`.
    pub lines: Vec<(Resource, f64, f64)>,
    /// The serials of lines whose spend is stored.
    pub settled: Vec<u64>,
}
