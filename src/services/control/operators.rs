//! The operators' routes: who may use them, and the overrides that they ask for.

use serde_json::{Value, json};
use weirgate_core::admission::Term;
use weirgate_core::policy::{Operator, Order, Policy, PolicyError, Power};
use weirgate_core::protocol::keys;
use weirgate_core::request::{Head, Reply};
use weirgate_core::service::Context;
use weirgate_core::telemetry::Event;
use weirgate_core::{Duration, Instant, Refusal};

use crate::overrides::{Overrides, describe};

const MAX_OVERRIDES: usize = 64;
pub const MAX_BODY_BYTES: u64 = 16 * 1024;
/// Anyone can send a wrong token, and must not be able to flood the log with it.
const UNAUTHENTICATED_PER_SECOND: u32 = 20;

/// It counts the overrides that this worker has refused to callers with no valid token.
#[derive(Default)]
pub struct OperatorApi {
    second: u64,
    audited: u32,
    omitted: u64,
}

fn invalid(error: PolicyError) -> Refusal {
    Refusal::invalid(format!("The override is not valid: {error}."))
}

fn check_power(operator: &Operator, order: &Order) -> Result<(), Refusal> {
    let denied = || Refusal::denied(format!("`{}` is not among what `{}` may do.", order.power.name(), operator.name));
    operator.may.contains(&order.power).then_some(()).ok_or_else(denied)
}

fn audited(cx: &Context, who: Option<&str>, what: Value, refusal: Refusal) -> Refusal {
    cx.audit.write(Event { event: "override_refused", who, what, why: Some(&refusal.message), until: None });
    refusal
}

pub fn authenticate<'a>(policy: &'a Policy, head: &Head) -> Result<&'a Operator, Refusal> {
    let operator = keys::bearer(&head.headers).and_then(|token| policy.operator(token));
    operator.ok_or(Refusal::denied("The token is missing or unknown; send an operator's as `Authorization: Bearer`."))
}

fn impose(
    cx: &mut Context,
    overrides: &mut Overrides,
    operator: &Operator,
    order: &Order,
    lasts: Duration,
) -> Result<Reply, Refusal> {
    check_power(operator, order)?;
    weirgate_config::apply_order(&mut Policy::clone(cx.policy), order, Instant::ZERO).map_err(invalid)?;
    let term = Term::Until { at: cx.now() + lasts, unix_ms: cx.clock.unix_ms() + lasts.as_millis() };
    let imposed = overrides.impose(cx, &operator.name, order, term, |ledger| {
        ledger.overrides().active.iter().filter(|active| active.until_unix_ms().is_some()).count() < MAX_OVERRIDES
    })?;
    let too_many = || Refusal::invalid(format!("{MAX_OVERRIDES} overrides are in force already; lift one first."));
    Ok(Reply::json(201, &describe(&imposed.ok_or_else(too_many)?)))
}

impl OperatorApi {
    /// Like `authenticate`, for a request that would change something.
    pub fn authenticate_change<'a>(&mut self, cx: &Context<'a>, head: &Head) -> Result<&'a Operator, Refusal> {
        authenticate(cx.policy, head).map_err(|refusal| {
            let second = (cx.now() - Instant::ZERO).as_secs();
            if std::mem::replace(&mut self.second, second) != second {
                self.audited = 0;
            }
            if self.audited >= UNAUTHENTICATED_PER_SECOND {
                self.omitted += 1;
                return refusal;
            }
            self.audited += 1;
            let what = json!({"method": head.method(), "omitted_before": std::mem::take(&mut self.omitted)});
            audited(cx, None, what, refusal)
        })
    }

    /// For an override whose body was refused unread.
    pub fn note_refusal(&self, cx: &Context, head: &Head, refusal: &Refusal) {
        if let Ok(operator) = authenticate(cx.policy, head) {
            audited(cx, Some(&operator.name), Value::Null, refusal.clone());
        }
    }

    pub fn post(
        &mut self,
        cx: &mut Context,
        overrides: &mut Overrides,
        head: &Head,
        body: &[u8],
    ) -> Result<Reply, Refusal> {
        let operator = self.authenticate_change(cx, head)?;
        let (order, lasts) = weirgate_config::read_order(body)
            .map_err(|error| audited(cx, Some(&operator.name), Value::Null, invalid(error)))?;
        impose(cx, overrides, operator, &order, lasts).map_err(|refusal| {
            let mut what = order.action();
            // What names no key may be the key itself.
            what.entry(Power::Revoke.name()).and_modify(|key| *key = "(hidden)".into());
            what.insert("reason".into(), order.reason.clone().into());
            audited(cx, Some(&operator.name), what.into(), refusal)
        })
    }

    /// `None` if there is no such override.
    pub fn delete(
        &mut self,
        cx: &mut Context,
        overrides: &mut Overrides,
        head: &Head,
        id: &str,
    ) -> Result<Option<Reply>, Refusal> {
        let operator = self.authenticate_change(cx, head)?;
        let Some(active) = cx.ledger().overrides().find(|active| active.id.to_string() == id) else { return Ok(None) };
        let objection = match active.term {
            Term::Escalation(_) => {
                Err(Refusal::denied("An escalation ends with its condition; to end it sooner, change the policy."))
            }
            Term::Until { .. } => check_power(operator, &active.order),
        };
        objection.map_err(|refusal| audited(cx, Some(&operator.name), json!({"lift": id}), refusal))?;
        let id = active.id;
        let lifted = overrides.lift(cx, Some(&operator.name), "lifted", |active| active.id == id)?;
        Ok(lifted.map(|lifted| Reply::json(200, &describe(&lifted))))
    }
}
