//! The worker that gathers a batch: it runs the merged call, and tells each request what became of it.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::MAX_HELD_BYTES;
use super::letter::{Answer, Letter, Offer, Sender, Verdict};
use super::part::{Kind, Mould};
use crate::classify::Profile;
use crate::clock::Micros;
use crate::fetch::Author;
use crate::gate::Gate;
use crate::gate::errand::{Errand, Ran, Returned};
use crate::health::Outcome;
use crate::host::Host;
use crate::money::Usage;
use crate::protocol::embeddings::{MAX_SHARED_BYTES, Size, shares};
use crate::protocol::reply::Fault;
use crate::refusal::Reason;

/// They describe the whole of the provider's body.
const OF_WHOLE_BODY: [&str; 3] = ["content-digest", "content-md5", "etag"];

pub(super) struct Batch {
    mould: Rc<Mould>,
    offers: Vec<Offer>,
    /// Those whose requests have left since their inputs were merged.
    withdrawn: Vec<Sender>,
    /// Of all its inputs.
    bytes: usize,
    pub closes_at: Micros,
}

impl Batch {
    fn of(mould: Rc<Mould>, offers: Vec<Offer>, closes_at: Micros) -> Batch {
        let bytes = offers.iter().map(|offer| offer.inputs.items.len()).sum();
        Batch { mould, offers, withdrawn: Vec::new(), bytes, closes_at }
    }

    fn has_room_for(&self, inputs: u32, bytes: usize) -> bool {
        let held: u32 = self.offers.iter().map(|offer| offer.inputs.size.count).sum();
        self.mould.holds(held + inputs, self.bytes + bytes)
    }

    /// What it holds, while it goes on gathering.
    fn drain(&mut self) -> Batch {
        std::mem::replace(self, Batch::of(self.mould.clone(), Vec::new(), self.closes_at))
    }
}

/// Whether fewer inputs, or other ones, might have been answered.
fn may_be_for_inputs(returned: &Returned) -> bool {
    let reason =
        returned.header("x-weirgate-reason").filter(|_| returned.author != Author::Pool).and_then(Reason::named);
    // The key, the path and the model are the same for all.
    let is_callers = match &returned.ran {
        Some(ran) => ran.outcome == Outcome::ClientError,
        None => matches!(Fault::of_status(returned.status.into()), Some(Fault::Request | Fault::Forbidden)),
    };
    is_callers && !matches!(returned.status, 401 | 404 | 405 | 501)
        || matches!(reason, Some(Reason::BudgetExhausted | Reason::FallbackUnsupported))
}

fn share_run(ran: &Ran, sizes: &[Size]) -> Vec<Ran> {
    let Usage { input, cache_read, cache_write, output } = ran.usage;
    let [input, cache_read, cache_write, output] = [input, cache_read, cache_write, output].map(|it| shares(it, sizes));
    let usage = |at: usize| Usage {
        input: input[at],
        cache_read: cache_read[at],
        cache_write: cache_write[at],
        output: output[at],
    };
    (0..sizes.len()).map(|at| Ran { usage: usage(at), ..ran.clone() }).collect()
}

impl<H: Host> Gate<H> {
    pub(super) fn start_gathering(&mut self, mould: Rc<Mould>, closes_at: Micros) {
        self.batches.due = self.batches.due.into_iter().chain([closes_at]).min();
        self.batches.gathering.insert(mould.kind, Batch::of(mould, Vec::new(), closes_at));
    }

    pub(super) fn take_offer(&mut self, kind: Kind, offer: Offer) {
        let held: usize = self.batches.gathering.values().chain(self.batches.running.values()).map(|it| it.bytes).sum();
        let (inputs, bytes) = (offer.inputs.size.count, offer.inputs.items.len());
        let batch = match self.batches.gathering.get_mut(&kind) {
            Some(batch) if held + bytes <= MAX_HELD_BYTES && self.memory.has_room(held + bytes) => batch,
            Some(_) => return self.tell([(offer.sender, Verdict::Alone)]),
            None => return self.tell([(offer.sender, Verdict::Late)]),
        };
        let before = (!batch.has_room_for(inputs, bytes)).then(|| batch.drain());
        batch.offers.push(offer);
        batch.bytes += bytes;
        let full = (!batch.has_room_for(1, 0)).then(|| batch.drain());
        before.into_iter().chain(full).for_each(|batch| self.send_batch(batch, false));
    }

