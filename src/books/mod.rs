//! One worker's dealings with the shared ledger: its membership, its tickets and its heartbeat.

mod mail;
mod shortfall;
mod terms;
mod workers;

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;

use self::shortfall::Shortfall;
use crate::admission::fact::{Claim, Entry, Fact, MemberId, Moment, Settlement, TicketId};
use crate::admission::{Ledger, Standing, Verdict};
use crate::clock::{HOUR, MILLISECOND, Micros};
use crate::host::Host;
use crate::id::Id;
use crate::journal::{Corrupt, Journal};
use crate::policy::Policy;
use crate::policy::terms::{ClassTerms, FleetTerms, PoolTerms};
use crate::refusal::Refusal;

/// The shell's name for a request, or the gate's for an errand.
pub type RequestId = u64;

pub const TICK: Micros = 100 * MILLISECOND;
const TICKS_PER_BEAT: u32 = 5;
/// Silence is counted in the watcher's own ticks, so a pause of the whole process kills no one.
const TICKS_TO_DEATH: u32 = 30;

struct Holding {
    ticket: TicketId,
    claim: Claim,
    is_sent: bool,
}

pub struct Books<H> {
    pub host: H,
    name: String,
    journal: Journal,
    policy: Id,
    loaded_at: Micros,
    pools: Vec<(Id, PoolTerms)>,
    classes: Vec<(Id, ClassTerms)>,
    fleet: Option<FleetTerms>,
    shortfall: Shortfall,
    /// Taken at the first request, since some copies of the filter never see one.
    member: Option<MemberId>,
    /// The membership under which it has told the others that it serves callers.
    marked: Option<MemberId>,
    holdings: HashMap<RequestId, Holding>,
    requests: HashMap<TicketId, RequestId>,
    /// Requests whose tickets have changed, in order of arrival.
    changed: BTreeSet<(TicketId, RequestId)>,
    /// For each other member: its beats when last seen, and the ticks since.
    silences: BTreeMap<MemberId, (u64, u32)>,
    ticks: u32,
    now: Micros,
    /// The wall clock less the monotonic one, as of the last tick.
    wall_offset: u64,
    is_woken: bool,
    pub look_again: Option<Micros>,
}

impl From<Corrupt> for Refusal {
    fn from(_: Corrupt) -> Refusal {
        Refusal::no_books()
    }
}

