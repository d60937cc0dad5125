//! The worker that talks to etcd for its Envoy, as a member and perhaps as the leader.

use serde_json::Value;
use weirgate_core::admission::lease::Change;
use weirgate_core::host::{Clock, HttpClient};
use weirgate_core::policy::{Fleet, Policy};
use weirgate_core::replica::{Corrupt, Replica};
use weirgate_core::{Backoff, Duration, Id, Instant, MILLISECOND, SECOND};

use crate::client::{Answer, Client, Endpoint, Pending};
use crate::leader::Leader;
use crate::member::{Heard, Member, Next};
use crate::notices::Notices;
use crate::records::Keys;
use crate::roster;

/// A report takes a pass over all requests, so a busy worker does not make one on every poll.
const BETWEEN_LOOKS: Duration = Duration::from_millis(25);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
/// A leader that has been silent for this long, and a round or two, is replaced.
const LEADER_SILENCE: Duration = SECOND;
/// An Envoy that has never reached etcd goes to its floor after so many tries of each endpoint.
const TRIES_AT_FIRST: usize = 5;

/// What an agent needs from outside the policy.
#[derive(Clone)]
pub struct Setting {
    pub clock: Clock,
    pub http: HttpClient,
    pub cluster_prefix: String,
    pub password: Option<String>,
    /// Envoy's own name for itself.
    pub node: Option<String>,
    /// The name to join under at first, by which a successor will know it; and that of its own predecessor.
    pub first_id: Option<Id>,
    pub replaces: Option<Id>,
}

pub struct Agent {
    fleet: Fleet,
    keys: Keys,
    client: Client,
    node: Option<String>,
    first_id: Option<Id>,
    replaces: Option<Id>,
    member: Option<Member>,
    /// Its own leader has written a grant that it has not asked for yet.
    is_grant_due: bool,
    member_call: Option<Pending>,
    /// The member's next call is made between these two.
    soonest: Instant,
    latest: Instant,
    failures: usize,
    leader: Option<Leader>,
    leader_call: Option<Pending>,
    campaign_at: Instant,
    /// Members wait for different times before they take over, so that few read all the records at once.
    campaign_delay: f64,
    /// Why the fleet last could not be reached, or led.
    pub trouble: Option<String>,
    /// An operator is waiting for the list of members.
    pub wants_roster: bool,
    is_reading_roster: bool,
    pub roster: Option<Value>,
    random: fastrand::Rng,
}

impl Agent {
    pub fn new(fleet: &Fleet, setting: Setting, seed: u64) -> Agent {
        let Setting { clock, http, cluster_prefix, password, node, first_id, replaces } = setting;
        let endpoints = fleet.endpoints.iter();
        let endpoints =
            endpoints.map(|it| Endpoint { cluster: it.cluster_in_envoy(&cluster_prefix), authority: it.authority() });
        let (mut endpoints, mut random) = (endpoints.collect::<Vec<_>>(), fastrand::Rng::with_seed(seed));
        random.shuffle(&mut endpoints);
        Agent {
            fleet: fleet.clone(),
            keys: Keys::of(&fleet.name),
            client: Client::new(clock, http, endpoints, fleet.user.clone().zip(password)),
            node,
            first_id,
            replaces,
            member: None,
            is_grant_due: false,
            member_call: None,
            soonest: Instant::ZERO,
            latest: Instant::ZERO,
            failures: 0,
            leader: None,
            leader_call: None,
            campaign_at: Instant::ZERO,
            campaign_delay: 1.0 + random.f64(),
            trouble: None,
            wants_roster: false,
            is_reading_roster: false,
            roster: None,
            random,
        }
    }

    pub fn notices(&self) -> Option<&Notices> {
        self.member.as_ref().map(|member| &member.notices)
    }

    pub fn next_poll(&self) -> Instant {
        let as_member = self.member_call.as_ref().map_or(self.latest, |call| call.given_up_at);
        let leader = self.leader.as_ref().filter(|_| !self.client.needs_login());
        let as_leader = self.leader_call.as_ref().map(|call| call.given_up_at).or(leader.map(|it| it.next_call));
        as_leader.into_iter().fold(as_member, Ord::min)
    }

    /// Takes the replies that have come, and returns whether one was for the member. Call on every poll, with the
    /// ledger caught up, and then `send`.
    pub fn receive(&mut self, replica: &mut Replica, policy: &Policy) -> Result<bool, Corrupt> {
        let now = replica.now();
        let mut answer = |call: &mut Option<Pending>| {
            let answer = self.client.receive(call.as_ref()?, now)?;
            Some((answer, call.take()?.sent))
        };
        let (as_member, as_leader) = (answer(&mut self.member_call), answer(&mut self.leader_call));
        if let Some((answer, _)) = as_leader {
            self.hear_as_leader(answer, now);
        }
        match as_member {
            Some((Answer::Done(outcome), sent)) => {
                if outcome.succeeded && self.is_reading_roster {
                    (self.roster, self.wants_roster) = (Some(roster::describe(&outcome, &self.keys, policy)), false);
                }
                match self.member.as_mut().map(|member| member.hear(&outcome, sent, replica, &self.keys)).transpose()? {
                    Some(Heard::Unreadable(cause)) => return self.fail(cause, replica).map(|()| true),
                    Some(Heard::Forgotten) => self.enrol(replica)?,
                    Some(Heard::Told) if self.fleet.terms.is_alone => self.leader.iter_mut().for_each(Leader::hurry),
                    Some(Heard::Well | Heard::Told) | None => {}
                }
                // A server that takes no write must not be called in a tight loop.
                let soonest = if outcome.succeeded { sent + MILLISECOND } else { now + BETWEEN_LOOKS };
                self.failures = 0;
                self.call_at(soonest);
            }
            Some((Answer::LoggedIn, _)) => self.call_at(now),
            Some((Answer::Failed(cause), _)) => self.fail(cause, replica)?,
            None => return Ok(false),
        }
        Ok(true)
    }

