//! The leader's copy of the fleet: its members, their leases and what is spent.
//!
//! It is changed before etcd has confirmed the change. So it is thrown away after any call that may have failed.

use std::collections::BTreeSet;

use weirgate_core::admission::Moment;
use weirgate_core::{Duration, Id, Instant, SECOND, SortedMap};

use crate::etcd::{Outcome, Revision, Txn};
use crate::records::{self, Grant, GrantLine, Keys, Pot, Report, ReportLine, Spend};
use crate::round::LineHistory;

/// Room is kept for a lost member's floor for this long after its lease. Most such members are simply gone.
const GRACE: Duration = Duration::from_secs(30);
/// Members and budgets that are seen to in one round, so that their writes fit one transaction.
const MAX_CHORES: usize = 24;
/// The same, for the lines of those members' grants.
const MAX_CLEANUP_LINES: usize = 2048;

#[derive(Default)]
pub struct Member {
    pub report: Report,
    revision: Revision,
    /// When its report was last seen to change.
    seen: Instant,
    pub grant: Grant,
    /// The grant has changed since it was written, and has its next serial already.
    pub is_dirty: bool,
    pub written: Instant,
    /// For each line of its report, by serial; with what it has used since the last round.
    pub histories: SortedMap<u64, (LineHistory, f64)>,
}

impl Member {
    pub fn silence(&self, now: Instant) -> Duration {
        now - self.seen
    }

    pub fn has_lapsed(&self) -> bool {
        self.grant.lapsed.is_some()
    }

    pub fn edit(&mut self) -> &mut Grant {
        self.grant.serial += u64::from(!std::mem::replace(&mut self.is_dirty, true));
        &mut self.grant
    }

    /// Those whose spend is not stored yet.
    pub fn lines(&self) -> impl Iterator<Item = &ReportLine> {
        self.report.lines.iter().filter(|line| !self.grant.settled.contains(&line.serial))
    }

    /// The most that it may be using, or have used.
    pub fn exposure(&self, line: &ReportLine) -> f64 {
        let granted = self.grant.lines.get(&line.serial).filter(|_| line.limit.is_some());
        granted.map_or(0.0, |granted| granted.believed(self.report.heard)).max(line.used + line.held)
    }

    /// For so long after it was last seen, its requests may still hold their slots.
    pub fn lingers(&self, lease: Duration) -> Duration {
        lease + u64::from(self.report.lingers_s) * SECOND
    }

    fn hear(&mut self, report: Report, revision: Revision, now: Instant) {
        let earlier: SortedMap<_, _> = self.report.lines.iter().map(|line| (line.serial, line.used)).collect();
        let mut histories = SortedMap::default();
        for line in &report.lines {
            let (history, unseen) = self.histories.remove(&line.serial).unwrap_or_default();
            let before = earlier.get(&line.serial).copied().unwrap_or(0.0);
            let granted = self.grant.lines.get(&line.serial).map_or(0.0, |it| it.believed(self.report.heard));
            // What it drew at its floor was not taken from the fleet's bucket.
            let counted =
                if report.lapses == self.report.lapses { line.used } else { line.used.min(granted.max(before)) };
            histories.insert(line.serial, (history, unseen + counted - before));
        }
        (self.report, self.revision, self.seen, self.histories) = (report, revision, now, histories);
        if self.has_lapsed() {
            self.edit().lapsed = None;
        }
    }

    /// It has fallen to its floor. A budget stays granted, since it may be spent.
    fn lapse(&mut self) {
        let slots_and_rates = self.lines().filter(|line| !line.kind().is_budget());
        let exposures: Vec<_> = slots_and_rates.map(|line| (line.serial, self.exposure(line), line.used)).collect();
        self.edit().lapsed = Some(self.revision);
        for (serial, exposure, used) in exposures {
            let Some(line) = self.grant.lines.get_mut(&serial) else { continue };
            if line.pot.0.kind.is_slots() {
                (line.allowed, line.ceiling, line.lowered_at, line.yields_to) =
                    (0.0, exposure, self.grant.serial, None);
            } else {
                (line.allowed, line.ceiling) = (used, used);
                self.histories.get_or_default(serial).1 += exposure - used;
            }
        }
    }

    /// A budget line that is over, and what it counts as having spent.
    fn line_to_settle(&self, is_leaving: bool) -> Option<(u64, Pot, f64)> {
        let reported = self.lines().find(|line| line.kind().is_budget() && (is_leaving || line.limit.is_none()));
        reported.map(|line| (line.serial, line.pot, self.exposure(line))).or_else(|| {
            let is_lost = |(serial, line): &(&u64, &GrantLine)| {
                line.pot.0.kind.is_budget() && !self.histories.contains_key(serial)
            };
            self.grant
                .lines
                .iter()
                .find(is_lost)
                .map(|(serial, line)| (*serial, line.pot, line.believed(self.report.heard)))
        })
    }

    fn forget_closed_lines(&mut self) {
        let (before, Grant { lines, settled, .. }) =
            (self.grant.lines.len() + self.grant.settled.len(), &mut self.grant);
        lines.retain(|serial, line| line.pot.0.kind.is_budget() || self.histories.contains_key(serial));
        settled.retain(|serial| self.histories.contains_key(serial));
        if lines.len() + settled.len() < before {
            self.edit();
        }
    }

    fn write(&mut self, id: Id, keys: &Keys, txn: &mut Txn, now: Instant) {
        if std::mem::take(&mut self.is_dirty) {
            txn.put(&keys.grant(id), &records::encode(&self.grant));
            self.written = now;
        }
    }
}

