//! Inference calls that the gate makes for itself. An errand takes the life cycle of any request,
//! and this file does for it what the shell, Envoy's router and the front hop do for a stream.

use std::collections::VecDeque;
use std::ops::ControlFlow::{Break, Continue};

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::action::{Action, HeaderEdit, Reply, ReplyStart};
use super::call::{Attempt, Call};
use super::conclusion::Charge;
use super::front::{AGAIN, Front, Sequel, Stamp};
use super::memory::Held;
use super::outbound::{BACKSTOP, CLUSTER};
use super::reading::Head;
use super::retrying::Tries;
use super::running::Flight;
use super::uploading::Upload;
use super::{Gate, Stage};
use crate::books::RequestId;
use crate::classify::{Caller, Profile};
use crate::clock::{MILLISECOND, Micros};
use crate::fetch::{Author, Fetch, FetchId, Fetched};
use crate::headers::{HeaderList, Headers};
use crate::health::Outcome;
use crate::host::Host;
use crate::id::Id;
use crate::money::Usage;
use crate::policy::{Pool, Site};
use crate::protocol::endpoint::Endpoint;
use crate::protocol::request::BodyEdit;
use crate::refusal::Refusal;

/// Envoy numbers its streams with 32 bits.
const FIRST_ID: RequestId = 1 << 32;
/// These describe one message on one connection, so they are never copied to another.
const NOT_COPIED: [&str; 10] = [
    ":scheme",
    ":status",
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "keep-alive",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub(super) struct Errand {
    pub caller: Caller,
    /// Its timeout and its wait count from the errand's start.
    pub profile: Profile,
    /// With `:method` and `:path`. A pool that has no `url` is sent this `:authority`.
    pub headers: Headers,
    pub body: Vec<u8>,
    /// The only pool that may be sent a key in `headers`.
    pub key_pool: Option<usize>,
    /// A request to look at again as soon as the errand has returned.
    pub waiter: Option<RequestId>,
}

/// The answer that a caller would have got.
pub(super) struct Returned {
    pub status: u16,
    pub headers: HeaderList,
    pub body: Vec<u8>,
    pub author: Author,
    /// Set if a pool's reply, or a broken connection, ended it.
    pub ran: Option<Ran>,
}

/// An errand's last attempt, with the usage of them all.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ran {
    pub model: String,
    pub outcome: Outcome,
    pub sent: Micros,
    pub attempts: u32,
    pub usage: Usage,
    pub is_estimate: bool,
}

impl Returned {
    fn refused(reply: Reply) -> Returned {
        Returned {
            status: reply.status,
            headers: reply.headers,
            body: reply.body.into(),
            author: Author::Gate,
            ran: None,
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    pub fn retry_in(&self) -> Option<Micros> {
        Some(self.header("retry-after-ms")?.parse::<u64>().ok()?.saturating_mul(MILLISECOND))
    }
}

struct Open {
    errand: Errand,
    stamp: Stamp,
    /// A fetch cannot be cancelled, so the errand keeps its slot for as long as this is set.
    fetch: Option<FetchId>,
    /// Its owner has neither had an answer nor given up.
    is_awaited: bool,
    _held: Held,
}

/// Their number is bounded by their owners, and by the queues in which they wait.
#[derive(Default)]
pub(super) struct Errands {
    started: u64,
    /// Where an attempt that has failed finds the next.
    pub front: Front,
    fresh: VecDeque<(RequestId, Tries)>,
    open: HashMap<RequestId, Open>,
    fetches: HashMap<FetchId, RequestId>,
    returned: HashMap<RequestId, Returned>,
    /// One has been started or has returned since the last poll began.
    pub needs_poll: bool,
}

impl Errands {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.returned.is_empty()
    }

    pub fn has_returned(&self, id: RequestId) -> bool {
        self.returned.contains_key(&id)
    }

    /// Call when its last attempt has been settled.
    pub fn note_run(&mut self, id: RequestId, (call, attempt, flight): (&Call, &Attempt, &Flight), outcome: Outcome) {
        if let Some(returned) = self.returned.get_mut(&id) {
            let (model, Charge { usage, is_estimate, .. }) = (attempt.route.name.clone(), call.tries.charge);
            let attempts = call.tries.made() + 1;
            returned.ran = Some(Ran { model, outcome, sent: flight.sent, attempts, usage, is_estimate });
        }
    }
}

pub(super) fn is_errand(id: RequestId) -> bool {
    id >= FIRST_ID
}

/// `headers` with an edit made, and without what is only for Envoy or for one connection.
fn copy(headers: &Headers, edit: HeaderEdit) -> HeaderList {
    let is_edited =
        |name: &str| edit.remove.iter().chain(edit.set.iter().map(|(name, _)| name)).any(|other| other == name);
    let texts = headers.iter().filter_map(|(name, value)| str::from_utf8(name).ok().zip(str::from_utf8(value).ok()));
    let kept = texts.filter(|(name, _)| !is_edited(name) && !name.starts_with("x-weirgate-"));
    let mut copied: HeaderList = kept.map(|(name, value)| (name.to_owned().into(), value.to_owned())).collect();
    copied.extend(edit.set);
    copied.retain(|(name, _)| !NOT_COPIED.contains(&&**name) && !name.starts_with("x-envoy-") && name != CLUSTER);
    copied
}

const BROKEN_OFF: &str = "upstream_reset";

/// What `response.code_details` would say. The reply to a fetch shows only in its body that Envoy wrote it.
fn details(reply: &Fetched) -> String {
    let text = str::from_utf8(&reply.body).unwrap_or_default();
    match reply.status() {
        None => BROKEN_OFF.into(),
        Some(502 | 503) if text.starts_with("upstream connect error") || text == "no healthy upstream" => {
            format!("upstream_reset_{}", text.replace(' ', "_"))
        }
        Some(_) => "via_upstream".into(),
    }
}

impl<H: Host> Gate<H> {
    /// It begins at the next poll. Its owner must take what it returns, or cancel it.
    pub(super) fn start_errand(&mut self, mut errand: Errand) -> RequestId {
        let id = FIRST_ID + self.errands.started;
        self.errands.started += 1;
        // The key was spent by the request for which the errand is run.
        errand.headers = errand.headers.iter().filter(|(name, _)| *name != b"idempotency-key").collect();
        let (stamp, nonce) = (Stamp::first(Id::of(&id.to_string())), self.random.u64(..));
        let tries = Tries::first(&errand.headers, Some(stamp), self.books.now(), self.books.unix_ms(), nonce);
        self.errands.fresh.push_back((id, Tries { is_errand: true, ..tries }));
        let held = self.memory.count(errand.body.len());
        self.errands.open.insert(id, Open { errand, stamp, fetch: None, is_awaited: true, _held: held });
        self.ask_for_poll();
        id
    }