    fn call_at(&mut self, time: Instant) {
        (self.soonest, self.latest) = (time, time);
    }

    fn fail(&mut self, cause: String, replica: &mut Replica) -> Result<(), Corrupt> {
        (self.failures, self.trouble) = (self.failures.saturating_add(1), Some(cause));
        let rounds = self.failures / self.fleet.endpoints.len();
        let backoff = Backoff { first: FIRST_BACKOFF, longest: self.fleet.terms.renewal() / 2 };
        let pause = backoff.jittered(rounds as u32, &mut self.random);
        self.call_at(replica.now() + pause);
        let strand = |replica: &Replica| {
            let lease = replica.ledger().lease().filter(|lease| lease.announced.is_none() && lease.heard == 0)?;
            (rounds >= TRIES_AT_FIRST && !lease.has_lapsed(replica.now())).then_some(Change::Stranded)
        };
        replica.change_lease(strand).map(drop)
    }

    fn enrol(&mut self, replica: &mut Replica) -> Result<(), Corrupt> {
        let old = self.member.take().map(|member| member.id);
        let id = self.first_id.take().unwrap_or_else(|| Id::of(&self.random.u64(..).to_string()));
        (self.leader, self.leader_call) = (None, None);
        replica
            .change_lease(|replica| (replica.ledger().lease()?.incarnation == old).then_some(Change::Enrolled(id)))
            .map(drop)
    }

    fn hear_as_leader(&mut self, answer: Answer, now: Instant) {
        let heard = match (answer, &mut self.leader) {
            (Answer::Done(outcome), Some(leader)) => leader.hear(&outcome, &self.keys, &self.fleet, now),
            (Answer::Failed(cause), _) => Err(Some(cause)),
            _ => Ok(()),
        };
        if self.fleet.terms.is_alone && self.leader.as_mut().is_some_and(|it| std::mem::take(&mut it.has_granted)) {
            self.is_grant_due = true;
            self.call_at(now);
        }
        if let Err(cause) = heard {
            (self.leader, self.campaign_at) = (None, now + LEADER_SILENCE / if cause.is_some() { 2 } else { 10 });
            self.trouble = cause.or(self.trouble.take());
        }
    }

    /// Makes the calls that are due.
    pub fn send(&mut self, replica: &mut Replica, policy: &Policy) -> Result<(), Corrupt> {
        match self.member_call {
            None if replica.now() >= self.soonest => self.call_as_member(replica, policy)?,
            // This poll may be a worker's call for more.
            None => self.latest = self.soonest,
            Some(_) => {}
        }
        let now = replica.moment();
        if replica.ledger().is_drained() {
            self.leader = None;
        } else if self.leader.is_none() && self.failures == 0 && now.at >= self.campaign_at {
            self.leader = replica.ledger().lease().and_then(|lease| self.campaign(lease.pace(), now.at));
        }
        let is_free = self.leader_call.is_none() && !self.client.needs_login();
        if let Some(leader) = self.leader.as_mut().filter(|leader| is_free && now.at >= leader.next_call) {
            let timeout = self.fleet.terms.renewal() * if leader.is_loading() { 2 } else { 1 };
            self.leader_call = leader.call(&self.keys, &self.fleet, now).map(|txn| self.client.send(txn, timeout));
        }
        Ok(())
    }

    fn call_as_member(&mut self, replica: &mut Replica, policy: &Policy) -> Result<(), Corrupt> {
        let (timeout, next_look) = (self.fleet.terms.renewal(), replica.now() + BETWEEN_LOOKS);
        if self.client.needs_login() {
            // etcd takes its time over a password on purpose.
            self.member_call = Some(self.client.log_in(2 * timeout));
            return Ok(());
        }
        let Some(id) = replica.ledger().lease().and_then(|lease| lease.incarnation) else {
            self.member = None;
            self.call_at(next_look);
            return self.enrol(replica);
        };
        self.member.take_if(|member| member.id != id);
        let member = self.member.get_or_insert_with(|| Member::new(id, self.node.clone(), self.replaces));
        match member.next(replica, policy, &self.keys, std::mem::take(&mut self.is_grant_due) || self.wants_roster)? {
            Next::Call(mut txn) => {
                self.is_reading_roster = self.wants_roster;
                if self.wants_roster {
                    [&self.keys.reports, &self.keys.grants].iter().for_each(|folder| txn.read(folder, 0));
                }
                self.member_call = Some(self.client.send(txn, timeout));
            }
            Next::At(due) => (self.soonest, self.latest) = (due.min(next_look), due),
        }
        Ok(())
    }

    fn campaign(&self, pace: Duration, now: Instant) -> Option<Leader> {
        let member = self.member.as_ref()?;
        let seen = member.leader?;
        let is_silent = now >= seen.since + LEADER_SILENCE + pace.mul_f64(self.campaign_delay);
        let is_vacant =
            seen.member.is_some_and(|it| [Some(Id::NONE), Some(member.id), member.replaces].contains(&Some(it)));
        (seen.revision == 0 || is_vacant || is_silent).then(|| Leader::new(member.id, seen.revision, now))
    }
}