impl<H: Host> Books<H> {
    /// Touches no shared state, since Envoy also loads the filter just to try it.
    pub fn new(host: H, name: &str, policy: &Policy) -> Self {
        let mut books = Books {
            name: name.into(),
            journal: Journal::new(name),
            policy: policy.id,
            loaded_at: host.now(),
            host,
            pools: Vec::new(),
            classes: Vec::new(),
            fleet: policy.fleet.as_ref().map(|fleet| fleet.terms),
            shortfall: Shortfall::default(),
            member: None,
            marked: None,
            holdings: HashMap::new(),
            requests: HashMap::new(),
            changed: BTreeSet::new(),
            silences: BTreeMap::new(),
            ticks: 0,
            now: 0,
            wall_offset: 0,
            is_woken: false,
            look_again: None,
        };
        books.read_wall_clock();
        books
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name of a shared value that goes with this ledger.
    pub fn key(&self, name: impl std::fmt::Display) -> String {
        self.journal.key(name)
    }

    /// Stores a value for all workers, and returns the one before.
    pub fn exchange(&self, name: &str, value: &[u8]) -> Option<Vec<u8>> {
        let key = self.key(name);
        loop {
            let (earlier, version) = self.host.load(&key).unzip();
            if self.host.swap(&key, value, version) {
                return earlier;
            }
        }
    }

    /// Joins if need be, so that other workers can wake this one and tell when it has died.
    pub fn member(&mut self) -> Result<MemberId, Corrupt> {
        self.member.map_or_else(|| self.join(), Ok)
    }

    pub fn read_clock(&mut self) -> Micros {
        self.now = self.host.now();
        self.now()
    }

    fn read_wall_clock(&mut self) {
        self.wall_offset = (self.host.unix_ms() * MILLISECOND).wrapping_sub(self.read_clock());
    }

    /// The time as last read. It is never before a fact that has been applied.
    pub fn now(&self) -> Micros {
        self.now.max(self.ledger().now().at)
    }

    pub fn unix_ms(&self) -> u64 {
        self.now().wrapping_add(self.wall_offset) / MILLISECOND
    }

    pub fn moment(&self) -> Moment {
        Moment { at: self.now(), hour: (self.unix_ms() / (HOUR / MILLISECOND)) as u32 }
    }

    /// As of the last catch-up.
    pub fn ledger(&self) -> &Ledger {
        &self.journal.ledger
    }

    pub fn claim(&self, request: RequestId) -> Option<&Claim> {
        self.holdings.get(&request).map(|holding| &holding.claim)
    }

    pub fn standing(&self, request: RequestId) -> Option<Standing> {
        self.ledger().standing(self.holdings.get(&request)?.ticket)
    }

    pub fn mark_sent(&mut self, request: RequestId) {
        if let Some(holding) = self.holdings.get_mut(&request) {
            holding.is_sent = true;
        }
    }

    pub fn next_changed(&mut self) -> Option<RequestId> {
        self.changed.pop_first().map(|(_, request)| request)
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// Brings the ledger up to date. A worker that was taken for dead first states its holdings again.
    pub fn catch_up(&mut self) -> Result<(), Corrupt> {
        loop {
            self.journal.catch_up(&self.host)?;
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
    fn append(&mut self, fact: Fact) -> Result<bool, Corrupt> {
        let is_written = self.journal.append(&self.host, self.moment(), fact)?;
        for (owner, _) in self.journal.news.tickets.iter().filter(|(owner, _)| Some(*owner) != self.member) {
            self.wake(*owner);
        }
        self.read_news();
        Ok(is_written)
    }

    fn queue_name(&self, member: MemberId) -> Option<String> {
        Some(self.journal.key(format_args!("seat/{}", self.ledger().member(member)?.seat)))
    }

    fn wake(&self, member: MemberId) {
        if let Some(name) = self.queue_name(member) {
            self.host.wake(&name);
        }
    }

    pub fn wake_all(&self) {
        self.ledger().members().filter(|(id, _)| Some(*id) != self.member).for_each(|(id, _)| self.wake(id));
    }

    /// Asks for one poll, if this worker has a queue yet.
    pub fn wake_self(&mut self) {
        if let Some(member) = self.member
            && !std::mem::replace(&mut self.is_woken, true)
        {
            self.wake(member);
        }
    }

    pub fn note_poll(&mut self) {
        self.is_woken = false;
    }

    /// Writes the fact that `decide` finds on the current ledger, if any.
    pub fn write(&mut self, mut decide: impl FnMut(&Self) -> Option<Fact>) -> Result<(), Corrupt> {
        loop {
            self.catch_up()?;
            let Some(fact) = decide(self) else { return Ok(()) };
            if self.append(fact)? {
                return Ok(());
            }
        }
    }

    /// Like `write`, for what is seldom due: the ledger is caught up only if this copy calls for a fact.
    /// Returns what was noted with the fact, if this worker wrote one.
    pub fn decide<T>(&mut self, decide: impl Fn(&Self) -> Option<(Fact, T)>) -> Result<Option<T>, Corrupt> {
        let mut noted = None;
        if decide(self).is_some() {
            self.write(|books| {
                let fact;
                (fact, noted) = decide(books).unzip();
                fact
            })?;
        }
        Ok(noted)
    }

    /// Like `write`, for use while the membership itself is in doubt. Returns what `decide` last noted.
    fn insist<T>(&mut self, decide: impl Fn(&Self) -> (Fact, T)) -> Result<T, Corrupt> {
        loop {
            self.journal.catch_up(&self.host)?;
            let (fact, noted) = decide(self);
            if self.journal.append(&self.host, self.moment(), fact)? {
                return Ok(noted);
            }
        }
    }

    fn join(&mut self) -> Result<MemberId, Corrupt> {
        let owner = self.insist(|it| (Fact::Joined { loaded_at: it.loaded_at }, it.ledger().next_member()))?;
        (self.member, self.is_woken) = (Some(owner), false);
        if let Some(name) = self.queue_name(owner) {
            self.host.listen(&name);
        }
        self.configure(Vec::new())?;
        // What is running comes first, before any waiter can be given its slot.
        let mut held: Vec<_> = self.holdings.iter().map(|(request, it)| (!it.is_sent, it.ticket, *request)).collect();
        held.sort_unstable();
        self.requests.clear();
        for (_, _, request) in held {
            let Some(Holding { claim, is_sent, .. }) = self.holdings.remove(&request) else { continue };
            let entry = if is_sent { Entry::Resumes } else { Entry::Waits };
            let ticket = self.insist(|it| {
                (Fact::Arrived { owner, claim: claim.clone().into(), entry }, it.ledger().next_ticket())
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
            let Some(owner) = self.member else {
                self.join()?;
                continue;
            };
            let (now, ticket) = (self.moment(), self.ledger().next_ticket());
            let (claim, noted) = draft(self.ledger(), now)?;
            if !claim.is_errand {
                self.mark_serving(owner);
            }
            let entry = match self.journal.ledger.judge(&claim, now) {
                Verdict::Start => Entry::Starts,
                Verdict::Wait => Entry::Waits,
                Verdict::Refuse(refusal) => {
                    if refusal.reason.shows_scarcity() {
                        self.note_refusal(claim);
                    }
                    return Err(refusal);
                }
                Verdict::After(step) => {
                    self.append(step)?;
                    continue;
                }
            };
            if self.append(Fact::Arrived { owner, claim: claim.clone().into(), entry })? {
                self.hold(request, Holding { ticket, claim, is_sent: false });
                if entry == Entry::Waits {
                    self.nudge_agent();
                }
                return Ok(noted);
            }
        }
    }

    /// Writes a fact about the request's ticket, if it has one.
    pub fn report(&mut self, request: RequestId, fact: impl Fn(TicketId) -> Fact) -> Result<(), Corrupt> {
        self.write(|books| books.holdings.get(&request).map(|holding| fact(holding.ticket)))
    }

    /// Gives back whatever the request holds. A second call finds nothing to give.
    pub fn release(&mut self, request: RequestId, settlement: Settlement) -> Result<(), Corrupt> {
        let written = self.report(request, |ticket| Fact::Ended(ticket, settlement));
        self.holdings.remove(&request).map(|holding| self.requests.remove(&holding.ticket));
        written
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
        self.read_wall_clock();

        self.report_refusals()?;
        self.ticks = self.ticks % TICKS_PER_BEAT + 1;
        self.write(|books| books.member.filter(|_| books.ticks == TICKS_PER_BEAT).map(Fact::Beat))?;

        let others = self.ledger().members().filter(|(id, _)| Some(*id) != self.member);
        let silence =
            |id, beats| self.silences.get(&id).filter(|(seen, _)| *seen == beats).map_or(0, |(_, ticks)| ticks + 1);
        self.silences = others.map(|(id, member)| (id, (member.beats, silence(id, member.beats)))).collect();
        let dead = self.silences.iter().filter(|(_, (_, ticks))| *ticks >= TICKS_TO_DEATH);
        for (id, beats) in dead.map(|(id, (beats, _))| (*id, *beats)).collect::<Vec<_>>() {
            self.write(|books| {
                books.ledger().member(id).filter(|member| member.beats == beats).map(|_| Fact::Left(id))
            })?;
        }
        Ok(())
    }

    /// For a filter that Envoy has replaced.
    pub fn leave(&mut self) -> Result<(), Corrupt> {
        let member = self.member.take();
        self.write(|_| member.map(Fact::Left))?;
        self.schedule()
    }
}
