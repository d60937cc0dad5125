//! A worker's part in a fleet: one of them is elected the agent, and brings what it hears into the ledger.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use weirgate_core::admission::lease::Change;
use weirgate_core::admission::{Override, Term};
use weirgate_core::host::LeaderLock;
use weirgate_core::policy::control::LONGEST_OVERRIDE;
use weirgate_core::policy::spend::{SERVE_LAST_RUN, SERVE_RUN};
use weirgate_core::replica::{AGENT, Corrupt};
use weirgate_core::service::{Context, Effect, Environment};
use weirgate_core::telemetry::Event;
use weirgate_core::{Duration, Id, Instant, SECOND};

use crate::agent::{Agent, Setting};
use crate::notices::Notices;
use crate::records::SharedOverride;

const RENEW_LOCK_AFTER: Duration = Duration::from_millis(200);
const LOCK_TIMEOUT: Duration = SECOND;
/// Shared values: when an operator last asked for the members, and the answer with its time.
const ROSTER_ASKED: &str = "roster-asked";
const ROSTER: &str = "roster";
/// It exists once an agent has been given the run's own name, which must never be used twice.
const NAME_TAKEN: &str = "run-named";

pub struct Fleet {
    setting: Setting,
    /// This worker's name in the lock.
    nonce: u64,
    agent: Option<Box<Agent>>,
    next_election: Instant,
    roster_asked_at: Instant,
}

fn read<T: DeserializeOwned>(cx: &Context, name: &str) -> Option<T> {
    serde_json::from_slice(&cx.shared.cell(name).load()?.0).ok()
}

fn share(cx: &Context, name: &str, value: &impl Serialize) {
    cx.shared.cell(name).replace(&serde_json::to_vec(value).unwrap_or_default());
}

fn is_connected(cx: &Context) -> bool {
    cx.policy.shared_fleet().and(cx.ledger().lease()).is_some_and(|lease| lease.is_connected(cx.now()))
}

fn has_left(cx: &Context) -> bool {
    cx.ledger().lease().is_some_and(|lease| lease.has_left)
}

/// This Envoy's place in its fleet, for an operator. `None` without a fleet.
pub fn membership(cx: &Context) -> Option<Value> {
    let (fleet, lease) = cx.policy.shared_fleet().zip(cx.ledger().lease())?;
    Some(json!({"name": fleet.name, "member": lease.incarnation, "connected": is_connected(cx)}))
}

/// Has the agent read the list of members. Returns false if this Envoy has no fleet to ask.
pub fn ask_for_roster(cx: &Context) -> bool {
    if is_connected(cx) {
        share(cx, ROSTER_ASKED, &cx.now());
        cx.shared.wake(AGENT);
    }
    is_connected(cx)
}

pub fn roster_since(cx: &Context, asked: Instant) -> Option<Value> {
    read::<(Instant, Value)>(cx, ROSTER).filter(|(at, _)| *at >= asked).map(|(_, roster)| roster)
}

fn follow_notices(cx: &mut Context, notices: &Notices) -> Result<(), Corrupt> {
    for (&(pool, scope), &until) in notices.pauses.iter() {
        cx.replica.change_lease(|replica| {
            (!replica.ledger().pauses(pool)?.knows(scope, until)).then_some(Change::Paused(pool, scope, until))
        })?;
    }
    let (ledger, unix_ms) = (cx.replica.ledger(), cx.clock.unix_ms());
    for lifted in ledger.overrides().active.iter().filter(|active| notices.is_lifted(active)) {
        cx.effects.push(Effect::Lift(lifted.id));
    }
    for SharedOverride { id, by, order, since_unix_ms, until_unix_ms, .. } in
        notices.to_impose(ledger, unix_ms).cloned()
    {
        let term = Term::Until {
            at: cx.now() + Duration::from_millis(until_unix_ms - unix_ms).min(LONGEST_OVERRIDE),
            unix_ms: until_unix_ms,
        };
        cx.effects.push(Effect::Impose(Override { id, by, order, since_unix_ms, term }.into()));
    }
    Ok(())
}

