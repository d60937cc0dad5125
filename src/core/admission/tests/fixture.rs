//! A ledger with one pool and a clock that the test moves.

use crate::Money;
use crate::admission::Ledger;
use crate::admission::arrival::Admission;
pub use crate::admission::claim::{Claim, MemberId, Moment, PoolChoice, PoolReason, Settlement, TicketId};
pub use crate::admission::entry::{ArrivalMode, Dismissal, JournalEntry};
use crate::admission::group::Group;
use crate::admission::lease::{Change, Granted, Lease, Resource, ResourceKind};
use crate::admission::pool::Pool;
use crate::admission::queue::Queue;
pub use crate::admission::tokens::Tokens;
pub use crate::health::Outcome;
use crate::health::{Cause, Report};
pub use crate::policy::{Budget, ClassTerms, FleetTerms, Period, PoolTerms, TenantLimits};
pub use crate::protocol::reply::Measure;
pub use crate::testing::{SLOWDOWN, START, assert_near, at, money, pool_terms, rate, seconds};
pub use crate::{Duration, Id, Instant, Reason, Stage};

pub const POOL: Id = Id::NONE;
pub const ONLY: PoolChoice = PoolChoice { pool: POOL, reason: PoolReason::Only };
pub const HOUR: u32 = 500_000;
pub const SUCCESS: Settlement = Settlement { outcome: Outcome::Success, ..Settlement::UNSENT };
/// Shares hold for 8 seconds, and the floor rises 5 seconds after that.
pub const FLEET: FleetTerms = FleetTerms { id: Id::NONE, lease: Duration::from_secs(10), floor: 0.5, is_alone: false };

/// Classes are named by their place in the fixture's list.
pub fn class(place: usize) -> Id {
    Id::of(&place.to_string())
}

pub fn class_terms(priority: u32) -> ClassTerms {
    ClassTerms {
        priority,
        max_wait: Duration::from_secs(30),
        max_queue: 1000,
        max_queued_bytes: 1000,
        max_bytes_in_all: 1 << 30,
        reserve: 0.0,
        min_share: 0.0,
        preemptible: false,
        deferrable: false,
        is_observed: false,
        paused_until: Instant::ZERO,
        budget: None,
    }
}

/// Ten tokens a second, from a bucket of a thousand.
pub fn metered(max_active: u32) -> PoolTerms {
    PoolTerms { tokens: Some(rate(600.0, 1000.0)), ..pool_terms(max_active) }
}

pub fn hourly(units: f64) -> Option<Budget> {
    Some(Budget { amount: money(units), per: Period::Hour })
}

pub fn retry_after(span: Duration) -> Option<Report> {
    Some(Report { cause: Cause::RetryAfter, span, is_explicit: true })
}

pub fn slots(max_active: u32) -> TenantLimits {
    TenantLimits { max_active: Some(max_active), ..TenantLimits::default() }
}

/// It may wait until `at(30)`.
pub fn claim(place: usize) -> Claim {
    Claim { start_by: at(30), ..Claim::bare(POOL, class(place), START, at(600)) }
}

impl Claim {
    pub fn by(self, tenant: &str) -> Claim {
        Claim { tenant: Id::of(tenant), ..self }
    }

    pub fn under(self, limits: TenantLimits) -> Claim {
        Claim { account: Some(Box::new((self.tenant, limits))), ..self }
    }

    pub fn sized(self, input: u32, output: u32) -> Claim {
        Claim { tokens: Tokens { input, output, ..Tokens::default() }, ..self }
    }

    pub fn priced(self, units: f64) -> Claim {
        Claim { price: money(units), ..self }
    }

    pub fn until(self, start_by: Instant) -> Claim {
        Claim { start_by, ..self }
    }
}

pub struct Fixture {
    pub ledger: Ledger,
    pub now: Instant,
}

impl Fixture {
    pub fn new(pool: PoolTerms, classes: &[ClassTerms]) -> Fixture {
        Fixture::in_fleet(pool, classes, None)
    }

    pub fn in_fleet(pool: PoolTerms, classes: &[ClassTerms], fleet: Option<FleetTerms>) -> Fixture {
        let mut fixture = Fixture { ledger: Ledger::default(), now: START };
        fixture.apply(JournalEntry::Joined { loaded_at: START });
        fixture.load(START, pool, classes, fleet);
        fixture
    }

