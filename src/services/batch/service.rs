//! A request in a batch, on its own worker: it offers its inputs, keeps its own deadline, and hears the result.

use hashbrown::HashMap;
use weirgate_core::admission::MemberId;
use weirgate_core::health::Outcome;
use weirgate_core::request::{Actions, Call, Charge, Decision, Reply, SentAttempt, Summary};
use weirgate_core::routing::route;
use weirgate_core::service::{Answer, Context, Effect, Next};
use weirgate_core::telemetry::Timing;
use weirgate_core::{Duration, Headers, Instant, Money, Refusal, RequestId, SortedMap};

use crate::gatherer::Gatherer;
use crate::item::{Item, MAX_HELD_BYTES};
use crate::message::{LastAttempt, Message, Offer, OfferId, OfferResult, Share, TOPIC};
use crate::registry::{self, Registration};

/// A batch has one place in its queue, so `max_queue` does not bound its requests. This does, on each worker.
const MAX_OFFERED: usize = 2048;
const MAX_OFFERS_PER_REQUEST: u8 = 4;
/// How often a request looks whether its gatherer is still there.
const REVIEW_EVERY: Duration = Duration::from_millis(250);
/// Each message costs a copy of the whole mailbox.
const MAX_UNREAD_BYTES: usize = 1 << 20;

/// One worker's part in batches.
#[derive(Default)]
pub struct Batcher {
    prepared: HashMap<RequestId, Item>,
    offered: HashMap<RequestId, Offered>,
    offered_bytes: usize,
    gatherer: Gatherer,
    /// Messages from this worker to itself.
    inbox: Vec<Message>,
    next_close: Option<Instant>,
}

struct Offered {
    item: Item,
    id: OfferId,
    gatherer: MemberId,
    result: Option<OfferResult>,
}

fn park(cx: &Context, call: &Call) -> Next {
    Next::Park { until: call.deadline().min(cx.now() + REVIEW_EVERY) }
}

impl Batcher {
    /// Call while a caller's headers and body are at hand.
    pub fn prepare(&mut self, cx: &Context, id: RequestId, call: &Call, headers: &Headers, body: &[u8]) {
        let item = Item::of(cx.policy, call, headers, body).and_then(|item| item.ok()?.within(cx.memory));
        self.prepared.extend(item.map(|item| (id, item)));
    }

    pub fn join(&mut self, cx: &mut Context, id: RequestId, call: &Call) -> Next {
        match self.prepared.remove(&id) {
            Some(item) if self.offered.len() < MAX_OFFERED && self.offered_bytes + item.bytes <= MAX_HELD_BYTES => {
                self.offer(cx, id, call, item, 0)
            }
            _ => Next::Continue,
        }
    }

    fn offer(&mut self, cx: &mut Context, request: RequestId, call: &Call, item: Item, earlier_offers: u8) -> Next {
        let member = cx.replica.catch_up().and_then(|()| cx.replica.member());
        let Some(worker) = member.ok().filter(|_| earlier_offers < MAX_OFFERS_PER_REQUEST) else {
            return Next::Continue;
        };
        let (key, id) = (item.template.key, OfferId { worker, request, earlier_offers });
        let own = Registration { key, gatherer: worker, closes_at: cx.now() + item.window() };
        let gatherer = if self.gatherer.is_gathering(key) { worker } else { registry::find_gatherer(cx, own) };
        if gatherer == worker {
            self.gatherer.open(&item.template, own.closes_at);
            self.next_close = self.gatherer.next_close();
        }
        let offer = Offer {
            id,
            inputs: item.inputs.clone(),
            timeout: call.profile.timeout,
            deadline_unix_ms: call.profile.deadline_unix_ms,
            waits_until: call.waits_until(),
        };
        if !self.send(cx, gatherer, vec![Message::Offer(key, offer)]) {
            return Next::Continue;
        }
        self.offered_bytes += item.bytes;
        self.offered.insert(request, Offered { item, id, gatherer, result: None });
        park(cx, call)
    }

    pub fn resume(&mut self, cx: &mut Context, id: RequestId, call: &mut Call) -> Next {
        let now = cx.now();
        let is_awaited = |it: &Offered| {
            it.result.is_none() && cx.replica.is_own(it.id.worker) && cx.ledger().member(it.gatherer).is_some()
        };
        if now < call.deadline() && self.offered.get(&id).is_some_and(is_awaited) {
            return park(cx, call);
        }
        let Some(Offered { item, id: offer, result, .. }) = self.leave(cx, id) else { return Next::Continue };
        // Like a retry, it may wait anew once a merged call has come to nothing.
        if matches!(result, None | Some(OfferResult::AloneAgain)) {
            call.restart_wait(now);
        }
        match result {
            Some(OfferResult::Answered(share)) => Next::Answer(answer(cx, call, *share).into()),
            _ if now >= call.deadline() => Next::Refuse(Refusal::out_of_time()),
            Some(OfferResult::Alone | OfferResult::AloneAgain) => Next::Continue,
            Some(OfferResult::Late) | None => self.offer(cx, id, call, item, offer.earlier_offers + 1),
        }
    }