fn announce(cx: &mut Context, agent: &Agent) -> Result<(), Corrupt> {
    let is_news = cx.replica.change_lease(|replica| {
        let lease = replica.ledger().lease()?;
        let is_connected = lease.is_connected(replica.now());
        let is_known = is_connected || lease.has_lapsed(replica.now());
        (is_known && lease.announced != Some(is_connected)).then_some(Change::Announced(is_connected))
    })?;
    if is_news && let Some(what) = membership(cx) {
        let cause = agent.trouble.as_deref().unwrap_or("its lease was not renewed in time");
        let (event, why) = if is_connected(cx) { ("fleet_joined", None) } else { ("fleet_lost", Some(cause)) };
        cx.audit.write(Event { event, who: Some("weirgate"), what, why, until: None });
    }
    Ok(())
}

impl Fleet {
    /// `None` if the policy has no fleet. `node` is this Envoy's name in the fleet's status.
    pub fn new(env: &Environment, node: Option<&str>) -> Option<Fleet> {
        let fleet = env.policy.fleet.as_ref()?;
        let member_in = |run| Some(Id::of(&(env.variable)(run)?).with(env.name));
        let setting = Setting {
            clock: env.clock.clone(),
            http: env.http.clone(),
            cluster_prefix: env.cluster_prefix.into(),
            password: fleet.endpoints.iter().flat_map(|it| &it.secrets).next().and_then(|it| env.secrets.get(it).ok()),
            first_id: member_in(SERVE_RUN),
            replaces: member_in(SERVE_LAST_RUN),
            node: node.filter(|node| !node.is_empty()).map(|node| node.chars().take(256).collect()),
        };
        Some(Fleet {
            setting,
            nonce: env.seed,
            agent: None,
            next_election: Instant::ZERO,
            roster_asked_at: Instant::ZERO,
        })
    }

    pub fn next_poll(&self) -> Option<Instant> {
        self.agent.as_deref().map(Agent::next_poll)
    }

    /// Call on every poll, after catching up. Carry out its effects, and then call `send`.
    pub fn receive(&mut self, cx: &mut Context) -> Result<(), Corrupt> {
        match cx.replica.has_latest_policy() && !has_left(cx) {
            true if cx.now() >= self.next_election => self.elect(cx, true),
            true => {}
            false => self.resign(cx),
        }
        let Some(agent) = &mut self.agent else { return Ok(()) };
        if agent.receive(cx.replica, cx.policy)?
            && let Some(notices) = agent.notices()
        {
            follow_notices(cx, notices)?;
        }
        announce(cx, agent)?;
        if let Some(roster) = agent.roster.take() {
            share(cx, ROSTER, &(self.roster_asked_at, roster));
        }
        if let Some(asked) = read(cx, ROSTER_ASKED).filter(|asked| *asked > self.roster_asked_at && !agent.wants_roster)
        {
            (agent.wants_roster, self.roster_asked_at) = (true, asked);
        }
        Ok(())
    }

    pub fn send(&mut self, cx: &mut Context) -> Result<(), Corrupt> {
        let Some(agent) = self.agent.as_mut().filter(|_| !has_left(cx)) else { return Ok(()) };
        // Waiters start before the next report counts them.
        cx.replica.schedule()?;
        agent.send(cx.replica, cx.policy)
    }

    pub fn resign(&mut self, cx: &mut Context) {
        if self.agent.is_some() {
            self.elect(cx, false);
        }
    }

    /// Two agents at once would be safe, since each of their writes is guarded; it would only waste calls.
    fn elect(&mut self, cx: &mut Context, is_willing: bool) {
        self.next_election = cx.now() + RENEW_LOCK_AFTER;
        if !cx
            .shared
            .cell(AGENT)
            .update(|lock: &mut LeaderLock| lock.contend(self.nonce, is_willing, LOCK_TIMEOUT, cx.now()))
        {
            self.agent = None;
        } else if let (None, Some(fleet)) = (&self.agent, &cx.policy.fleet) {
            cx.shared.listen(AGENT);
            let first_id = self.setting.first_id.filter(|_| cx.shared.cell(NAME_TAKEN).swap(b"!", None));
            self.agent =
                Some(Agent::new(fleet, Setting { first_id, ..self.setting.clone() }, cx.random.u64(..)).into());
        }
    }
}
