//! Each pool's provider, and the faults that a scenario gives it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::StatusCode;
use weirgate_config::values::Span;
use weirgate_core::policy::Policy;

use super::entitlement::unknown;
use super::flows::Event;
use super::scale::Scale;
use crate::scenario::{self, FaultKind};
use crate::traffic::{Behaviour, Effect, Fault, Pace};

pub fn healthy(policy: &Policy, pace: Pace, seed: u64) -> Vec<Behaviour> {
    let slots = policy.pools.iter().map(|pool| pool.terms.max_active as usize);
    slots.zip(0..).map(|(slots, at)| Behaviour { seed: seed ^ (at << 32), ..Behaviour::healthy(slots, pace) }).collect()
}

pub fn add(
    written: &scenario::Fault,
    policy: &Policy,
    main_pool: usize,
    scale: &Scale,
    providers: &mut [Behaviour],
) -> Result<Event> {
    let names = || policy.pools.iter().map(|pool| pool.name.as_str());
    let pool = match &written.pool {
        Some(name) => names().position(|own| own == name.0).with_context(|| unknown("pool", &name.0, names()))?,
        None => main_pool,
    };
    let fault = Fault {
        during: scale.during(written.from.as_ref(), written.until.as_ref())?,
        share: written.share.as_ref().map_or(1.0, |share| share.0),
        effect: effect(written, scale)?,
    };
    let label = format!("`{}` {}", policy.pools.raw[pool].name, describe(&fault));
    let event = Event { label, during: fault.during.clone() };
    providers[pool].faults.push(fault);
    Ok(event)
}

fn effect(written: &scenario::Fault, scale: &Scale) -> Result<Effect> {
    use FaultKind::*;
    for (key, is_given, kinds, names) in [
        ("capacity", written.capacity.is_some(), &[Throttle][..], "throttle"),
        ("first_output", written.first_output.is_some(), &[Slow], "slow"),
        ("status", written.status.is_some(), &[Error], "error"),
        ("retry_after", written.retry_after.is_some(), &[Throttle, Error], "throttle` or `error"),
    ] {
        ensure!(!is_given || kinds.contains(&written.kind), "`{key}` is only for the kind `{names}`; remove it");
    }
    let span = |span: &Option<Span>| span.as_ref().map(|span| scale.span(Duration::from(span.0)));
    let retry_after = span(&written.retry_after);
    Ok(match written.kind {
        Throttle => {
            let capacity = written.capacity.as_ref().context("`capacity` is missing; say what is left, such as 50%")?;
            Effect::Throttle { capacity: capacity.0, retry_after }
        }
        Slow => {
            Effect::Slow { first_output: span(&written.first_output).context("`first_output` is missing; add it")? }
        }
        Error => {
            let status = written.status.as_ref().map_or(503, |status| status.0);
            ensure!((400..600).contains(&status), "`status` must be from 400 to 599");
            Effect::Error { status: StatusCode::from_u16(status as u16)?, retry_after }
        }
        ErrorEvent => Effect::ErrorEvent,
        Reset => Effect::Reset,
        Silence => Effect::Silence,
        Stall => Effect::Stall,
        Cut => Effect::Cut,
        Underreport => Effect::Underreport,
    })
}

fn describe(fault: &Fault) -> String {
    let what = match fault.effect {
        Effect::Throttle { capacity, .. } => format!("answers 429 beyond {:.0}% of its slots", capacity * 100.0),
        Effect::Slow { first_output } => format!("takes {first_output:.2?} to its first output"),
        Effect::Error { status, .. } => format!("answers {}", status.as_u16()),
        Effect::ErrorEvent => "sends an error event inside a 200".into(),
        Effect::Reset => "resets before any output".into(),
        Effect::Silence => "stays silent".into(),
        Effect::Stall => "stalls halfway".into(),
        Effect::Cut => "resets halfway".into(),
        Effect::Underreport => "reports a tenth of what it bills".into(),
    };
    if fault.share < 1.0 { format!("{what}, for {:.0}% of calls", fault.share * 100.0) } else { what }
}