    /// Tells the gatherer, unless that is done with the request.
    fn leave(&mut self, cx: &mut Context, id: RequestId) -> Option<Offered> {
        let offered = self.offered.remove(&id)?;
        self.offered_bytes -= offered.item.bytes;
        if offered.result.is_none() {
            self.send(cx, offered.gatherer, vec![Message::Withdrawal(offered.item.template.key, offered.id)]);
        }
        Some(offered)
    }

    /// Call when a request has ended.
    pub fn forget(&mut self, cx: &mut Context, id: RequestId) {
        self.prepared.remove(&id);
        self.leave(cx, id);
    }

    pub fn poll(&mut self, cx: &mut Context) {
        if cx.policy.classes.iter().all(|class| class.batch.is_none()) {
            return;
        }
        self.gatherer.collect_results(cx);
        self.inbox.extend(cx.replica.collect(TOPIC).unwrap_or_default());
        self.read_messages(cx);
        self.gatherer.close_due(cx);
        self.read_messages(cx);
        self.next_close = self.gatherer.next_close();
    }

    fn read_messages(&mut self, cx: &mut Context) {
        while !self.inbox.is_empty() || !self.gatherer.results.is_empty() {
            // Each worker gets all its results at once.
            let mut bundles = SortedMap::<_, Vec<_>>::default();
            for (id, result) in std::mem::take(&mut self.gatherer.results) {
                bundles.get_or_default(id.worker).push(Message::Result(id, result));
            }
            for (worker, messages) in bundles {
                self.send(cx, worker, messages);
            }
            for message in std::mem::take(&mut self.inbox) {
                match message {
                    Message::Offer(key, offer) => self.gatherer.add(cx, key, offer),
                    Message::Withdrawal(key, id) => self.gatherer.withdraw(cx, key, id),
                    Message::Result(id, result) => {
                        if let Some(offered) = self.offered.get_mut(&id.request).filter(|offered| offered.id == id) {
                            offered.result = Some(result);
                            cx.effects.push(Effect::Wake(id.request));
                        }
                    }
                }
            }
        }
    }

    /// Returns false for an offer to a worker that is behind with its messages. Every other message follows an offer.
    fn send(&mut self, cx: &mut Context, to: MemberId, messages: Vec<Message>) -> bool {
        if cx.replica.is_own(to) {
            self.inbox.extend(messages);
            cx.replica.wake_self();
            return true;
        }
        let most_bytes = if matches!(messages[..], [Message::Offer(..)]) { MAX_UNREAD_BYTES } else { usize::MAX };
        !matches!(cx.replica.post(TOPIC, to, &messages, most_bytes), Ok(false))
    }

    pub fn next_poll(&self) -> Option<Instant> {
        self.next_close
    }

    pub fn is_idle(&self) -> bool {
        self.prepared.is_empty() && self.offered.is_empty() && self.gatherer.is_empty()
    }
}

/// Describes the merged call as if it had been this request's own attempt. The ledger has been told already.
fn summarise(
    cx: &Context,
    call: &Call,
    LastAttempt { model, pool, outcome, sent, usage, is_estimate }: LastAttempt,
) -> Summary {
    let mut fallbacks = route::fallbacks(cx.policy, &call.profile, &call.primary).map(|(_, route)| route);
    let route = fallbacks.find(|route| *route.name == model && route.name != call.primary.name);
    let (route, at) = (route.unwrap_or_else(|| call.primary.clone()), sent.max(call.ready));
    let route = route.pools(cx.policy, &call.profile).find(|it| it.pool(cx.policy).id == pool.pool).unwrap_or(route);
    let cost = route.deployment(cx.policy).price.map_or(Money::ZERO, |price| price.base.of(&usage));
    let actions = Actions::BATCHED | Actions::REROUTED.only_if(route.is_fallback);
    let first_output = (outcome == Outcome::Success).then(|| cx.now() - at);
    let sent = SentAttempt {
        route,
        pool_reason: pool.reason,
        reduction: Default::default(),
        dropped: Default::default(),
        at,
        first_output,
        outcome: Some(outcome),
    };
    Summary { charge: Charge { usage, cost, is_estimate }, ..Summary::sent(call, actions, sent) }
}

fn answer(cx: &mut Context, call: &Call, share: Share) -> Answer {
    let Share { status, headers, body, reason, attempts, last_attempt } = share;
    let own = match last_attempt {
        Some(attempt) => summarise(cx, call, attempt),
        None => Summary::unsent(call, Actions::BATCHED, cx.now()),
    };
    let summary = Summary { decision: reason.map_or(own.decision, Decision::refused), attempts, ..own };
    cx.time(call, summary.route(call), Timing::QueueWait, summary.waited);
    if let Some(sent) = &summary.sent {
        if let Some(took) = sent.first_output {
            cx.time(call, &sent.route, Timing::FirstOutput, took);
        }
        cx.time(call, &sent.route, Timing::Duration, cx.now() - call.history.arrived);
    }
    Answer { reply: Reply { status, headers, body, refusal: None }, summary }
}
