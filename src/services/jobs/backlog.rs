//! The jobs that one runner knows to be in the store, and which of them is next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use hashbrown::HashSet;
use weirgate_core::{Duration, Instant};

use crate::name::Name;
use crate::record::{JobKind, Metadata, Request};
use crate::start_order::{FlowKey, Place, Turns};
use crate::store::Version;

/// A job that has not been seen to end.
pub struct Pending {
    pub name: Name,
    pub metadata: Metadata,
    pub kind: JobKind,
    pub has_hosted_tools: bool,
    /// Another's claim on it, and how many looks in a row have found that unchanged.
    pub silence: Option<(Version, u64)>,
}

impl Pending {
    pub fn new(name: Name, Request { metadata, kind, has_hosted_tools, .. }: Request) -> Pending {
        Pending { name, metadata, kind, has_hosted_tools, silence: None }
    }

    pub fn flow(&self) -> FlowKey {
        (self.metadata.class.clone(), self.kind.clone())
    }
}

/// In one pass.
const MAX_LOOKS: usize = 64;
/// So many lines may wait for their pools, and be looked at in every pass. Any further line is set aside.
const MAX_WAITING_LINES: usize = 16;
/// A flow is set aside for this long, and as long again for each so many that already are. So they return at a
/// bounded rate, and leave most of each pass to the others.
const SET_ASIDE: Duration = Duration::from_millis(50);
const SET_ASIDE_TOGETHER: usize = 8;

#[derive(Default)]
struct Flow {
    by_expiry: BTreeMap<(u64, Name), Pending>,
    paused_until: Option<Instant>,
    last_turn: u64,
}

impl Flow {
    fn is_open(&self) -> bool {
        self.paused_until.is_none() && !self.by_expiry.is_empty()
    }
}

/// What keeps a flow from starting a job.
#[derive(Clone, Copy)]
pub enum Blocker {
    /// It holds for every tenant.
    Pool,
    /// It may be the tenant's own limit.
    Tenant,
}

/// One walk along the flows, in which each gets one turn at most.
pub struct Pass {
    now: Instant,
    /// A flow whose last turn is later has had one in this pass.
    turns_before: u64,
    last: Option<Place>,
    looks: usize,
    waiting_lines: usize,
}

/// A job is unread, in a flow, delayed, or else out on an attempt. Their number is bounded by that of a listing.
#[derive(Default)]
pub struct Backlog {
    known: HashSet<Name>,
    unread: VecDeque<Name>,
    flows: BTreeMap<FlowKey, Flow>,
    delayed: BTreeMap<(Instant, Name), Pending>,
    turns_taken: u64,
    // These three are indexes of `flows`, which `change` keeps.
    open: Turns,
    paused: BTreeSet<(Instant, FlowKey)>,
    first_expiries: BTreeMap<(u64, Name), FlowKey>,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    fn change<T>(&mut self, key: &FlowKey, change: impl FnOnce(&mut Flow) -> T) -> T {
        let flow = self.flows.entry(key.clone()).or_default();
        if flow.is_open() {
            self.open.remove(&Place::new(key, flow.last_turn));
        }
        if let Some(until) = flow.paused_until {
            self.paused.remove(&(until, key.clone()));
        }
        if let Some(first) = flow.by_expiry.keys().next() {
            self.first_expiries.remove(first);
        }
        let result = change(flow);
        if flow.is_open() {
            self.open.insert(Place::new(key, flow.last_turn));
        }
        self.paused.extend(flow.paused_until.map(|until| (until, key.clone())));
        self.first_expiries.extend(flow.by_expiry.keys().next().map(|first| (*first, key.clone())));
        result
    }

    fn end_pauses(&mut self, now: Instant) {
        while let Some((_, key)) = self.paused.first().filter(|(until, _)| *until <= now).cloned() {
            self.change(&key, |flow| flow.paused_until = None);
        }
    }

