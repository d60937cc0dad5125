//! What a fleet keeps in etcd. Later releases must read all of it, so a field is never renamed or given a new meaning.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weirgate_core::admission::lease::{Hours, LeaseDemand, Resource, ResourceKind};
use weirgate_core::health::Scope;
use weirgate_core::policy::Order;
use weirgate_core::{Id, SortedMap};

use crate::etcd::{KeyValue, Revision};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    record: T,
}

pub fn encode(record: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Stored { format: FORMAT, record }).unwrap_or_default()
}

pub fn decode<T: DeserializeOwned>(KeyValue { key, value, .. }: &KeyValue) -> Result<T, String> {
    let garbled = |_| format!("the record {key} is not Weirgate's");
    match serde_json::from_slice::<Stored<&RawValue>>(value).map_err(garbled)? {
        Stored { format: FORMAT, record } => serde_json::from_str(record.get()).map_err(garbled),
        Stored { format, .. } => Err(format!("the record {key} has format {format}, and this release reads {FORMAT}")),
    }
}

/// The keys of one fleet. Those that end in a slash are folders.
pub struct Keys {
    pub leader: String,
    pub reports: String,
    pub grants: String,
    pub spends: String,
    pub notices: String,
}

impl Keys {
    pub fn of(fleet: &str) -> Keys {
        let [leader, reports, grants, spends, notices] =
            ["leader", "reports/", "grants/", "spends/", "notices/"].map(|name| format!("weirgate/{fleet}/{name}"));
        Keys { leader, reports, grants, spends, notices }
    }

    pub fn report(&self, member: Id) -> String {
        format!("{}{member}", self.reports)
    }

    pub fn grant(&self, member: Id) -> String {
        format!("{}{member}", self.grants)
    }

    pub fn spend(&self, (Resource { owner, kind }, (start, end)): Pot) -> String {
        format!("{}{}/{owner}/{start}-{end}", self.spends, if kind.is_tenants() { "tenant" } else { "class" })
    }
}

/// One limit of the fleet; for a budget, in one period.
pub type Pot = (Resource, Hours);

/// From what follows the folder in `Keys::spend`.
pub fn pot_of_spend(name: &str) -> Option<Pot> {
    let [payer, owner, hours] = name.split('/').collect::<Vec<_>>().try_into().ok()?;
    let (start, end) = hours.split_once('-')?;
    let kind = if payer == "tenant" { ResourceKind::TenantBudget } else { ResourceKind::ClassBudget };
    Some((Resource { owner: owner.parse().ok()?, kind }, (start.parse().ok()?, end.parse().ok()?)))
}

/// Rewritten by the leader with each of its writes, which fences off the leader before it.
#[derive(Serialize, Deserialize)]
pub struct Lead {
    /// `Id::NONE` once the leader has left.
    pub member: Id,
}

/// What a member holds and wants. Only that member writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub node: Option<String>,
    /// The serial of the grant that it obeyed when it counted.
    pub heard: u64,
    /// How often it has been at its floor.
    pub lapses: u32,
    /// The part of each limit that it may use whatever it is granted, if no answer reaches it. Mostly zero.
    #[serde(default)]
    pub floor: f64,
    /// Its wall clock, in hours since 1970.
    pub hour: u32,
    /// How long its requests may go on after it is lost.
    pub lingers_s: u32,
    pub lines: Vec<ReportLine>,
    /// It has stopped in order, and this is its last report.
    #[serde(default)]
    pub has_left: bool,
    /// A member that it knows to have ended: its own earlier run.
    #[serde(default)]
    pub replaces: Option<Id>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReportLine {
    pub serial: u64,
    pub pot: Pot,
    /// By its own policy: slots, an amount for each minute, or money. `None` once it has closed the line.
    pub limit: Option<f64>,
    pub burst: f64,
    pub is_listed: bool,
    pub used: f64,
    pub held: f64,
    /// How much of a budget it would hold ahead of need. A line without it takes an equal part of `budget_float`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ahead: Option<f64>,
    #[serde(rename = "appetite")]
    pub lease_demand: LeaseDemand,
}

impl ReportLine {
    pub fn kind(&self) -> ResourceKind {
        self.pot.0.kind
    }

    /// The part of a grant that is gone, and cannot be taken back. Slots come back by themselves.
    pub fn base(&self) -> f64 {
        if self.kind().is_slots() { 0.0 } else { self.used + self.held }
    }
}

/// What a member may use. Only the leader writes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grant {
    pub serial: u64,
    pub members: u32,
    /// Others lack something that it holds, so it should say at once what it can spare.
    pub is_contested: bool,
    /// Its lease ran out, with its report at this revision.
    pub lapsed: Option<Revision>,
    /// By their serials.
    pub lines: SortedMap<u64, GrantLine>,
    /// The lines whose spend has been stored.
    pub settled: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrantLine {
    pub pot: Pot,
    pub allowed: f64,
    /// What it may still be using until it has heard the grant with the serial `lowered_at`.
    pub ceiling: f64,
    pub lowered_at: u64,
    /// What the others have spent of a budget.
    pub elsewhere: f64,
    /// It should preempt what it runs beyond its share, for a waiter of this priority.
    pub yields_to: Option<u32>,
}

impl GrantLine {
    /// The most that a member which has `heard` so far believes that it may use.
    pub fn believed(&self, heard: u64) -> f64 {
        if heard < self.lowered_at { self.allowed.max(self.ceiling) } else { self.allowed }
    }
}

/// What lines that are gone have spent of one budget.
#[derive(Serialize, Deserialize)]
pub struct Spend {
    pub spent: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    Override(SharedOverride),
    #[serde(rename = "rest")]
    Pause {
        pool: Id,
        /// A record without it is for everyone.
        #[serde(default)]
        scope: Scope,
        for_ms: u64,
        until_unix_ms: u64,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedOverride {
    pub id: u64,
    pub by: String,
    pub order: Order,
    pub since_unix_ms: u64,
    pub until_unix_ms: u64,
    /// It is kept until it would have expired, so that an Envoy which was cut off does not bring it back.
    pub is_lifted: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_keeps_the_name_that_format_1_gave_it() {
        let stored = r#"{"rest":{"pool":"00000000000000aa","for_ms":5,"until_unix_ms":6}}"#;
        let notice: Notice = serde_json::from_str(stored).unwrap();
        assert!(matches!(notice, Notice::Pause { for_ms: 5, until_unix_ms: 6, .. }));
        assert!(encode(&notice).starts_with(br#"{"format":1,"record":{"rest":{"#));
    }
}