    pub(super) fn take_errand(&mut self, id: RequestId) -> Option<Returned> {
        self.errands.returned.remove(&id)
    }

    pub(super) fn is_errand_sent(&self, id: RequestId) -> bool {
        self.errands.open.get(&id).is_some_and(|open| open.fetch.is_some())
    }

    /// One that its provider has already runs to its end, and is charged.
    pub(super) fn cancel_errand(&mut self, id: RequestId) {
        self.errands.returned.remove(&id);
        let Some(open) = self.errands.open.get_mut(&id) else { return };
        open.is_awaited = false;
        match self.requests.get_mut(&id) {
            Some((Stage::Running(call, ..), _)) => call.tries.stamp = None,
            _ => self.end_attempt(id),
        }
    }

    fn ask_for_poll(&mut self) {
        self.errands.needs_poll = true;
        self.books.wake_self();
    }

    /// Call early in each poll.
    pub(super) fn run_errands(&mut self) {
        self.errands.needs_poll = false;
        let is_answered = |fetch: &FetchId, _: &mut Fetched| self.errands.fetches.contains_key(fetch);
        for (fetch, reply) in self.fetched.extract_if(is_answered).collect::<Vec<_>>() {
            if let Some(id) = self.errands.fetches.remove(&fetch) {
                self.receive(id, &details(&reply), reply);
            }
        }
        while let Some((id, tries)) = self.errands.fresh.pop_front() {
            self.start_attempt(id, tries);
        }
    }

    fn start_attempt(&mut self, id: RequestId, tries: Tries) {
        let Some(Open { errand, .. }) = self.errands.open.get_mut(&id) else { return };
        let (key_pool, body) = (errand.key_pool, std::mem::take(&mut errand.body));
        let head = Head {
            headers: errand.headers.iter().collect(),
            endpoint: Endpoint::of(&errand.headers),
            caller: errand.caller.clone(),
            tries,
            upload: Upload::new(self.books.now()),
            profile: Some(errand.profile.clone()),
            objection: None,
        };
        let step = match self.read_call(head, &body) {
            Continue(mut call) => {
                // A streamed reply too comes whole, so it must not be timed as a stream.
                (call.body.streams, call.endpoint.streams) = (false, false);
                call.primary.changes_pool = key_pool != Some(call.primary.model(&self.policy).pool);
                self.admit(id, call)
            }
            Break(step) => step,
        };
        self.errands.open.entry(id).and_modify(|open| open.errand.body = body);
        if let Some(action) = self.commit(id, step) {
            self.act_for_errand(id, action);
        }
    }

