//! What is kept of a request that one of its pools would not take as it was sent. No other request pays for this.

use std::cell::RefCell;

use weirgate_translate::{Dropped, Protocol, Target, Translated, translate};

use super::head::Head;
use crate::policy::Policy;
use crate::protocol::anthropic::Dialect;
use crate::protocol::request::Body;
use crate::protocol::{Way, keys};
use crate::routing::{Profile, Route, route};
use crate::{Held, Memory, Reason, Refusal, SECOND};

/// A header that starts with one of these is meant for the caller's own provider.
const VENDOR_HEADERS: [&str; 6] = ["anthropic-", "openai-", "x-amz-", "x-amzn-bedrock-", "x-goog-", "x-vertex-"];
/// Responses takes no lower cap. Above it, the cap never decides whether a request can be translated.
const ROOMY_CAP: u64 = 16;

type Verdict = Result<Dropped, String>;

pub struct Portable {
    /// Unpacked. `None` if there was no room for it.
    body: Option<(Vec<u8>, Held)>,
    /// Of the body that Envoy holds.
    pub sent_length: usize,
    pub dialect: Dialect,
    pub vendor_headers: Vec<String>,
    /// The keys that the caller sent. A signature is none, since it cannot survive a new path.
    pub keys: Vec<String>,
    /// One of its models has pools that it reaches in different ways.
    pub has_mixed_pools: bool,
    memory: Memory,
    /// One or two for each deployment.
    verdicts: RefCell<Vec<(Target, Verdict)>>,
    /// The translation that is most likely to be sent.
    latest: RefCell<Option<(Target, Translated, Held)>>,
}

impl Portable {
    /// `None` if every pool that it may go to takes it as it is.
    pub fn of(
        policy: &Policy,
        (head, profile, primary): (&Head, &Profile, &Route),
        (body, bytes, sent_length): (&Body, &[u8], usize),
        memory: &Memory,
    ) -> Option<Box<Portable>> {
        let (mut is_changed, mut has_mixed_pools) = (body.has_seals, false);
        let mut look_at = |route: &Route| {
            let mut ways = route.ways(policy, &head.endpoint);
            let first = ways.next();
            has_mixed_pools |= ways.any(|way| Some(way) != first);
            is_changed |= has_mixed_pools || first != Some(Way::AsSent);
        };
        look_at(primary);
        route::fallbacks(policy, profile, primary).for_each(|(_, route)| look_at(&route));
        if !is_changed {
            return None;
        }
        let names = head.headers.iter().filter_map(|(name, _)| str::from_utf8(name).ok());
        let sent_keys = keys::presented(&head.headers, &head.endpoint).filter(|key| !key.starts_with("AWS4-"));
        let is_needed = body.has_seals || !primary.ways(policy, &head.endpoint).any(|way| way == Way::AsSent);
        let held = if is_needed { memory.hold(bytes.len()) } else { memory.hold_spare(bytes.len()) };
        Some(Box::new(Portable {
            body: held.map(|held| (bytes.to_vec(), held)),
            sent_length,
            dialect: Dialect::in_headers(&head.headers),
            vendor_headers: names
                .filter(|it| VENDOR_HEADERS.iter().any(|start| it.starts_with(start)))
                .map(String::from)
                .collect(),
            keys: sent_keys.map(String::from).collect(),
            has_mixed_pools,
            memory: memory.clone(),
            verdicts: RefCell::default(),
            latest: RefCell::default(),
        }))
    }

    pub fn body(&self) -> Result<&[u8], Refusal> {
        let crowded =
            || Refusal::new(Reason::QueueFull, "Too many large bodies are waiting at this gateway.").retry_in(SECOND);
        self.body.as_ref().map(|(bytes, _)| &bytes[..]).ok_or_else(crowded)
    }

    /// What a translation drops, or why there is none. Pools that are alike share one answer.
    pub fn check(&self, caller: Protocol, target: Target) -> Result<Verdict, Refusal> {
        let kind = Target { audience: String::new(), cap: target.cap.filter(|cap| *cap < ROOMY_CAP), ..target.clone() };
        if let Some((_, verdict)) = self.verdicts.borrow().iter().find(|(other, _)| *other == kind) {
            return Ok(verdict.clone());
        }
        let verdict = translate(caller, self.body()?, &target).map_err(|cause| cause.0).map(|translated| {
            let dropped = translated.dropped.clone();
            if self.latest.borrow().is_none() {
                self.latest
                    .replace(self.memory.hold_spare(translated.body.len()).map(|held| (target, translated, held)));
            }
            dropped
        });
        self.verdicts.borrow_mut().push((kind, verdict.clone()));
        Ok(verdict)
    }

    /// A translation loses them, and sees only the body.
    pub fn note_betas(&self, dropped: &mut Dropped) {
        dropped.note_if(!self.dialect.betas.is_empty(), "anthropic-beta");
    }

    /// The one that `check` made, if it was for this very target.
    pub fn take_translation(&self, target: &Target) -> Option<Translated> {
        self.latest.take().filter(|(made_for, ..)| made_for == target).map(|(_, translated, _)| translated)
    }
}
