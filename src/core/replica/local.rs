//! One worker's copy of the ledger, with its membership, its tickets and its heartbeat.

use std::cell::Cell;
use std::collections::BTreeSet;

use hashbrown::HashMap;

use super::journal::{Corrupt, Journal};
use crate::admission::lease::Change;
use crate::admission::{
    Admission, ArrivalMode, Claim, JournalEntry, Label, Ledger, MemberId, Moment, Settlement, TicketId, TicketState,
};
use crate::host::{Clock, SharedData};
use crate::policy::{ClassTerms, FleetTerms, Policy, PoolTerms};
use crate::{Duration, HOUR, Id, Instant, Refusal, RequestId, SortedMap, sorted};

pub const TICK: Duration = Duration::from_millis(100);
pub(super) const TICKS_PER_BEAT: u32 = 5;
/// Silence is counted in the watcher's own ticks, so a pause of the whole process kills no one.
const TICKS_TO_DEATH: u32 = 30;

/// How many tenants, and how many models, get a metric label without being listed in the policy.
const MAX_UNLISTED_LABELS: usize = 64;
/// Both the shared value that says which worker is the fleet's agent, and that worker's queue.
pub const AGENT: &str = "agent";
const MAX_FLOWS_PER_TICK: usize = 32;

struct Holding {
    ticket: TicketId,
    claim: Claim,
    is_sent: bool,
}

/// Why a worker wakes itself.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Errand {
    /// Only to let go of pieces of replies.
    Flush,
    Poll,
}

pub struct Replica {
    pub(super) shared: SharedData,
    clock: Clock,
    journal: Journal,
    pub(super) policy: Id,
    pub(super) loaded_at: Instant,
    pub(super) pools: Vec<(Id, PoolTerms)>,
    pub(super) classes: Vec<(Id, ClassTerms)>,
    pub(super) fleet: Option<FleetTerms>,
    /// In a fleet: what was refused since the last tick, by pool, class and tenant. A refusal writes no entry.
    refused: SortedMap<[Id; 3], (Claim, u32)>,
    next_agent_wake: Instant,
    /// Taken at the first request, since some copies of the filter never see one.
    pub(super) member: Option<MemberId>,
    /// The membership under which it has told the others that it serves callers.
    pub(super) marked: Option<MemberId>,
    holdings: HashMap<RequestId, Holding>,
    requests: HashMap<TicketId, RequestId>,
    /// Requests whose tickets have changed, in order of arrival.
    changed: BTreeSet<(TicketId, RequestId)>,
    /// For each other member: its beats when last seen, and the ticks since.
    pub(super) silences: SortedMap<MemberId, (u64, u32)>,
    ticks: u32,
    has_logged_corruption: Cell<bool>,
    /// Set once it has asked for a poll of its own.
    woken_for: Option<Errand>,
    pub look_again: Option<Instant>,
}

impl From<Corrupt> for Refusal {
    fn from(_: Corrupt) -> Refusal {
        Refusal::no_shared_state()
    }
}

impl Replica {
    /// Touches no shared state, since Envoy also loads the filter just to try it.
    pub fn new(shared: SharedData, clock: Clock, policy: &Policy) -> Self {
        Replica {
            journal: Journal::new(shared.clone()),
            policy: policy.id,
            loaded_at: clock.now(),
            shared,
            clock,
            pools: Vec::new(),
            classes: Vec::new(),
            fleet: policy.fleet.as_ref().map(|fleet| fleet.terms),
            refused: SortedMap::default(),
            next_agent_wake: Instant::ZERO,
            member: None,
            marked: None,
            holdings: HashMap::new(),
            requests: HashMap::new(),
            changed: BTreeSet::new(),
            silences: SortedMap::default(),
            ticks: 0,
            has_logged_corruption: Cell::default(),
            woken_for: None,
            look_again: None,
        }
    }