    pub(super) fn take_withdrawal(&mut self, kind: Kind, sender: Sender) {
        if let Some(batch) = self.batches.gathering.get_mut(&kind) {
            let gone = batch.offers.extract_if(.., |offer| offer.sender == sender);
            batch.bytes -= gone.map(|offer| offer.inputs.items.len()).sum::<usize>();
        }
        let has_it =
            |batch: &Batch| batch.mould.kind == kind && batch.offers.iter().any(|offer| offer.sender == sender);
        let Some((&errand, batch)) = self.batches.running.iter_mut().find(|(_, batch)| has_it(batch)) else { return };
        batch.withdrawn.push(sender);
        if batch.withdrawn.len() == batch.offers.len() {
            self.batches.running.remove(&errand);
            self.cancel_errand(errand);
        }
    }

    pub(super) fn close_due_batches(&mut self) {
        let now = self.books.now();
        for (_, batch) in self.batches.gathering.extract_if(.., |_, batch| batch.closes_at <= now).collect::<Vec<_>>() {
            self.send_batch(batch, false);
        }
    }

    /// `is_again` if its requests have been in a call that came to nothing.
    fn send_batch(&mut self, batch: Batch, is_again: bool) {
        let Batch { mould, offers, .. } = &batch;
        if offers.len() < 2 {
            let verdict = || if is_again { Verdict::AloneAgain } else { Verdict::Alone };
            return self.tell(offers.iter().map(|offer| (offer.sender, verdict())));
        }
        // Each request keeps its own deadline, so the call may last as long as the most patient.
        let waits_until = offers.iter().map(|offer| offer.waits_until).min().filter(|_| !is_again);
        let profile = Profile {
            timeout: offers.iter().map(|offer| offer.timeout).max().unwrap_or(0),
            deadline_unix_ms: offers.iter().map(|offer| offer.deadline_unix_ms).max().unwrap_or(0),
            max_wait: waits_until.map_or(mould.profile.max_wait, |until| until.saturating_sub(self.books.now())),
            ..mould.profile.clone()
        };
        let errand = self.start_errand(Errand {
            caller: mould.caller.clone(),
            profile,
            headers: mould.headers.iter().collect(),
            body: mould.frame.merge(offers.iter().map(|offer| &offer.inputs)).into(),
            key_pool: Some(mould.pool),
            waiter: None,
        });
        self.batches.running.insert(errand, batch);
    }

    pub(super) fn hand_out_returns(&mut self) {
        let has_returned = |errand: &_, _: &mut Batch| self.errands.has_returned(*errand);
        for (errand, batch) in self.batches.running.extract_if(.., has_returned).collect::<Vec<_>>() {
            let Some(returned) = self.take_errand(errand) else { continue };
            let class = batch.mould.profile.class;
            let outcome = self.hand_out(batch, returned);
            self.metrics.count_batch(&self.books.host, &self.policy.classes[class], outcome);
        }
    }

    /// Returns the batch's outcome.
    fn hand_out(&mut self, batch: Batch, returned: Returned) -> &'static str {
        let Batch { mould, mut offers, withdrawn, closes_at, .. } = batch;
        // Halving finds one bad input among n in about 2 log n calls, and the others stay batched.
        if may_be_for_inputs(&returned) {
            offers.retain(|offer| !withdrawn.contains(&offer.sender));
            let second = offers.split_off(offers.len() / 2);
            for half in [offers, second] {
                self.send_batch(Batch::of(mould.clone(), half, closes_at), true);
            }
            return "halved";
        }
        let Returned { status, mut headers, body, author, ran } = returned;
        let is_refusal = author != Author::Pool;
        let (sizes, is_answer): (Vec<_>, _) = (offers.iter().map(|offer| offer.inputs.size).collect(), status < 300);
        let error = || String::from_utf8_lossy(&body[..body.len().min(MAX_SHARED_BYTES)]).into_owned();
        let same_for_all = || Some(vec![error(); sizes.len()]);
        let Some(bodies) = (if is_answer { mould.frame.split(&body, &sizes) } else { same_for_all() }) else {
            self.tell(offers.iter().map(|offer| (offer.sender, Verdict::AloneAgain)));
            return "unreadable";
        };
        drop(body);
        headers.retain(|(name, _)| !OF_WHOLE_BODY.contains(&&**name));
        let mut runs = ran.iter().flat_map(|ran| share_run(ran, &sizes));
        self.tell(offers.iter().zip(bodies).map(|(offer, body)| {
            let answer = Answer { status, headers: headers.clone(), body, is_refusal, ran: runs.next() };
            (offer.sender, Verdict::Answer(answer.into()))
        }));
        if is_answer { "answered" } else { "failed" }
    }

    /// Each worker gets all its letters at once.
    fn tell(&mut self, verdicts: impl IntoIterator<Item = (Sender, Verdict)>) {
        let mut bundles = BTreeMap::<_, Vec<_>>::new();
        for (sender, verdict) in verdicts {
            bundles.entry(sender.worker).or_default().push(Letter::Verdict(sender, verdict));
        }
        bundles.into_iter().for_each(|(worker, letters)| _ = self.post(worker, letters));
    }
}
