//! How a request is made cheaper while its pool is slow.

use super::classify::{Caller, Profile};
use crate::policy::{Class, Policy, Reduce};
use crate::protocol::Api;
use crate::protocol::request::{Body, Savings};

/// What was taken from one attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reduction {
    pub drops_duplicates: bool,
    pub lowers_effort: bool,
    pub cap: Option<u64>,
}

fn terms<'a>(class: &'a Class, profile: &Profile) -> Option<&'a Reduce> {
    class.reduce.as_ref().filter(|reduce| reduce.workloads.include(profile.workload.as_deref()))
}

/// What could be saved in a body. It is found on arrival, since a waiter's body stays with Envoy.
pub fn savings(policy: &Policy, profile: &Profile, api: &Api, body: &Body, bytes: &[u8]) -> Option<Box<Savings>> {
    let terms = terms(&policy.classes[profile.class], profile)?;
    Some(Box::new(body.find_savings(
        api.request.conversation.as_ref()?,
        bytes,
        terms.duplicates,
        terms.reasoning_effort,
    )))
}

/// The next class below the request's own that its tenant may use, and that would serve it in full.
pub fn full_class<'a>(policy: &'a Policy, caller: &Caller, profile: &Profile) -> Option<&'a Class> {
    let allowed = policy.tenant(&caller.tenant).classes.iter().filter(|class| **class > profile.class);
    allowed
        .filter(|class| terms(&policy.classes[**class], profile).is_none())
        .min()
        .map(|class| &policy.classes[*class])
}

impl Reduction {
    /// All that the policy allows for this request.
    pub fn of(policy: &Policy, profile: &Profile, body: &Body, savings: Option<&Savings>) -> Reduction {
        let class = &policy.classes[profile.class];
        let Some(terms) = terms(class, profile) else { return Reduction::default() };
        let is_lower = |cap: &u64| body.cap().into_iter().chain(class.max_output_tokens).all(|own| *cap < own);
        // Thinking that the provider insists on must leave half of the cap for the answer.
        let leaves_room = |cap: &u64| cap / 2 + 1 >= body.lowest_cap();
        Reduction {
            drops_duplicates: savings.is_some_and(Savings::drops_duplicates),
            lowers_effort: savings.is_some_and(Savings::lowers_effort),
            cap: terms.max_output_tokens.filter(|cap| body.may_be_shortened() && is_lower(cap) && leaves_room(cap)),
        }
    }

    pub fn is_none(&self) -> bool {
        *self == Reduction::default()
    }

    /// As `x-weirgate-reduced` lists them.
    pub fn names(&self) -> String {
        let parts =
            [(self.drops_duplicates, "duplicates"), (self.cap.is_some(), "output"), (self.lowers_effort, "reasoning")];
        parts.into_iter().filter_map(|(is_taken, name)| is_taken.then_some(name)).collect::<Vec<_>>().join(",")
    }
}