    pub(super) fn act_for_errand(&mut self, id: RequestId, action: Action) {
        match action {
            Action::Forward { headers, body } => {
                match self.errand_fetch(id, headers, &body).and_then(|fetch| self.books.host.fetch(&fetch)) {
                    Some(fetch) => {
                        self.errands.fetches.insert(fetch, id);
                        self.errands.open.entry(id).and_modify(|open| open.fetch = Some(fetch));
                    }
                    None => self.receive(id, "cluster_not_found", Fetched::default()),
                }
            }
            Action::Reply(reply) => {
                self.hand_back(id, Returned::refused(reply));
                if !self.is_errand_sent(id) {
                    self.end_attempt(id);
                }
            }
            // A reply that comes whole is never cut once it has begun.
            Action::Release(_) | Action::Flush(_) | Action::Reset => {}
        }
    }

    fn errand_fetch(&self, id: RequestId, edit: HeaderEdit, body: &BodyEdit) -> Option<Fetch> {
        let (Stage::Running(_, attempt, _), due) = self.requests.get(&id)? else { return None };
        let (errand, pool) = (&self.errands.open.get(&id)?.errand, attempt.route.pool(&self.policy));
        let timeout = due.saturating_sub(self.books.now()) + BACKSTOP;
        self.fetch_from(pool, &errand.headers, edit, body.apply(&errand.body), timeout)
    }

    /// Does for a call of the gate's own what the pool's route would do.
    pub(super) fn fetch_from(
        &self,
        pool: &Pool,
        headers: &Headers,
        mut edit: HeaderEdit,
        body: Vec<u8>,
        timeout: Micros,
    ) -> Option<Fetch> {
        let mut cluster = pool.cluster.clone();
        if let Some(site) = pool.url.as_ref().map(Site::of) {
            let edited = edit.set.iter().find(|(name, _)| name == ":path").map(|(_, path)| path.as_str());
            let target = site.target(edited.or(headers.text(":path"))?);
            edit.replace(":path", target);
            edit.set(":authority", site.host_header);
            cluster.insert_str(0, &self.cluster_prefix);
        } else if headers.text(":authority").is_none() {
            edit.set(":authority", "localhost");
        }
        let mut headers = copy(headers, edit);
        headers.extend((!body.is_empty()).then(|| ("content-length".into(), body.len().to_string())));
        Some(Fetch { cluster, headers, body, timeout })
    }

    fn receive(&mut self, id: RequestId, details: &str, mut reply: Fetched) {
        let status = reply.status().unwrap_or_else(|| {
            reply.headers = Headers::from_iter([(":status", "503")]);
            503
        });
        // One that the gate has given up on has had its answer.
        if self.watches(id) {
            let returned = match self.on_response_headers(id, &reply.headers, || details.into()) {
                Some(ReplyStart::Replace(refusal)) => {
                    let author = if details == BROKEN_OFF { Author::GateAfterBreak } else { Author::Gate };
                    Returned { author, ..Returned::refused(refusal) }
                }
                start => {
                    let piece = self.on_response_body(id, &reply.body, true);
                    let edit = if let Some(ReplyStart::Pass(edit)) = start { Some(edit) } else { piece.start };
                    let headers = copy(&reply.headers, edit.unwrap_or_default());
                    Returned {
                        status,
                        headers,
                        body: piece.replacement.unwrap_or(reply.body),
                        author: Author::Pool,
                        ran: None,
                    }
                }
            };
            self.hand_back(id, returned);
        }
        self.end_attempt(id);
    }

    fn hand_back(&mut self, id: RequestId, returned: Returned) {
        let is_last = returned.header(AGAIN).is_none();
        let Some(open) = self.errands.open.get_mut(&id).filter(|open| open.is_awaited && is_last) else { return };
        open.is_awaited = false;
        if let Some(waiter) = open.errand.waiter {
            self.revisit_now(waiter);
        }
        self.errands.returned.insert(id, returned);
        self.ask_for_poll();
    }

    /// Gives back the attempt's slot, and plans the next if there is to be one.
    fn end_attempt(&mut self, id: RequestId) {
        self.on_end(id, String::new);
        let Some(open) = self.errands.open.get_mut(&id) else { return };
        (open.stamp, open.fetch) = (open.stamp.next(), None);
        match self.errands.front.take(open.stamp) {
            Some(Sequel::Retry(tries)) if open.is_awaited => {
                self.errands.fresh.push_back((id, Tries { stamp: Some(open.stamp), ..tries }));
                return self.ask_for_poll();
            }
            // It was passed on with no slot, which only a stream can be.
            _ if open.is_awaited => {
                let vendor = Endpoint::of(&open.errand.headers).vendor;
                let refusal = Refusal::denied("The policy does not let the gate make this call; send it yourself.");
                let reply = Reply::refusing(vendor, refusal, HeaderEdit::default(), &mut self.random);
                self.hand_back(id, Returned::refused(reply));
            }
            _ => {}
        }
        self.errands.open.remove(&id);
    }
}
