//! A worker's part in a fleet: one of them holds the agent's seat, and brings what it hears into the ledger.

use serde_json::{Value, json};

use super::Gate;
use crate::admission::lease::Change;
use crate::admission::overrides::{Override, Term};
use crate::audit::Event;
use crate::cell::Cell;
use crate::clock::{DAY, MILLISECOND, Micros, SECOND};
use crate::fleet::{Agent, Setting};
use crate::host::Host;
use crate::journal::Corrupt;
use crate::policy::{Policy, PolicyError};

/// The seat is renewed after the first, and free to take after the second.
const SEAT: (Micros, Micros) = (200 * MILLISECOND, SECOND);
/// Shared values: when an operator last asked for the members, and the answer with its time.
const ROSTER_ASKED: &str = "roster-asked";
const ROSTER: &str = "roster";

pub(super) struct Seat {
    setting: Setting,
    /// This worker's name in the seat.
    nonce: u64,
    agent: Option<Agent>,
    looked_at: Micros,
    roster_at: Micros,
}

impl Seat {
    /// `None` without a fleet.
    pub fn new(
        policy: &Policy,
        cluster_prefix: &str,
        variable: impl Fn(&str) -> Option<String>,
        nonce: u64,
    ) -> Result<Option<Box<Seat>>, PolicyError> {
        let Some(fleet) = &policy.fleet else { return Ok(None) };
        let password =
            fleet.endpoints.iter().flat_map(|it| &it.secrets).next().map(|it| it.read(variable)).transpose()?;
        let setting = Setting { cluster_prefix: cluster_prefix.into(), password, node: None };
        Ok(Some(Box::new(Seat { setting, nonce, agent: None, looked_at: 0, roster_at: 0 })))
    }

    pub fn next_poll(&self) -> Option<Micros> {
        self.agent.as_ref().map(Agent::next_poll)
    }
}

impl<H: Host> Gate<H> {
    /// Gives this Envoy a name in the fleet's status.
    pub fn on_node(mut self, node: Option<String>) -> Self {
        let node = node.filter(|node| !node.is_empty()).map(|node| node.chars().take(256).collect());
        self.seat.iter_mut().for_each(|seat| seat.setting.node.clone_from(&node));
        self
    }

    /// Call on every poll, after catching up.
    pub(super) fn tend_fleet(&mut self) -> Result<(), Corrupt> {
        let Some(mut seat) = self.seat.take() else { return Ok(()) };
        self.contest(&mut seat, self.books.has_latest_policy());
        let tended = self.run_agent(&mut seat);
        self.seat = Some(seat);
        tended
    }

    pub(super) fn leave_seat(&mut self) {
        if let Some(mut seat) = self.seat.take() {
            self.contest(&mut seat, false);
        }
    }

    /// Two agents at once would be safe, since each of their writes is guarded; it would only waste calls.
    fn contest(&mut self, seat: &mut Seat, wants_it: bool) {
        let (now, is_held) = (self.books.now(), seat.agent.is_some());
        if !wants_it && !is_held || wants_it && seat.looked_at > 0 && now < seat.looked_at + SEAT.0 {
            return;
        }
        seat.looked_at = now.max(1);
        let (host, key) = (&self.books.host, self.books.agent_key());
        let cell = Cell::new(host, &key);
        let (holder, version) = cell.read::<Option<(u64, Micros)>>();
        let is_free = holder.is_none_or(|(nonce, at)| nonce == seat.nonce || now >= at + SEAT.1);
        let has_it = is_free && cell.write(&wants_it.then_some((seat.nonce, now)), version) && wants_it;
        if has_it && !is_held {
            host.listen(&key);
            let setting = seat.setting.clone();
            seat.agent = self.policy.fleet.as_ref().map(|fleet| Agent::new(fleet, setting, self.random.u64(..)));
        } else if !is_free || !wants_it {
            seat.agent = None;
        }
    }