#[derive(Default)]
pub struct Membership {
    pub members: SortedMap<Id, Member>,
    pub spends: SortedMap<Pot, f64>,
    /// That of the latest report.
    pub cursor: Revision,
}

impl Membership {
    /// Fails, with the cause, if a grant cannot be read: nothing is then known to be free.
    pub fn load(read: &Outcome, keys: &Keys, now: Instant) -> Result<Membership, String> {
        let mut membership = Membership::default();
        membership.hear(read, keys, now);
        membership.forget_recent_use();
        for (id, entry) in read.within(&keys.grants).filter_map(|(name, entry)| Some((name.parse().ok()?, entry))) {
            let member = membership.members.get_or_insert_with(id, || Member { seen: now, ..Member::default() });
            member.grant = records::decode(entry)?;
            if member.grant.lapsed.is_some_and(|revision| revision != member.revision) {
                member.edit().lapsed = None;
            }
        }
        for (pot, entry) in read.within(&keys.spends).filter_map(|(name, it)| Some((records::pot_of_spend(name)?, it)))
        {
            // A budget whose spend is unknown counts as spent.
            membership.spends.insert(pot, records::decode(entry).map_or(f32::MAX.into(), |Spend { spent }| spent));
        }
        Ok(membership)
    }

    /// Returns whether any report was new. One that cannot be read asks for nothing.
    pub fn hear(&mut self, read: &Outcome, keys: &Keys, now: Instant) -> bool {
        let before = self.cursor;
        for (id, entry) in read.within(&keys.reports).filter_map(|(name, entry)| Some((name.parse().ok()?, entry))) {
            self.members.get_or_default(id).hear(records::decode(entry).unwrap_or_default(), entry.revision, now);
            self.cursor = self.cursor.max(entry.revision);
        }
        self.cursor > before
    }

    pub fn forget_recent_use(&mut self) {
        self.members.values_mut().flat_map(|member| member.histories.values_mut()).for_each(|(_, used)| *used = 0.0);
    }

    /// After the leader itself was away: the others' silence may have been etcd's.
    pub fn forgive(&mut self, now: Instant) {
        self.members.values_mut().filter(|member| !member.has_lapsed()).for_each(|member| member.seen = now);
    }

    /// Ends leases, stores spend and removes what is over. Returns the members whose grants must be in the same
    /// transaction. It is guarded, so that a member which has just written is left alone.
    pub fn do_chores(&mut self, keys: &Keys, lease: Duration, txn: &mut Txn, now: Moment) -> Vec<Id> {
        let (mut touched, mut gone, mut spent) = (Vec::new(), Vec::new(), BTreeSet::new());
        let mut lines = 0;
        let replaced: BTreeSet<_> = self.members.values().filter_map(|member| member.report.replaces).collect();
        for (&id, member) in self.members.iter_mut() {
            member.forget_closed_lines();
            let lapses = !member.has_lapsed() && member.silence(now.at) >= lease;
            let is_lost = member.has_lapsed() && member.silence(now.at) >= member.lingers(lease).max(lease + GRACE);
            let is_leaving = is_lost || member.report.has_left || replaced.contains(&id);
            let is_full = touched.len() >= MAX_CHORES || lines >= MAX_CLEANUP_LINES;
            if is_full || !(lapses || is_leaving || member.line_to_settle(false).is_some()) {
                continue;
            }
            touched.push(id);
            lines += member.grant.lines.len().max(member.report.lines.len());
            if lapses || is_leaving {
                txn.guard(&keys.report(id), member.revision);
            }
            if lapses {
                member.lapse();
            }
            while let Some((serial, pot, amount)) =
                member.line_to_settle(is_leaving).filter(|_| spent.len() < MAX_CHORES)
            {
                member.edit().lines.remove(&serial);
                member.grant.settled.push(serial);
                if amount > 0.0 {
                    *self.spends.get_or_default(pot) += amount;
                    spent.insert(pot);
                }
            }
            if is_leaving && member.line_to_settle(true).is_none() {
                gone.push(id);
            }
        }
        for id in gone {
            self.members.remove(&id);
            [keys.report(id), keys.grant(id)].iter().for_each(|key| txn.delete(key));
        }
        for pot in &spent {
            txn.put(&keys.spend(*pot), &records::encode(&Spend { spent: *self.spends.get_or_default(*pot) }));
        }
        if spent.is_empty() {
            self.forget_old_spends(keys, txn, now.hour);
        }
        touched
    }

    /// By the slowest clock in the fleet, and an hour late.
    fn forget_old_spends(&mut self, keys: &Keys, txn: &mut Txn, hour: u32) {
        let hour = self.members.values().map(|member| member.report.hour).fold(hour, u32::min);
        for (pot, _) in self.spends.extract_if(|(_, (_, end)), _| *end < hour).take(MAX_CHORES) {
            txn.delete(&keys.spend(pot));
        }
    }

    /// Writes the grants of `first`, and as many others as fit. Returns whether any are left.
    pub fn write_grants(&mut self, first: &[Id], keys: &Keys, txn: &mut Txn, now: Instant) -> bool {
        for id in first {
            self.members.get_mut(id).into_iter().for_each(|member| member.write(*id, keys, txn, now));
        }
        for (id, member) in self.members.iter_mut().filter(|(_, member)| member.is_dirty) {
            if txn.is_full() {
                return true;
            }
            member.write(*id, keys, txn, now);
        }
        false
    }
}