    /// Joins if need be, so that other workers can wake this one and tell when it has died.
    pub fn member(&mut self) -> Result<MemberId, Corrupt> {
        self.member.map_or_else(|| self.join(), Ok)
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// It is never before an entry that has been applied.
    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    pub fn moment(&self) -> Moment {
        Moment { at: self.now(), hour: (self.clock.unix_ms() / (HOUR.as_millis())) as u32 }
    }

    /// Every error passes here, so callers that can do nothing about one may drop it.
    pub(super) fn logged<T>(&self, result: Result<T, Corrupt>) -> Result<T, Corrupt> {
        if result.is_err() && !self.has_logged_corruption.replace(true) {
            log::error!(
                "weirgate: another module has overwritten the shared data; give this filter a `vm_id` of its own"
            );
        }
        result
    }

    fn read_journal(&mut self) -> Result<(), Corrupt> {
        let read = self.journal.catch_up();
        self.clock.advance_to(self.ledger().now().at);
        self.logged(read)
    }

    fn write_journal(&mut self, entry: JournalEntry) -> Result<bool, Corrupt> {
        let written = self.journal.append(self.moment(), entry);
        self.logged(written)
    }

    /// As of the last catch-up.
    pub fn ledger(&self) -> &Ledger {
        &self.journal.ledger
    }

    pub fn claim(&self, request: RequestId) -> Option<&Claim> {
        self.holdings.get(&request).map(|holding| &holding.claim)
    }

    pub fn ticket_state(&self, request: RequestId) -> Option<TicketState> {
        self.ledger().ticket_state(self.holdings.get(&request)?.ticket)
    }

    /// Its claim is then for the pool at which it runs.
    pub fn mark_sent(&mut self, request: RequestId) {
        if let Some(holding) = self.holdings.get_mut(&request) {
            holding.is_sent = true;
            self.journal.ledger.pool_of(holding.ticket).into_iter().for_each(|choice| holding.claim.settle_on(choice));
        }
    }

    pub fn next_changed(&mut self) -> Option<RequestId> {
        self.changed.pop_first().map(|(_, request)| request)
    }

    /// Brings the ledger up to date. A worker that was taken for dead first states its holdings again.
    pub fn catch_up(&mut self) -> Result<(), Corrupt> {
        loop {
            self.read_journal()?;
            self.read_news();
            if self.member.is_none_or(|member| self.ledger().member(member).is_some()) {
                return Ok(());
            }
            log::warn!(
                "weirgate: this worker was silent for too long; stating its {} requests again",
                self.holdings.len()
            );
            self.join()?;
        }
    }

    fn read_news(&mut self) {
        let news = &mut self.journal.news;
        let own = news.tickets.drain(..).filter_map(|(_, ticket)| Some((ticket, *self.requests.get(&ticket)?)));
        self.changed.extend(own);
        if std::mem::take(&mut news.has_gaps) {
            self.changed.extend(self.requests.iter().map(|(ticket, request)| (*ticket, *request)));
        }
    }

    /// Returns false if another worker wrote first, so that the decision must be taken again.
    fn append(&mut self, entry: JournalEntry) -> Result<bool, Corrupt> {
        let is_written = self.write_journal(entry)?;
        for (owner, _) in self.journal.news.tickets.iter().filter(|(owner, _)| Some(*owner) != self.member) {
            self.wake(*owner);
        }
        self.read_news();
        Ok(is_written)
    }

    fn queue_name(&self, member: MemberId) -> Option<String> {
        Some(format!("seat/{}", self.ledger().member(member)?.queue_number))
    }

    pub(super) fn wake(&self, member: MemberId) {
        if let Some(name) = self.queue_name(member) {
            self.shared.wake(name);
        }
    }

    pub fn wake_all(&self) {
        self.ledger().members().filter(|(id, _)| Some(*id) != self.member).for_each(|(id, _)| self.wake(id));
    }

    /// Asks for one poll, if this worker has a queue yet.
    pub fn wake_self(&mut self) {
        self.wake_for(Errand::Poll);
    }

    pub fn wake_for(&mut self, errand: Errand) {
        let Some(member) = self.member else { return };
        if self.woken_for.is_none() {
            self.wake(member);
        }
        self.woken_for = self.woken_for.max(Some(errand));
    }

    /// Call when woken. Returns why it has woken itself, if it has.
    pub fn take_errand(&mut self) -> Option<Errand> {
        self.woken_for.take()
    }

    /// Writes the entry that `decide` finds on the current ledger, if any.
    pub fn write(&mut self, mut decide: impl FnMut(&Self) -> Option<JournalEntry>) -> Result<(), Corrupt> {
        loop {
            self.catch_up()?;
            let Some(entry) = decide(self) else { return Ok(()) };
            if self.append(entry)? {
                return Ok(());
            }
        }
    }

    /// Like `write`, for what is seldom due: the ledger is caught up only if this copy calls for an entry.
    /// Returns what was noted with the entry, if this worker wrote one.
    pub fn decide<T>(&mut self, decide: impl Fn(&Self) -> Option<(JournalEntry, T)>) -> Result<Option<T>, Corrupt> {
        let mut noted = None;
        if decide(self).is_some() {
            self.write(|replica| {
                let entry;
                (entry, noted) = decide(replica).unzip();
                entry
            })?;
        }
        Ok(noted)
    }

    /// Like `write`, for use while the membership itself is in doubt. Returns what `decide` last noted.
    pub(super) fn insist<T>(&mut self, decide: impl Fn(&Self) -> (JournalEntry, T)) -> Result<T, Corrupt> {
        loop {
            self.read_journal()?;
            let (entry, noted) = decide(self);
            if self.write_journal(entry)? {
                return Ok(noted);
            }
        }
    }

    fn join(&mut self) -> Result<MemberId, Corrupt> {
        let owner = self.insist(|it| (JournalEntry::Joined { loaded_at: it.loaded_at }, it.ledger().next_member()))?;
        (self.member, self.woken_for) = (Some(owner), None);
        if let Some(name) = self.queue_name(owner) {
            self.shared.listen(name);
        }
        self.configure(Vec::new())?;
        // What is running comes first, before any waiter can be given its slot.
        let mut held: Vec<_> = self.holdings.iter().map(|(request, it)| (!it.is_sent, it.ticket, *request)).collect();
        sorted::sort_by(&mut held, Ord::cmp);
        self.requests.clear();
        for (_, _, request) in held {
            let Some(Holding { claim, is_sent, .. }) = self.holdings.remove(&request) else { continue };
            let mode = if is_sent { ArrivalMode::Resumes } else { ArrivalMode::Waits };
            let ticket = self.insist(|it| {
                (JournalEntry::Arrived { owner, claim: claim.clone().into(), mode }, it.ledger().next_ticket())
            })?;
            self.hold(request, Holding { ticket, claim, is_sent });
        }
        Ok(owner)
    }

    fn hold(&mut self, request: RequestId, holding: Holding) {
        self.requests.insert(holding.ticket, request);
        self.holdings.insert(request, holding);
    }

    /// Takes a ticket for the claim that `draft` makes on the current ledger, and returns what `draft` noted.
    pub fn admit<T>(
        &mut self,
        request: RequestId,
        draft: impl Fn(&Ledger, Moment) -> Result<(Claim, T), Refusal>,
    ) -> Result<T, Refusal> {
        loop {
            self.catch_up()?;
            if self.ledger().shutdown().is_some() {
                return Err(Refusal::shutting_down());
            }
            let Some(owner) = self.member else {
                self.join()?;
                continue;
            };
            let (now, ticket) = (self.moment(), self.ledger().next_ticket());
            let (mut claim, noted) = draft(self.ledger(), now)?;
            claim.reach = self.ledger().reach(&claim);
            self.ledger().allow_for_grant(&mut claim, now);
            if !claim.is_subrequest {
                self.mark_serving(owner);
            }
            let mode = match self.journal.ledger.judge(&claim, now) {
                Admission::Start(choice) => {
                    claim.settle_on(choice);
                    ArrivalMode::Starts
                }
                Admission::Wait => ArrivalMode::Waits,
                Admission::Refuse(refusal) => {
                    if refusal.reason.shows_scarcity() {
                        self.note_refusal(claim);
                    }
                    return Err(refusal);
                }
                Admission::After(step) => {
                    self.append(step)?;
                    continue;
                }
            };
            if self.append(JournalEntry::Arrived { owner, claim: claim.clone().into(), mode })? {
                self.hold(request, Holding { ticket, claim, is_sent: false });
                if mode == ArrivalMode::Waits {
                    self.wake_agent();
                }
                return Ok(noted);
            }
        }
    }

    fn write_about(&mut self, request: RequestId, entry: impl Fn(TicketId) -> JournalEntry) {
        _ = self.write(|replica| replica.holdings.get(&request).map(|holding| entry(holding.ticket)));
    }

    /// Writes an entry about the request's ticket, if it has one, and serves those whom that lets start.
    pub fn report(&mut self, request: RequestId, entry: impl Fn(TicketId) -> JournalEntry) {
        self.clock.read();
        self.write_about(request, entry);
        self.serve_waiters();
    }

    /// Gives back whatever the request holds. A second call finds nothing to give.
    pub fn release(&mut self, request: RequestId, settlement: Settlement) {
        self.write_about(request, |ticket| JournalEntry::Ended(ticket, settlement));
        if let Some(holding) = self.holdings.remove(&request) {
            self.requests.remove(&holding.ticket);
        }
    }

    /// Whether a name that callers choose has a metric label. The first few get one, the same on every worker.
    pub fn reserve_label(&mut self, label: Label, name: Id) -> bool {
        let is_new = |ledger: &Ledger| !ledger.is_labelled(label, name) && ledger.labelled(label) < MAX_UNLISTED_LABELS;
        _ = self.decide(|replica| is_new(replica.ledger()).then_some((JournalEntry::Labelled(label, name), ())));
        self.ledger().is_labelled(label, name)
    }

    /// Call after a change outside a poll. It has this worker polled if any of its own waiters may start.
    pub fn serve_waiters(&mut self) {
        _ = self.schedule();
        if !self.changed.is_empty() {
            self.wake_self();
        }
    }

    /// Serves the waiters of every worker as far as they can be served. Call after any change.
    pub fn schedule(&mut self) -> Result<(), Corrupt> {
        loop {
            let plan = self.journal.ledger.plan(self.moment());
            self.look_again = plan.look_again;
            let Some(step) = plan.step else { return Ok(()) };
            if !self.append(step)? {
                self.catch_up()?;
            }
        }
    }

    /// Call every `TICK`.
    pub fn tick(&mut self) -> Result<(), Corrupt> {
        self.clock.read_wall_clock();
        self.report_refusals()?;
        self.ticks = self.ticks % TICKS_PER_BEAT + 1;
        self.write(|replica| replica.member.filter(|_| replica.ticks == TICKS_PER_BEAT).map(JournalEntry::Beat))?;

        let others = self.ledger().members().filter(|(id, _)| Some(*id) != self.member);
        let silence =
            |id, beats| self.silences.get(&id).filter(|(seen, _)| *seen == beats).map_or(0, |(_, ticks)| ticks + 1);
        self.silences = others.map(|(id, member)| (id, (member.beats, silence(id, member.beats)))).collect();
        let dead = self.silences.iter().filter(|(_, (_, ticks))| *ticks >= TICKS_TO_DEATH);
        for (id, beats) in dead.map(|(id, (beats, _))| (*id, *beats)).collect::<Vec<_>>() {
            self.write(|replica| {
                replica.ledger().member(id).filter(|member| member.beats == beats).map(|_| JournalEntry::Left(id))
            })?;
        }
        Ok(())
    }

    /// Whether it is a member with no ticket.
    pub fn is_idle_member(&self) -> bool {
        self.member.is_some() && self.holdings.is_empty()
    }

    /// For a filter that Envoy has replaced, or that has drained.
    pub fn leave(&mut self) -> Result<(), Corrupt> {
        let member = self.member.take();
        self.write(|_| member.map(JournalEntry::Left))?;
        self.schedule()
    }

    /// Tells the fleet's agent that this worker's requests lack something.
    fn wake_agent(&mut self) {
        if self.fleet.is_some() && self.now() >= self.next_agent_wake {
            self.next_agent_wake = self.now() + TICK;
            self.shared.wake(AGENT);
        }
    }

    fn note_refusal(&mut self, claim: Claim) {
        let (flow, refused) = ([claim.pool, claim.class, claim.tenant], &mut self.refused);
        if self.fleet.is_some() && (refused.len() < MAX_FLOWS_PER_TICK || refused.contains_key(&flow)) {
            refused.get_or_insert_with(flow, || (Claim { key: None, ..claim }, 0)).1 += 1;
        }
    }

    fn report_refusals(&mut self) -> Result<(), Corrupt> {
        let refused = std::mem::take(&mut self.refused);
        if !refused.is_empty() {
            self.change_lease(|_| Some(Change::Refused(refused.values().cloned().collect())))?;
            self.wake_agent();
        }
        Ok(())
    }

    pub fn change_lease(&mut self, decide: impl Fn(&Self) -> Option<Change>) -> Result<bool, Corrupt> {
        Ok(self.decide(|replica| decide(replica).map(|change| (JournalEntry::Leased(change.into()), ())))?.is_some())
    }
}
