//! The worker that gathers a batch: it runs the merged call, and tells each request what became of it.

use std::rc::Rc;

use weirgate_core::admission::PoolChoice;
use weirgate_core::health::Outcome;
use weirgate_core::policy::Policy;
use weirgate_core::protocol::embeddings::{MAX_SHARED_BYTES, Size, shares};
use weirgate_core::protocol::reply::Fault;
use weirgate_core::request::Summary;
use weirgate_core::routing::Profile;
use weirgate_core::service::{Context, Subrequest, SubrequestHandle, SubrequestResult};
use weirgate_core::{Instant, Reason, SortedMap, Usage};

use crate::item::{BatchKey, MAX_HELD_BYTES, Template};
use crate::message::{LastAttempt, Offer, OfferId, OfferResult, Share};

/// They describe the whole of the provider's body.
const OF_WHOLE_BODY: [&str; 3] = ["content-digest", "content-md5", "etag"];

#[derive(Default)]
pub struct Gatherer {
    open: SortedMap<BatchKey, Batch>,
    running: Vec<(SubrequestHandle, Batch)>,
    /// Those that have yet to be sent to their workers.
    pub results: Vec<(OfferId, OfferResult)>,
}

struct Batch {
    template: Rc<Template>,
    offers: Vec<Offer>,
    /// Those whose requests have left since their inputs were merged.
    withdrawn: Vec<OfferId>,
    /// Of all its inputs.
    bytes: usize,
    closes_at: Instant,
}

impl Batch {
    fn of(template: Rc<Template>, offers: Vec<Offer>, closes_at: Instant) -> Batch {
        let bytes = offers.iter().map(|offer| offer.inputs.items.len()).sum();
        Batch { template, offers, withdrawn: Vec::new(), bytes, closes_at }
    }

    fn has_room_for(&self, inputs: u32, bytes: usize) -> bool {
        let held: u32 = self.offers.iter().map(|offer| offer.inputs.size.count).sum();
        self.template.holds(held + inputs, self.bytes + bytes)
    }

    /// What it holds, while it goes on gathering.
    fn drain(&mut self) -> Batch {
        std::mem::replace(self, Batch::of(self.template.clone(), Vec::new(), self.closes_at))
    }
}

/// Whether fewer inputs, or other ones, might have been answered.
fn may_be_for_inputs(SubrequestResult { reply, summary, .. }: &SubrequestResult) -> bool {
    // The key, the path and the model are the same for all.
    let is_callers = match summary.as_ref().and_then(Summary::outcome) {
        Some(outcome) => outcome == Outcome::ClientError,
        None => matches!(Fault::of_status(reply.status), Some(Fault::Request | Fault::Forbidden)),
    };
    is_callers && !matches!(reply.status, 401 | 404 | 405 | 501)
        || matches!(reply.reason(), Some(Reason::BudgetExhausted | Reason::FallbackUnsupported))
}

/// The merged call's last attempt, with each request's share of the usage. Empty if none has ended.
fn share_attempt(policy: &Policy, summary: &Summary, sizes: &[Size]) -> Vec<LastAttempt> {
    let Some((sent, outcome)) = summary.sent.as_ref().zip(summary.outcome()) else { return Vec::new() };
    let Usage { input, cache_read, cache_write, output } = summary.charge.usage;
    let [input, cache_read, cache_write, output] = [input, cache_read, cache_write, output].map(|it| shares(it, sizes));
    let share = |at: usize| LastAttempt {
        model: sent.route.name.to_string(),
        pool: PoolChoice { pool: sent.route.pool(policy).id, reason: sent.pool_reason },
        outcome,
        sent: sent.at,
        usage: Usage { input: input[at], cache_read: cache_read[at], cache_write: cache_write[at], output: output[at] },
        is_estimate: summary.charge.is_estimate,
    };
    (0..sizes.len()).map(share).collect()
}