    pub fn load(&mut self, loaded_at: Instant, pool: PoolTerms, classes: &[ClassTerms], fleet: Option<FleetTerms>) {
        let classes = classes.iter().enumerate().map(|(place, terms)| (class(place), *terms)).collect();
        self.apply(JournalEntry::Configured {
            loaded_at,
            pools: vec![(POOL, pool)],
            classes,
            tenants: Vec::new(),
            fleet,
        });
    }

    pub fn moment(&self) -> Moment {
        Moment { at: self.now, hour: HOUR }
    }

    pub fn apply(&mut self, entry: JournalEntry) {
        self.ledger.apply(self.moment(), entry);
    }

    pub fn enter(&mut self, claim: &Claim, mode: ArrivalMode) -> TicketId {
        let ticket = self.ledger.next_ticket();
        self.apply(JournalEntry::Arrived { owner: MemberId::default(), claim: Box::new(claim.clone()), mode });
        ticket
    }

    pub fn run(&mut self, claim: &Claim) -> TicketId {
        self.enter(claim, ArrivalMode::Starts)
    }

    pub fn run_many(&mut self, count: u32, claim: &Claim) -> Vec<TicketId> {
        (0..count).map(|_| self.run(claim)).collect()
    }

    pub fn wait(&mut self, claim: &Claim) -> TicketId {
        self.enter(claim, ArrivalMode::Waits)
    }

    pub fn wait_many(&mut self, count: u32, claim: &Claim) -> Vec<TicketId> {
        (0..count).map(|_| self.wait(claim)).collect()
    }

    pub fn end(&mut self, ticket: TicketId, settlement: Settlement) {
        self.apply(JournalEntry::Ended(ticket, settlement));
    }

    /// Runs that many at once, from `hold` ago until now.
    pub fn serve(&mut self, count: u32, claim: &Claim, hold: Duration, settlement: Settlement) {
        self.now = self.now - hold;
        let tickets = self.run_many(count, claim);
        self.now += hold;
        tickets.into_iter().for_each(|ticket| self.end(ticket, settlement));
    }

    pub fn pool(&self) -> &Pool {
        self.ledger.groups.pool(POOL).unwrap()
    }

    pub fn group(&self) -> &Group {
        self.ledger.groups.of(POOL).unwrap()
    }

    pub fn queue(&self, place: usize) -> &Queue {
        self.group().queue(class(place)).unwrap()
    }

    /// What is not spent of the claim's first budget.
    pub fn unspent(&self, claim: &Claim, hour: u32) -> Money {
        self.ledger.budgets(claim, hour).next().unwrap().unspent
    }

    pub fn verdict(&mut self, claim: &Claim) -> Admission {
        self.ledger.judge(claim, self.moment())
    }

    /// `None` if it would wait.
    #[track_caller]
    pub fn refusal(&mut self, claim: &Claim) -> Option<Reason> {
        match self.verdict(claim) {
            Admission::Wait => None,
            Admission::Refuse(refusal) => Some(refusal.reason),
            other => panic!("{other:?}"),
        }
    }

    pub fn starts(&mut self, claim: &Claim) -> bool {
        matches!(self.verdict(claim), Admission::Start(_))
    }

    pub fn step(&mut self) -> Option<JournalEntry> {
        self.ledger.plan(self.moment()).step
    }

    pub fn look_again(&mut self) -> Option<Instant> {
        self.ledger.plan(self.moment()).look_again
    }

    /// The waiter that would start now.
    #[track_caller]
    pub fn next(&mut self) -> Option<TicketId> {
        self.step().map(|step| if let JournalEntry::Started(ticket, _) = step { ticket } else { panic!("{step:?}") })
    }

    pub fn lease(&self) -> &Lease {
        self.ledger.lease().unwrap()
    }

    pub fn change(&mut self, change: Change) {
        self.apply(JournalEntry::Leased(Box::new(change)));
    }

    /// Opens the claim's lines, and gives them these shares.
    pub fn grant(&mut self, claim: &Claim, shares: &[(ResourceKind, f64)]) {
        self.ledger.ask_fleet(claim);
        let lines = shares.iter().map(|&(kind, allowed)| (resource(claim, kind), allowed, 0.0)).collect();
        self.change(Change::Granted(Granted { serial: 1, members: 2, lines, settled: Vec::new() }));
    }
}

pub fn resource(claim: &Claim, kind: ResourceKind) -> Resource {
    let owner = match kind {
        ResourceKind::ClassBudget => claim.class,
        _ if kind.is_tenants() => claim.tenant,
        _ => claim.pool,
    };
    Resource { owner, kind }
}
