//! What a service may touch, and what it may say of a request.

use super::effects::Effects;
use crate::admission::{Claim, Label, Ledger};
use crate::host::{Clock, HttpClient, SharedData};
use crate::policy::Policy;
use crate::replica::Replica;
use crate::request::{Attempt, Call, Head, Reply, Summary};
use crate::routing::{Caller, Route};
use crate::secrets::Secrets;
use crate::telemetry::{AuditLog, Metrics, NONE, Name, OTHER, Subject, Timing};
use crate::{Duration, Id, Instant, Memory, Refusal};

/// What a service is made from.
pub struct Environment<'a> {
    pub policy: &'a Policy,
    /// Under which the policy's state is kept.
    pub name: &'a str,
    pub clock: &'a Clock,
    pub shared: &'a SharedData,
    pub http: &'a HttpClient,
    /// Comes before the name of each cluster that was made from a `url`.
    pub cluster_prefix: &'a str,
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    pub secrets: &'a Secrets,
    /// It differs from worker to worker.
    pub seed: u64,
}

/// All that a service may touch beside itself.
pub struct Context<'a> {
    /// With the overrides in force.
    pub policy: &'a Policy,
    pub clock: &'a Clock,
    pub shared: &'a SharedData,
    pub replica: &'a mut Replica,
    pub metrics: &'a mut Metrics,
    pub audit: &'a AuditLog,
    pub memory: &'a Memory,
    pub random: &'a mut fastrand::Rng,
    pub effects: &'a mut Effects,
}

/// What a service makes of a call.
pub enum Next {
    /// It goes on its usual way.
    Continue,
    /// The gate keeps it, and asks the service again at this time or after `Effect::Wake`.
    Park {
        until: Instant,
    },
    Answer(Box<Answer>),
    Refuse(Refusal),
}

/// The gate adds its own headers to the reply, from the summary.
pub struct Answer {
    pub reply: Reply,
    pub summary: Summary,
}

impl<'a> Context<'a> {
    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    pub fn ledger(&self) -> &Ledger {
        self.replica.ledger()
    }

    /// The attempt that a call would make now.
    pub fn draft(&self, call: &Call) -> Result<(Claim, Attempt), Refusal> {
        call.draft(&call.choice(self.policy, self.ledger(), self.replica.moment()))
    }

    /// For a name that callers choose. Only the first few get a label of their own.
    fn label<'n>(&mut self, label: Label, name: Name<'n>) -> Name<'n> {
        if self.replica.reserve_label(label, name.0) { name } else { OTHER }
    }

    fn tenant_label<'n>(&mut self, caller: &'n Caller) -> Name<'n> {
        let name = Name(caller.id, &caller.tenant);
        if caller.is_known { name } else { self.label(Label::Tenant, name) }
    }

    pub fn time(&mut self, call: &Call, route: &Route, timing: Timing, took: Duration) {
        let subject = self.subject(call, route);
        self.metrics.time(subject, timing, took);
    }

    pub fn subject_of_head<'n>(&mut self, head: &'n Head) -> Subject<'n>
    where
        'a: 'n,
    {
        let class = head.profile.as_ref().map(|profile| &self.policy.classes[profile.class]);
        Subject {
            class: class.map_or(NONE, |it| Name(it.id, &it.name)),
            tenant: self.tenant_label(&head.caller),
            model: NONE,
        }
    }

    /// The labels under which a call on this route is counted.
    pub fn subject<'n>(&mut self, call: &'n Call, route: &'n Route) -> Subject<'n>
    where
        'a: 'n,
    {
        let (class, model) = (call.class(self.policy), route.model(self.policy));
        let model = match &*route.name {
            "" => NONE,
            name if model.name.is_exact() => Name(model.id, name),
            name => self.label(Label::Model, Name(Id::of(name), name)),
        };
        Subject { class: Name(class.id, &class.name), tenant: self.tenant_label(&call.caller), model }
    }
}
