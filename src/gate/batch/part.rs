//! Which requests may be merged, and with which others.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::classify::{Caller, Profile};
use crate::clock::Micros;
use crate::gate::call::Call;
use crate::gate::memory::{Held, Memory};
use crate::headers::Headers;
use crate::policy::Policy;
use crate::protocol::embeddings::{Frame, Inputs};
use crate::protocol::incidental::is_incidental;

/// The digest of all that the requests of a batch have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Kind(pub [u8; 32]);

/// What a merged call is made from, apart from the inputs. Any request of the kind gives the same.
pub(super) struct Mould {
    pub kind: Kind,
    pub caller: Caller,
    pub profile: Profile,
    pub headers: Headers,
    pub pool: usize,
    pub frame: Frame,
    pub max_inputs: u32,
    /// How long a batch gathers.
    pub window: Micros,
}

/// A request as a part of a batch.
pub(in crate::gate) struct Part {
    pub(super) mould: Rc<Mould>,
    pub(super) inputs: Inputs,
    /// Of its body and its headers.
    pub(super) bytes: usize,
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

fn kind(policy: &Policy, call: &Call, headers: &Headers, frame: &Frame) -> Kind {
    // What Weirgate's own headers say is in the profile.
    let mut shared: Vec<_> =
        headers.iter().filter(|(name, _)| !is_incidental(&String::from_utf8_lossy(name))).collect();
    shared.sort_by_key(|(name, _)| *name);
    let Profile { class, workload, sensitivities, max_wait, .. } = &call.profile;
    let mut digester = Digester(Sha256::new());
    (policy.id, &call.caller.tenant, class, workload, sensitivities, max_wait, shared, frame).hash(&mut digester);
    Kind(digester.0.finalize().into())
}

impl Mould {
    pub fn holds(&self, inputs: u32, bytes: usize) -> bool {
        inputs <= self.max_inputs && self.frame.holds(inputs, bytes)
    }
}

impl Part {
    pub fn window(&self) -> Micros {
        self.mould.window
    }

    /// `None` if there is no room for it and for its gatherer's copy, so that it goes alone.
    pub fn within(self, memory: &Memory) -> Option<Part> {
        Some(Part { _held: memory.hold_spare(2 * self.bytes)?, ..self })
    }

    /// `None` if batches are not for it. An error is the rest of the sentence "It goes alone, because".
    pub fn of(policy: &Policy, call: &Call, headers: &Headers, body: &[u8]) -> Option<Result<Part, &'static str>> {
        let (class, profile, needs) = (call.class(policy), &call.profile, call.body.needs);
        let terms = class.batch.as_ref()?;
        if !call.embeds() || class.terms.is_observed || call.tries.is_errand || call.tries.made() > 0 {
            return None;
        }
        let window = terms.max_wait.min(profile.max_wait);
        let objections = [
            (!terms.workloads.include(profile.workload.as_deref()), "its workload is not listed under `batch`"),
            (window == 0 || call.deadline() < call.ready + 2 * window, "it has no time to wait for others"),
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
        let mould = Mould {
            kind: kind(policy, call, headers, &frame),
            caller: call.caller.clone(),
            profile: profile.clone(),
            headers: kept.collect(),
            pool: call.primary.model(policy).pool,
            frame,
            max_inputs: terms.max_inputs,
            window,
        };
        if !mould.holds(inputs.size.count + 1, inputs.items.len()) {
            return Some(Err("it fills a call by itself"));
        }
        let bytes = body.len() + headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
        Some(Ok(Part { mould: mould.into(), inputs, bytes, _held: Held::default() }))
    }
}
