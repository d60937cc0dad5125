//! Which requests may be merged, and with which others.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use weirgate_core::policy::{Policy, PoolIndex};
use weirgate_core::protocol::embeddings::{Frame, Inputs};
use weirgate_core::protocol::incidental_headers::is_incidental;
use weirgate_core::request::Call;
use weirgate_core::routing::{Caller, Profile};
use weirgate_core::{Duration, Headers, Held, Memory, sorted};

/// What one worker holds for batches, as their gatherer and again for its own requests. Others go alone.
pub const MAX_HELD_BYTES: usize = 32 << 20;

/// The digest of all that the requests of a batch have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BatchKey(pub [u8; 32]);

/// What a merged call is made from, apart from the inputs. Any request with the key gives the same.
pub struct Template {
    pub key: BatchKey,
    pub caller: Caller,
    pub profile: Profile,
    pub headers: Headers,
    pub key_pool: Option<PoolIndex>,
    pub frame: Frame,
    pub max_inputs: u32,
    /// How long a batch gathers.
    pub window: Duration,
}

/// A request as a part of a batch.
pub struct Item {
    pub(crate) template: Rc<Template>,
    pub(crate) inputs: Inputs,
    /// Of its body and its headers.
    pub(crate) bytes: usize,
    _held: Held,
}

/// Callers choose what is hashed, so the digest must be one that they cannot make collide.
struct Digester(Sha256);

impl Hasher for Digester {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.clone().finalize().first_chunk().map_or(0, |start| u64::from_le_bytes(*start))
    }
}

fn key(policy: &Policy, call: &Call, headers: &Headers, frame: &Frame) -> BatchKey {
    // What Weirgate's own headers say is in the profile.
    let mut shared: Vec<_> =
        headers.iter().filter(|(name, _)| !is_incidental(&String::from_utf8_lossy(name))).collect();
    sorted::sort_by_key(&mut shared, |(name, _)| *name);
    let Profile { class, workload, sensitivities, max_wait, .. } = &call.profile;
    let mut digester = Digester(Sha256::new());
    (policy.id, &call.caller.tenant, class, workload, sensitivities, max_wait, shared, frame).hash(&mut digester);
    BatchKey(digester.0.finalize().into())
}

impl Template {
    pub fn holds(&self, inputs: u32, bytes: usize) -> bool {
        inputs <= self.max_inputs && self.frame.holds(inputs, bytes)
    }
}

impl Item {
    pub fn window(&self) -> Duration {
        self.template.window
    }

    /// `None` if there is no room for it and for its gatherer's copy, so that it goes alone.
    pub fn within(self, memory: &Memory) -> Option<Item> {
        Some(Item { _held: memory.hold_spare(2 * self.bytes)?, ..self })
    }

    /// `None` if batches are not for it. An error is the rest of the sentence "It goes alone, because".
    pub fn of(policy: &Policy, call: &Call, headers: &Headers, body: &[u8]) -> Option<Result<Item, &'static str>> {
        let (class, profile, needs) = (call.class(policy), &call.profile, call.body.needs);
        let terms = class.batch.as_ref()?;
        if !call.embeds() || class.terms.is_observed || call.history.attempts() > 0 {
            return None;
        }
        let window = terms.max_wait.min(profile.max_wait);
        let objections = [
            (!terms.workloads.include(profile.workload.as_deref()), "its workload is not listed under `batch`"),
            (window.is_zero() || call.deadline() < call.ready + window * 2, "it has no time to wait for others"),
            (call.key.is_some(), "it has an `Idempotency-Key`"),
            (profile.max_cost.is_some(), "it has a cost limit of its own"),
            (headers.get("prefer").is_some(), "it has a `Prefer` header"),
            (needs.images || needs.audio || needs.files, "it holds more than text"),
        ];
        if let Some((_, why)) = objections.into_iter().find(|(holds, _)| *holds) {
            return Some(Err(why));
        }
        let Some((frame, inputs)) = Frame::cut(&call.endpoint, body) else {
            return Some(Err("its inputs are too large, or not of a form that can be merged"));
        };
        let target = frame.target(headers.text(":path")?);
        let kept = headers.iter().map(|(name, value)| (name, if name == b":path" { target.as_bytes() } else { value }));
        let template = Template {
            key: key(policy, call, headers, &frame),
            caller: call.caller.clone(),
            profile: profile.clone(),
            headers: kept.collect(),
            key_pool: call.primary.key_pool,
            frame,
            max_inputs: terms.max_inputs,
            window,
        };
        if !template.holds(inputs.size.count + 1, inputs.items.len()) {
            return Some(Err("it fills a call by itself"));
        }
        let bytes = body.len() + headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
        Some(Ok(Item { template: template.into(), inputs, bytes, _held: Held::default() }))
    }
}
