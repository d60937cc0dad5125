//! Brings pools into chosen states, by writing the entries that traffic would have written.

use weirgate_core::admission::{ArrivalMode, Claim, JournalEntry, MemberId, Settlement, TicketId};
use weirgate_core::health::Outcome;
use weirgate_core::policy::{Policy, Pool};
use weirgate_core::replica::{Corrupt, Replica};
use weirgate_core::{Duration, Id, Instant, Stage};

use crate::sim::MemoryHost;

/// Longer than any cooldown, and than any rate takes to fill up again.
const LONG: Duration = Duration::from_mins(2 * 24 * 60);
const MAX_SLOTS: u32 = 1000;
/// The time at which every state has been reached.
pub const PRESENT: Duration = Duration::from_micros(3 * LONG.as_micros());

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// Every slot that its stage leaves it is taken.
    Full,
    At(Stage),
}

impl State {
    pub const ALL: [State; 8] = {
        use Stage::*;
        use State::At;
        [At(Normal), State::Full, At(Contain), At(Reduce), At(Reroute), At(Open), At(Probing), At(Ramping)]
    };

    pub fn name(self) -> &'static str {
        match self {
            State::Full => "full",
            State::At(stage) => stage.name(),
        }
    }

    pub fn named(name: &str) -> Option<State> {
        State::ALL.into_iter().find(|state| state.name().eq_ignore_ascii_case(name))
    }

    pub fn needs_slowdown(self) -> bool {
        matches!(self, State::At(Stage::Contain | Stage::Reduce | Stage::Reroute))
    }
}

struct Past<'a> {
    host: &'a MemoryHost,
    replica: &'a mut Replica,
    /// Another worker, whose requests these are.
    owner: MemberId,
    class: Id,
}

/// Lets each state be reached with few entries. None of these numbers decides what becomes of one request in it.
pub fn shorten_the_way(policy: &mut Policy) {
    for Pool { terms, .. } in &mut policy.pools {
        terms.max_active = terms.max_active.min(MAX_SLOTS);
        terms.min_active = terms.min_active.map(|slots| slots.min(MAX_SLOTS));
        (terms.breaker.min_samples, terms.breaker.probes) = (1, terms.breaker.probes.min(MAX_SLOTS));
    }
}

/// The policy has been through `shorten_the_way`.
pub fn reach(
    policy: &Policy,
    host: &MemoryHost,
    replica: &mut Replica,
    states: &[(&Pool, State)],
) -> Result<(), Corrupt> {
    let (owner, class) = (replica.ledger().next_member(), policy.classes.first().map_or(Id::NONE, |class| class.id));
    replica.write(|_| Some(JournalEntry::Joined { loaded_at: Instant::ZERO }))?;
    replica.set_terms(policy, Vec::new())?;
    let mut past = Past { host, replica, owner, class };
    let at = |wanted| states.iter().filter(move |(_, state)| *state == wanted).map(|(pool, _)| *pool);

    past.wait();
    at(State::At(Stage::Probing)).chain(at(State::At(Stage::Ramping))).try_for_each(|pool| past.fail(pool))?;
    past.wait();
    let probing = at(State::At(Stage::Ramping)).flat_map(|pool| (0..pool.terms.breaker.probes).map(move |_| pool));
    let probes = probing.map(|pool| past.start(pool, ArrivalMode::Starts)).collect::<Result<Vec<_>, _>>()?;
    past.wait();
    for probe in probes {
        past.replica.write(|_| Some(JournalEntry::Proved(probe)))?;
        past.replica.write(|_| Some(JournalEntry::Ended(probe, Settlement::UNSENT)))?;
    }
    at(State::At(Stage::Open)).try_for_each(|pool| past.fail(pool))?;
    for (pool, state) in states.iter().filter(|(_, state)| state.needs_slowdown()) {
        let State::At(stage) = *state else { continue };
        past.replica.write(|_| Some(JournalEntry::Staged(pool.id, stage)))?;
    }
    for pool in at(State::Full) {
        for _ in 0..past.replica.ledger().limit(pool.id, Instant::ZERO + PRESENT).unwrap_or(0) {
            past.start(pool, ArrivalMode::Resumes)?;
        }
    }
    Ok(())
}

impl Past<'_> {
    fn wait(&mut self) {
        self.host.time.update(|now| now + LONG);
        self.replica.clock().read();
    }

    /// One that `Resumes` takes a slot, and nothing from the pool's rates.
    fn start(&mut self, pool: &Pool, mode: ArrivalMode) -> Result<TicketId, Corrupt> {
        self.start_as(pool, mode, Id::NONE)
    }

    /// `name` is that of its key, its model and its tenant.
    fn start_as(&mut self, pool: &Pool, mode: ArrivalMode, name: Id) -> Result<TicketId, Corrupt> {
        let (ticket, now, owner) = (self.replica.ledger().next_ticket(), self.replica.now(), self.owner);
        let claim = Claim {
            api_key: name,
            model_name: name,
            tenant: name,
            ..Claim::bare(pool.id, self.class, now, now + LONG)
        };
        self.replica.write(|_| Some(JournalEntry::Arrived { owner, claim: claim.clone().into(), mode }))?;
        Ok(ticket)
    }

    /// The pool fails everyone once it has failed a second caller twice.
    fn fail(&mut self, pool: &Pool) -> Result<(), Corrupt> {
        for name in [Id::NONE, Id::OVERFLOW, Id::OVERFLOW] {
            let (ticket, failure) = (
                self.start_as(pool, ArrivalMode::Resumes, name)?,
                Settlement { outcome: Outcome::Failure, ..Settlement::UNSENT },
            );
            self.replica.write(|_| Some(JournalEntry::Ended(ticket, failure)))?;
        }
        Ok(())
    }
}