    fn run_agent(&mut self, seat: &mut Seat) -> Result<(), Corrupt> {
        let Some(agent) = &mut seat.agent else { return Ok(()) };
        let has_replies = !self.fetched.is_empty();
        agent.receive(&mut self.books, &self.policy, &mut self.fetched)?;
        if has_replies {
            self.follow_notices(agent)?;
        }
        self.announce(agent)?;
        if let Some(roster) = agent.roster.take() {
            self.share(ROSTER, &(seat.roster_at, roster));
        }
        if let Some(asked) =
            self.shared::<Micros>(ROSTER_ASKED).filter(|asked| *asked > seat.roster_at && !agent.wants_roster)
        {
            (agent.wants_roster, seat.roster_at) = (true, asked);
        }
        // Waiters start before the next report counts them.
        self.books.schedule()?;
        agent.send(&mut self.books, &self.policy)
    }

    fn follow_notices(&mut self, agent: &Agent) -> Result<(), Corrupt> {
        let Some(notices) = agent.notices() else { return Ok(()) };
        for (&(pool, scope), &until) in &notices.rests {
            self.books.change_lease(|books| {
                (!books.ledger().pauses(pool)?.knows(scope, until)).then_some(Change::Rested(pool, scope, until))
            })?;
        }
        while self.lift(None, "lifted at another Envoy", |active| notices.is_lifted(active))?.is_some() {}
        while let Some(shared) = notices.to_impose(self.books.ledger(), self.books.unix_ms()).cloned() {
            let left = (shared.until_unix_ms - self.books.unix_ms()).saturating_mul(MILLISECOND).min(DAY);
            let term = Term::Until { at: self.books.now() + left, unix_ms: shared.until_unix_ms };
            let (id, since_unix_ms) = (shared.id, shared.since_unix_ms);
            let imposed = Override { id, by: shared.by, order: shared.order, since_unix_ms, term };
            self.impose_as(|books| {
                books.ledger().overrides().find(|it| it.id == id).is_none().then(|| imposed.clone())
            })?;
        }
        Ok(())
    }

    fn announce(&mut self, agent: &Agent) -> Result<(), Corrupt> {
        let is_news = self.books.change_lease(|books| {
            let lease = books.ledger().lease()?;
            let is_connected = lease.is_connected(books.now());
            let is_known = is_connected || lease.has_lapsed(books.now());
            (is_known && lease.announced != Some(is_connected)).then_some(Change::Announced(is_connected))
        })?;
        if is_news && let Some(what) = self.membership() {
            let is_connected = what["connected"] == true;
            let cause = agent.trouble.as_deref().unwrap_or("its lease was not renewed in time");
            let (event, why) = if is_connected { ("fleet_joined", None) } else { ("fleet_lost", Some(cause)) };
            self.audit(Event { event, who: Some("weirgate"), what, why, until: None });
        }
        Ok(())
    }

    /// `None` without a fleet.
    pub(super) fn membership(&self) -> Option<Value> {
        let (fleet, lease) = self.policy.fleet.as_ref().zip(self.books.ledger().lease())?;
        Some(json!({"name": fleet.name, "member": lease.tenure, "connected": lease.is_connected(self.books.now())}))
    }

    /// Has the agent read the list of members. Returns false if this Envoy has no fleet to ask.
    pub(super) fn ask_for_roster(&self) -> bool {
        let is_connected = self.books.ledger().lease().is_some_and(|lease| lease.is_connected(self.books.now()));
        if is_connected {
            self.share(ROSTER_ASKED, &self.books.now());
            self.books.host.wake(&self.books.agent_key());
        }
        is_connected
    }

    pub(super) fn roster_since(&self, asked: Micros) -> Option<Value> {
        self.shared::<(Micros, Value)>(ROSTER).filter(|(at, _)| *at >= asked).map(|(_, roster)| roster)
    }

    fn shared<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&self.books.host.load(&self.books.key(name))?.0).ok()
    }

    fn share(&self, name: &str, value: &impl serde::Serialize) {
        self.books.exchange(name, &serde_json::to_vec(value).unwrap_or_default());
    }
}
