//! One Envoy's side of the lease: it writes its report, and obeys its grant.
//!
//! A share holds for a while from the moment at which a report was sent. The leader takes it back only after it
//! has seen that report stand unchanged for longer, so the two need no common clock.

use weirgate_core::admission::JournalEntry;
use weirgate_core::admission::lease::{Change, Granted, Lease};
use weirgate_core::policy::Policy;
use weirgate_core::replica::{Corrupt, Replica};
use weirgate_core::{Duration, Id, Instant};

use crate::etcd::{Outcome, Revision, Txn};
use crate::limits::Limits;
use crate::notices::Notices;
use crate::records::{self, Grant, Keys, Lead, Report};
use crate::report::Peaks;

/// For this many rounds after it comes to lack something, a member looks for its grant more often.
const ROUNDS_OF_HURRY: u64 = 4;

/// The leader's key, as last seen.
#[derive(Clone, Copy)]
pub struct LeaderSeen {
    pub member: Option<Id>,
    pub revision: Revision,
    pub since: Instant,
}

pub enum Next {
    Call(Txn),
    At(Instant),
}

pub enum Heard {
    Well,
    /// etcd has taken its report.
    Told,
    /// The fleet has closed this member's account, so it must join anew.
    Forgotten,
    Unreadable(String),
}

pub struct Member {
    pub id: Id,
    node: Option<String>,
    pub replaces: Option<Id>,
    /// Of its report. `None` until it has looked.
    revision: Option<Revision>,
    /// With the revision of the overrides that it includes.
    limits: (Limits, Option<u64>),
    peaks: Peaks,
    /// The last report that etcd took, and when it was sent.
    told: (Report, Instant),
    has_told: bool,
    telling: Option<Report>,
    grant: (Grant, Revision),
    short_since: Option<Instant>,
    was_short: bool,
    called_at: Instant,
    pub leader: Option<LeaderSeen>,
    pub notices: Notices,
}

impl Member {
    pub fn new(id: Id, node: Option<String>, replaces: Option<Id>) -> Member {
        Member {
            id,
            node,
            replaces,
            has_told: false,
            revision: None,
            limits: Default::default(),
            peaks: Peaks::default(),
            told: Default::default(),
            telling: None,
            grant: Default::default(),
            short_since: None,
            was_short: false,
            called_at: Instant::ZERO,
            leader: None,
            notices: Notices::default(),
        }
    }