    /// Returns whether the listing had any news.
    pub fn follow(&mut self, listed: &[Name], now: Instant) -> bool {
        let known: HashSet<_> = listed.iter().copied().collect();
        self.unread.retain(|name| known.contains(name));
        self.unread.extend(listed.iter().filter(|name| !self.known.contains(*name)));
        self.delayed.retain(|(_, name), _| known.contains(name));
        let stale = self.flows.iter().filter(|(_, flow)| flow.by_expiry.keys().any(|(_, name)| !known.contains(name)));
        for key in stale.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.change(&key, |flow| flow.by_expiry.retain(|(_, name), _| known.contains(name)));
        }
        self.end_pauses(now);
        self.flows.retain(|_, flow| !flow.by_expiry.is_empty() || flow.paused_until.is_some());
        std::mem::replace(&mut self.known, known) != self.known
    }

    /// Until a listing shows it again.
    pub fn forget(&mut self, name: Name) {
        self.known.remove(&name);
    }

    pub fn next_unread(&mut self) -> Option<Name> {
        self.unread.pop_front()
    }

    pub fn make_ready(&mut self, job: Pending) {
        if self.known.contains(&job.name) {
            self.change(&job.flow(), |flow| flow.by_expiry.insert((job.metadata.expires_unix_ms, job.name), job));
        }
    }

    pub fn rest(&mut self, job: Pending, until: Instant) {
        if self.known.contains(&job.name) {
            self.delayed.insert((until, job.name), job);
        }
    }

    /// A job that needs a look, whether or not it could run: it is due, or has expired.
    pub fn next_due(&mut self, now: Instant, unix_ms: u64) -> Option<Pending> {
        if let Some(due) = self.delayed.first_entry().filter(|first| first.key().0 <= now) {
            return Some(due.remove());
        }
        let (_, key) = self.first_expiries.first_key_value().filter(|((expires, _), _)| *expires <= unix_ms)?;
        self.change(&key.clone(), |flow| flow.by_expiry.pop_first()).map(|(_, job)| job)
    }

    pub fn begin_pass(&mut self, now: Instant) -> Pass {
        self.end_pauses(now);
        Pass { now, turns_before: self.turns_taken, last: None, looks: 0, waiting_lines: 0 }
    }

    /// The flow of this class that has a job ready and has waited longest. Follow it with `take` or `pass_over`.
    pub fn next_flow(&self, pass: &mut Pass, class: &str) -> Option<FlowKey> {
        let place = self.open.next(class, pass.last.as_ref());
        let place = place.filter(|place| place.last_turn <= pass.turns_before && pass.looks < MAX_LOOKS)?;
        (pass.last, pass.looks) = (Some(place.clone()), pass.looks + 1);
        Some(place.flow())
    }

    pub fn take(&mut self, key: &FlowKey) -> Option<Pending> {
        self.turns_taken += 1;
        let turn = self.turns_taken;
        self.change(key, |flow| {
            flow.last_turn = turn;
            flow.by_expiry.pop_first().map(|(_, job)| job)
        })
    }

    /// The flow keeps its turn.
    pub fn pass_over(&mut self, pass: &mut Pass, key: FlowKey, blocker: Blocker) {
        match blocker {
            Blocker::Pool if pass.waiting_lines < MAX_WAITING_LINES => pass.waiting_lines += 1,
            _ => self.pause(key, pass.now + SET_ASIDE * (1 + self.paused.len() / SET_ASIDE_TOGETHER) as u64),
        }
    }

    pub fn pause(&mut self, key: FlowKey, until: Instant) {
        self.change(&key, |flow| flow.paused_until = Some(until));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use weirgate_core::time::MILLISECOND;

    const CLASS: &str = "background";

    /// One job for each of so many tenants, which are named by their numbers.
    fn backlog(tenants: usize, model: impl Fn(usize) -> String) -> Backlog {
        let names: Vec<_> = (0..tenants).map(|at| Name::parse(&format!("00000000-{at:032x}")).unwrap()).collect();
        let mut backlog = Backlog::default();
        backlog.follow(&names, Instant::ZERO);
        for (at, name) in names.into_iter().enumerate() {
            let metadata = Metadata { class: CLASS.into(), created_unix_ms: 0, expires_unix_ms: 9, fingerprint: None };
            let kind = JobKind { tenant: format!("{at:05}"), model: model(at), ..JobKind::default() };
            backlog.make_ready(Pending { name, metadata, kind, has_hosted_tools: false, silence: None });
        }
        backlog
    }

    /// Makes a pass each 50 ms, with room for one job, until so many have started. Returns the looks and the passes.
    fn drain(mut backlog: Backlog, jobs: usize, blocker: impl Fn(&JobKind) -> Option<Blocker>) -> (usize, usize) {
        let (mut started, mut looks) = (0, 0);
        for number in 1..100_000 {
            let (mut pass, mut has_room) = (backlog.begin_pass(Instant::ZERO + number as u64 * 50 * MILLISECOND), true);
            while let Some(flow) = backlog.next_flow(&mut pass, CLASS) {
                looks += 1;
                match blocker(&flow.1).or((!has_room).then_some(Blocker::Pool)) {
                    Some(blocker) => backlog.pass_over(&mut pass, flow, blocker),
                    None => (started, has_room) = (started + usize::from(backlog.take(&flow).is_some()), false),
                }
            }
            if started == jobs {
                return (looks, number);
            }
        }
        panic!("only {started} of {jobs} started");
    }

    #[test]
    fn ten_thousand_tenants_drain_with_two_looks_for_each_job() {
        assert_eq!(drain(backlog(10_000, |_| "big".into()), 10_000, |_| None), (19_999, 10_000));
    }

    #[test]
    fn the_looks_are_linear_also_if_each_tenant_has_its_own_model() {
        let (looks, passes) = drain(backlog(10_000, |at| at.to_string()), 10_000, |_| None);
        assert!(looks <= MAX_LOOKS * 10_000 && passes == 10_000, "{looks} looks in {passes} passes");
    }

    #[test]
    fn a_crowd_that_waits_for_a_full_pool_costs_one_look_and_holds_up_no_other() {
        let backlog = backlog(10_000, |at| if at < 9_999 { "full" } else { "free" }.into());
        assert_eq!(drain(backlog, 1, |kind| (kind.model == "full").then_some(Blocker::Pool)), (2, 1));
    }

    #[test]
    fn tenants_at_their_own_limits_do_not_keep_the_others_from_their_turns() {
        let at_limit = |kind: &JobKind| (kind.tenant.as_str() < "05000").then_some(Blocker::Tenant);
        let (looks, passes) = drain(backlog(10_000, |_| "big".into()), 5_000, at_limit);
        assert!(looks < 20 * 10_000 && passes < 5_500, "{looks} looks in {passes} passes");
    }

    #[test]
    fn a_job_expires_though_its_flow_is_paused_and_a_listing_removes_it_from_every_index() {
        let mut backlog = backlog(3, |_| "big".into());
        let mut pass = backlog.begin_pass(Instant::ZERO);
        let first = backlog.next_flow(&mut pass, CLASS).unwrap();
        backlog.pause(first.clone(), Instant::from_micros(100));
        assert!(
            backlog.next_due(Instant::ZERO, 8).is_none()
                && backlog.next_due(Instant::ZERO, 9).is_some_and(|job| job.flow() == first)
        );
        backlog.follow(&[], Instant::from_micros(100));
        let mut pass = backlog.begin_pass(Instant::from_micros(100));
        assert!(
            backlog.next_flow(&mut pass, CLASS).is_none() && backlog.next_due(Instant::from_micros(100), 9).is_none()
        );
        assert!(backlog.flows.is_empty() && backlog.paused.is_empty());
    }
}
