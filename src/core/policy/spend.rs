//! Where a policy's spend is kept: in its fleet's etcd, in the state folder of `weirgate serve`, or only in memory.

use super::choices::Power;
use super::compiled::{Fleet, Policy};
use super::error::PolicyError;
use super::secret::{Secret, Source};
use super::server::{Certificates, Service};
use super::terms::FleetTerms;
use crate::{Duration, Id};

/// `weirgate serve` puts a token in this variable, by which it and its filter know each other.
pub const SERVE_TOKEN: &str = "WEIRGATE_SERVE_TOKEN";
/// A name for this run of `serve`, and that of the run before it, which is known to be over.
pub const SERVE_RUN: &str = "WEIRGATE_SERVE_RUN";
pub const SERVE_LAST_RUN: &str = "WEIRGATE_SERVE_LAST_RUN";
/// It leads to the state folder, for which `serve` answers as etcd would.
pub const STATE_CLUSTER: &str = "weirgate-state";
pub const BUDGET_FLOAT: f64 = 0.02;

impl Policy {
    /// The path of the first tenant or class that has one.
    pub fn first_budget(&self) -> Option<String> {
        let tenants = self.tenants.iter().map(|(name, tenant)| (name.as_str(), tenant));
        let by_tenant = tenants.chain([("*", &self.unlisted_tenant)]).filter(|(_, tenant)| tenant.budget().is_some());
        let by_class = self.classes.iter().filter(|class| class.terms.budget.is_some());
        by_tenant
            .map(|(name, _)| format!("tenants.{name}"))
            .chain(by_class.map(|class| format!("classes.{}", class.name)))
            .min()
    }

    /// Whether it has something to keep across a restart, and no fleet to keep it.
    pub fn needs_state(&self) -> bool {
        let powers = self.operators.iter().flat_map(|operator| operator.may.iter().copied());
        let mut powers = powers.chain(self.escalations.iter().map(|escalation| escalation.order.power));
        self.fleet.is_none()
            && !self.forgets_spend
            && (self.first_budget().is_some() || powers.any(|power| matches!(power, Power::Budget | Power::Revoke)))
    }

    /// For an Envoy that `serve` does not run.
    pub fn check_spend_is_kept(&self) -> Result<(), PolicyError> {
        let Some(owner) = self.first_budget().filter(|_| self.needs_state()) else { return Ok(()) };
        Err(PolicyError::new(
            format!("{owner}.budget"),
            "Envoy would forget its spend at each restart; add a `fleet`, run the policy with `weirgate serve`, \
             or write `spend: memory` at the top to accept that",
        ))
    }

    /// The policy as a filter runs it. Under `serve` it becomes a fleet of one, which shares only its budgets.
    pub fn with_spend_kept(self, is_served: bool) -> Result<Policy, PolicyError> {
        if !is_served || !self.needs_state() {
            return self.check_spend_is_kept().map(|()| self);
        }
        let state = Service {
            key: "spend",
            cluster: STATE_CLUSTER.into(),
            url: None,
            secrets: vec![Secret { key: "spend".into(), source: Source::Variable(SERVE_TOKEN.into()) }],
            certificates: Certificates::default(),
        };
        let fleet = Fleet {
            name: "serve".into(),
            endpoints: vec![state],
            user: Some("serve".into()),
            budget_float: BUDGET_FLOAT,
            terms: FleetTerms { id: Id::NONE, lease: Duration::from_secs(5), floor: 0.0, is_alone: true },
        };
        Ok(Policy { fleet: Some(fleet), ..self })
    }

    /// The fleet, if it is one that other Envoys can join.
    pub fn shared_fleet(&self) -> Option<&Fleet> {
        self.fleet.as_ref().filter(|fleet| !fleet.terms.is_alone)
    }
}