    fn lease<'a>(&self, replica: &'a Replica) -> Option<&'a Lease> {
        replica.ledger().lease().filter(|lease| lease.incarnation == Some(self.id))
    }

    pub fn next(
        &mut self,
        replica: &mut Replica,
        policy: &Policy,
        keys: &Keys,
        is_forced: bool,
    ) -> Result<Next, Corrupt> {
        let Some(pace) = self.lease(replica).map(Lease::pace) else { return Ok(Next::At(Instant::ZERO)) };
        if self.limits.1.replace(replica.ledger().overrides().revision) != Some(replica.ledger().overrides().revision) {
            self.limits.0 = Limits::of(policy);
        }
        let (limits, wanted) = (&self.limits.0, self.peaks.lease_demands(replica.ledger(), pace, replica.moment()));
        replica.change_lease(|replica| limits.to_close(replica.ledger(), &wanted, replica.moment()))?;
        replica
            .change_lease(|it| limits.to_open(it.ledger().lease().filter(|_| !it.ledger().is_drained())?, &wanted))?;
        let (ledger, now) = (replica.ledger(), replica.moment());
        let Some(lease) = self.lease(replica) else { return Ok(Next::At(Instant::ZERO)) };

        let report = Report {
            node: self.node.clone(),
            replaces: self.replaces,
            ..Report::of(ledger, lease, limits, wanted, now)
        };
        let untold = self.notices.untold(ledger, policy, now.at, replica.clock().unix_ms());
        self.short_since = report.is_short(lease).then(|| self.short_since.unwrap_or(now.at));
        let is_hurried =
            self.short_since.is_some_and(|since| now.at < since + ROUNDS_OF_HURRY * pace) || lease.heard == 0;
        let tell_at = self.told.1 + if untold.is_empty() { self.report_gap(&report, lease) } else { pace / 4 };
        // A member that is alone hears of each grant from its own leader.
        let idle_gap = if lease.terms.is_alone { lease.terms.renewal() } else { pace };
        let due = tell_at.min(self.called_at + if is_hurried { pace / 4 } else { idle_gap });
        let must_tell = !self.has_told || report.has_left;
        if now.at < due && !is_forced && !must_tell {
            return Ok(Next::At(due));
        }

        let mut txn = Txn::default();
        // A call that is due anyway takes the report a little early.
        self.telling = self.revision.filter(|_| must_tell || now.at + pace / 4 >= tell_at).map(|revision| {
            // Or an earlier report that was delayed could land on this one.
            txn.guard(&keys.report(self.id), revision);
            txn.put(&keys.report(self.id), &records::encode(&report));
            self.notices.tell(&untold, keys, &mut txn, replica.clock().unix_ms());
            // Deleting the key would let a late write of an earlier leader pass its guard.
            if report.has_left && self.leader.is_some_and(|leader| leader.member == Some(self.id)) {
                txn.put(&keys.leader, &records::encode(&Lead { member: Id::NONE }));
            }
            report
        });
        txn.read(&keys.grant(self.id), self.grant.1);
        txn.read(&keys.leader, 0);
        txn.read(&keys.notices, self.notices.cursor);
        txn.read_revision(&keys.report(self.id));
        self.called_at = now.at;
        Ok(Next::Call(txn))
    }

    /// Each report is a write to etcd's disk, so while there is plenty it is sent only to renew the lease.
    fn report_gap(&self, report: &Report, lease: &Lease) -> Duration {
        let (last, grant, is_short) = (&self.told.0, &self.grant.0, self.short_since.is_some());
        let owes_answer = grant.lines.values().any(|line| last.heard < line.lowered_at);
        let has_freed =
            last.is_above_share(lease) && report.lines.iter().zip(&last.lines).any(|(it, last)| it.held < last.held);
        let is_pressed = is_short || self.was_short || grant.is_contested;
        if owes_answer || has_freed || report.floor < last.floor || is_short && !self.was_short {
            lease.pace() / 4
        } else if is_pressed && report.lines != last.lines || report.has_moved(last, lease) {
            lease.pace()
        } else {
            lease.terms.renewal()
        }
    }

    pub fn hear(
        &mut self,
        outcome: &Outcome,
        sent: Instant,
        replica: &mut Replica,
        keys: &Keys,
    ) -> Result<Heard, Corrupt> {
        let (now, revision) = (replica.now(), outcome.find(&keys.report(self.id)).map_or(0, |entry| entry.revision));
        let was_granted = self.lease(replica).is_some_and(|lease| lease.heard > 0);
        // Revisions also fall when etcd is restored from a backup.
        if self.revision.replace(revision).is_some_and(|known| revision < known) || revision == 0 && was_granted {
            return Ok(Heard::Forgotten);
        }
        if !outcome.succeeded {
            return Ok(Heard::Well);
        }
        self.notices.hear(outcome, keys, now, replica.clock().unix_ms());
        self.sight_leader(outcome, keys, now);
        if let Some(entry) = outcome.find(&keys.grant(self.id)) {
            match records::decode(entry) {
                Ok(grant) => self.grant = (grant, entry.revision),
                Err(cause) => return Ok(Heard::Unreadable(cause)),
            }
            replica.change_lease(|replica| changes(self.lease(replica)?, &self.grant.0))?;
        }
        let heard = if self.telling.is_some() { Heard::Told } else { Heard::Well };
        if let Some(report) = self.telling.take() {
            replica.change_lease(|_| report.has_left.then_some(Change::Left))?;
            self.has_told = true;
            (self.told, self.was_short) = ((report, sent), self.short_since.is_some());
            // With nobody to divide them, the shares would stay as they are for good.
            let is_led = |lease: &&Lease| self.leader.is_some_and(|leader| now < leader.since + lease.terms.lease);
            replica.change_lease(|replica| self.lease(replica).filter(is_led).map(|_| Change::Renewed(sent)))?;
        }
        // One request for each call, since the waiter elsewhere may need no more.
        for (pool, priority) in self.grant.0.lines.values().filter_map(|line| Some((line.pot.0.owner, line.yields_to?)))
        {
            replica.decide(|replica| {
                Some((JournalEntry::Preempted(replica.ledger().victim_for_fleet(pool, priority, replica.now())?), ()))
            })?;
        }
        Ok(heard)
    }

    fn sight_leader(&mut self, outcome: &Outcome, keys: &Keys, now: Instant) {
        let entry = outcome.find(&keys.leader);
        let revision = entry.map_or(0, |entry| entry.revision);
        if self.leader.is_none_or(|leader| leader.revision != revision) {
            let member = entry.and_then(|entry| records::decode::<Lead>(entry).ok()).map(|lead| lead.member);
            self.leader = Some(LeaderSeen { member, revision, since: now });
        }
    }
}

fn changes(lease: &Lease, grant: &Grant) -> Option<Change> {
    let lines = lease.lines.iter().filter_map(|(resource, line)| {
        let granted = grant.lines.get(&line.serial).map_or((0.0, line.elsewhere), |it| (it.allowed, it.elsewhere));
        (granted != (line.allowed, line.elsewhere)).then_some((*resource, granted.0, granted.1))
    });
    let Grant { serial, members, .. } = *grant;
    (lease.heard < serial)
        .then(|| Change::Granted(Granted { serial, members, lines: lines.collect(), settled: grant.settled.clone() }))
}