impl Gatherer {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.running.is_empty()
    }

    pub fn is_gathering(&self, key: BatchKey) -> bool {
        self.open.contains_key(&key)
    }

    pub fn next_close(&self) -> Option<Instant> {
        self.open.values().map(|batch| batch.closes_at).min()
    }

    pub fn open(&mut self, template: &Rc<Template>, closes_at: Instant) {
        self.open.get_or_insert_with(template.key, || Batch::of(template.clone(), Vec::new(), closes_at));
    }

    pub fn add(&mut self, cx: &mut Context, key: BatchKey, offer: Offer) {
        let all = self.open.values().chain(self.running.iter().map(|(_, batch)| batch));
        let held: usize = all.map(|batch| batch.bytes).sum();
        let (inputs, bytes) = (offer.inputs.size.count, offer.inputs.items.len());
        let batch = match self.open.get_mut(&key) {
            Some(batch) if held + bytes <= MAX_HELD_BYTES && cx.memory.has_room(held + bytes) => batch,
            Some(_) => return self.results.push((offer.id, OfferResult::Alone)),
            None => return self.results.push((offer.id, OfferResult::Late)),
        };
        let before = (!batch.has_room_for(inputs, bytes)).then(|| batch.drain());
        batch.offers.push(offer);
        batch.bytes += bytes;
        let full = (!batch.has_room_for(1, 0)).then(|| batch.drain());
        for batch in before.into_iter().chain(full) {
            self.send(cx, batch, false);
        }
    }

    pub fn withdraw(&mut self, cx: &mut Context, key: BatchKey, id: OfferId) {
        if let Some(batch) = self.open.get_mut(&key) {
            let gone = batch.offers.extract_if(.., |offer| offer.id == id);
            batch.bytes -= gone.map(|offer| offer.inputs.items.len()).sum::<usize>();
        }
        self.running.retain_mut(|(subrequest, batch)| {
            if batch.template.key == key && batch.offers.iter().any(|offer| offer.id == id) {
                batch.withdrawn.push(id);
            }
            let is_wanted = batch.withdrawn.len() < batch.offers.len();
            if !is_wanted {
                cx.effects.cancel(subrequest);
            }
            is_wanted
        });
    }

    pub fn close_due(&mut self, cx: &mut Context) {
        let now = cx.now();
        for (_, batch) in self.open.extract_if(|_, batch| batch.closes_at <= now).collect::<Vec<_>>() {
            self.send(cx, batch, false);
        }
    }

    /// `is_again` if its requests have been in a call that came to nothing.
    fn send(&mut self, cx: &mut Context, batch: Batch, is_again: bool) {
        let Batch { template, offers, .. } = &batch;
        if offers.len() < 2 {
            let result = || if is_again { OfferResult::AloneAgain } else { OfferResult::Alone };
            return self.results.extend(offers.iter().map(|offer| (offer.id, result())));
        }
        // Each request keeps its own deadline, so the call may last as long as the most patient.
        let waits_until = offers.iter().map(|offer| offer.waits_until).min().filter(|_| !is_again);
        let profile = Profile {
            timeout: offers.iter().map(|offer| offer.timeout).max().unwrap_or_default(),
            deadline_unix_ms: offers.iter().map(|offer| offer.deadline_unix_ms).max().unwrap_or(0),
            max_wait: waits_until.map_or(template.profile.max_wait, |until| until - cx.now()),
            ..template.profile.clone()
        };
        let subrequest = cx.effects.start(Subrequest {
            caller: template.caller.clone(),
            profile,
            headers: template.headers.iter().collect(),
            body: template.frame.merge(offers.iter().map(|offer| &offer.inputs)).into(),
            key_pool: template.key_pool,
            waiter: None,
            is_shared: true,
        });
        self.running.push((subrequest, batch));
    }

    /// Shares out the results of the merged calls that have finished.
    pub fn collect_results(&mut self, cx: &mut Context) {
        for (subrequest, batch) in self.running.extract_if(.., |(it, _)| !it.is_awaited()).collect::<Vec<_>>() {
            if let Some(result) = subrequest.take_result() {
                let class = &cx.policy.classes[batch.template.profile.class];
                let outcome = self.share_out(cx, batch, result);
                cx.metrics.count_batch(class, outcome);
            }
        }
    }

    /// Returns the batch's outcome.
    fn share_out(&mut self, cx: &mut Context, batch: Batch, result: SubrequestResult) -> &'static str {
        let Batch { template, mut offers, withdrawn, closes_at, .. } = batch;
        // Halving finds one bad input among n in about 2 log n calls, and the others stay batched.
        if may_be_for_inputs(&result) {
            offers.retain(|offer| !withdrawn.contains(&offer.id));
            let second = offers.split_off(offers.len() / 2);
            for half in [offers, second] {
                self.send(cx, Batch::of(template.clone(), half, closes_at), true);
            }
            return "halved";
        }
        let SubrequestResult { mut reply, summary, .. } = result;
        let sizes: Vec<_> = offers.iter().map(|offer| offer.inputs.size).collect();
        let (status, reason, body) = (reply.status, reply.reason(), std::mem::take(&mut reply.body));
        let same_for_all = || Some(vec![body[..body.len().min(MAX_SHARED_BYTES)].to_vec(); sizes.len()]);
        let Some(bodies) = (if status < 300 { template.frame.split(&body, &sizes) } else { same_for_all() }) else {
            self.results.extend(offers.iter().map(|offer| (offer.id, OfferResult::AloneAgain)));
            return "unreadable";
        };
        drop(body);
        reply.headers.retain(|(name, _)| !OF_WHOLE_BODY.contains(&&**name));
        let attempts = summary.as_ref().map_or(0, |summary| summary.attempts);
        let mut shares = summary.iter().flat_map(|summary| share_attempt(cx.policy, summary, &sizes));
        self.results.extend(offers.iter().zip(bodies).map(|(offer, body)| {
            let share =
                Share { status, headers: reply.headers.clone(), body, reason, attempts, last_attempt: shares.next() };
            (offer.id, OfferResult::Answered(share.into()))
        }));
        if status < 300 { "answered" } else { "failed" }
    }
}
