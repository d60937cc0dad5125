//! What workers write to the journal. An entry is a decision already taken, so applying it cannot fail.

use serde::{Deserialize, Serialize};

use super::claim::{Claim, MemberId, PoolChoice, Settlement, TicketId};
use super::overrides::Override;
use super::scarcity::Impact;
use crate::admission::lease::Change;
use crate::health::{Report, Timed};
use crate::policy::{ClassTerms, FleetTerms, PoolTerms, TenantLimits};
use crate::protocol::reply::Allowance;
use crate::{Id, Instant, Stage};

#[derive(Debug, Serialize, Deserialize)]
pub enum JournalEntry {
    /// A policy's limits. Where two policies name the same pool or class, the one loaded later holds.
    Configured {
        loaded_at: Instant,
        pools: Vec<(Id, PoolTerms)>,
        classes: Vec<(Id, ClassTerms)>,
        /// Those whose limits an override has changed. Other tenants bring theirs with each claim.
        tenants: Vec<(Id, TenantLimits)>,
        fleet: Option<FleetTerms>,
    },
    Joined {
        loaded_at: Instant,
    },
    Beat(MemberId),
    /// The member has gone or was found dead, and all its tickets end.
    Left(MemberId),
    Arrived {
        owner: MemberId,
        claim: Box<Claim>,
        mode: ArrivalMode,
    },
    Started(TicketId, PoolChoice),
    Dismissed(TicketId, Dismissal),
    Preempted(TicketId),
    /// What the provider has said of its limits.
    Advised {
        ticket: TicketId,
        pause: Option<Report>,
        allowances: Vec<Allowance>,
    },
    /// A probe has streamed for long enough to pass.
    Proved(TicketId),
    /// Only a ticket's owner ends it. Whatever the ticket holds comes back.
    Ended(TicketId, Settlement),
    /// A name that the policy does not list now has its own metric label.
    Labelled(Label, Id),
    /// A stream's first output has come, or is overdue.
    Timed(TicketId, Timed),
    /// A pool has moved on its ladder.
    Staged(Id, Stage),
    /// A tenant has spent one retry of its budget in a class.
    Retried {
        class: Id,
        tenant: Id,
    },
    /// A policy other than the latest has been loaded, at this time.
    Adopted(Id, Instant),
    Imposed(Box<Override>),
    Lifted(u64),
    /// A pool's stage is in the audit trail.
    Announced(Id, Stage),
    /// A pool is scarce, with this impact on each class since the worker last said so.
    Strained {
        pool: Id,
        impact: Vec<(Id, Impact)>,
        unix_ms: u64,
    },
    Eased(Id),
    Leased(Box<Change>),
    Stopping(Shutdown),
}

/// How far Envoy's stop has come. Nothing starts once it has begun.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Shutdown {
    Draining,
    /// Running requests are cut, so that what they hold can be handed back.
    Cutting,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ArrivalMode {
    Waits,
    Starts,
    /// It was already running, on a worker that was wrongly taken for dead.
    Resumes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Label {
    Tenant,
    Model,
}

/// Why a waiter was taken out of its queue.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Dismissal {
    /// A quieter tenant needed its place.
    Crowded,
    Expired,
    /// Too little of its deadline is left to finish.
    Hopeless,
    /// Its pool has shut or its budget has shrunk, so its owner must choose again.
    Replan,
}
