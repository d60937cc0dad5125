//! Traffic that does not come from the plan's own scenario: traces, and the calls of another plan.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use weirgate_core::policy::{ClassIndex, Policy};

use super::Plan;
use super::callers;
use super::entitlement::{Entitlement, unknown, unnamed_class};
use super::flows::Traffic;
use super::scale::{Scale, Staging};
use crate::trace::{Row, Sender, Trace};
use crate::traffic::{Call, Caller, Pace, Server, in_order};

const MAX_CALLERS: usize = 20_000;
/// The SDKs' own default. A plain reply is silent until it is whole.
const PLAIN_PATIENCE: Duration = Duration::from_secs(600);

/// The part of a trace that is played.
pub struct Replay<'a> {
    pub trace: &'a Trace,
    pub rows: &'a [Row],
    /// When the first of them arrives.
    pub from: Duration,
}

impl Plan {
    /// Adds the traces' requests to its calls. Those that name no model ask for `model`, or the policy's main one.
    pub fn add_traces(&mut self, replays: &[Replay], model: Option<&str>) -> Result<()> {
        let (model, pace) = (callers::main_model(self.policy(), model)?, self.providers[0].pace);
        let scale = Scale::new(&Staging::default(), self.policy(), [].into_iter(), self.length);
        let traffic = Traffic::new(self.policy(), &scale, pace, &model);

        let (mut callers, mut played, mut left_out) = (Vec::new(), Vec::new(), 0);
        for Replay { trace, rows, from } in replays {
            let own_tenant = trace.path.file_stem().unwrap_or_default().to_string_lossy();
            let mut places = HashMap::<&Sender, usize>::new();
            for row in *rows {
                if !places.contains_key(&*row.sender) {
                    let place = || format!("{}: line {}", trace.path.display(), row.line);
                    match self.caller_for(&traffic, &row.sender, &own_tenant) {
                        Ok(caller) => callers.push(caller),
                        // A log also holds the calls that were refused for their class or model.
                        Err(_) if row.was_unanswered => {
                            left_out += 1;
                            continue;
                        }
                        Err(error) => return Err(error.context(place())),
                    }
                    ensure!(
                        callers.len() <= MAX_CALLERS,
                        "{}: there are over {MAX_CALLERS} callers; write `,tenant=NAME` after the file's name",
                        place()
                    );
                    places.insert(&row.sender, callers.len() - 1);
                }
                played.push((places[&*row.sender], *from + (row.at - rows[0].at), row));
            }
        }
        if left_out > 0 {
            self.notes.push(format!("Refused calls for an unknown class or model are left out: {left_out}."));
        }
        self.note_denials(&callers)?;

        let callers = self.named(callers);
        let calls = played.into_iter().map(|(caller, at, row)| Call {
            at,
            input_tokens: row.input_tokens,
            question: row.question,
            turn: row.turn.clone().filter(|_| !callers[caller].embeds),
            pace: recorded_pace(row, pace),
            ..Call::new(callers[caller].clone(), if callers[caller].embeds { 0 } else { row.output_tokens.max(1) })
        });
        self.calls = in_order(self.calls.drain(..).chain(calls).collect());
        if self.calls.iter().any(|call| call.turn.is_some()) {
            self.providers.iter_mut().for_each(|provider| _ = provider.server.get_or_insert(Server::AMPLE));
        }
        Ok(())
    }

    fn caller_for(&self, traffic: &Traffic, sender: &Sender, own_tenant: &str) -> Result<Caller> {
        let (policy, tenant) = (self.policy(), sender.tenant.as_deref().unwrap_or(own_tenant));
        let in_class = |class: ClassIndex| {
            let mut caller = traffic.caller(&policy.classes[class], tenant);
            caller.model = sender.model.clone().unwrap_or(caller.model);
            caller.headers.extend(sender.workload.clone().map(|name| ("x-weirgate-workload".into(), name)));
            if sender.respond_async == Some(true) {
                caller.accept_jobs();
            }
            caller.embeds = sender.embeds == Some(true);
            if caller.embeds || sender.streams == Some(false) {
                (caller.streams, caller.on_time, caller.patience) = (false, None, Some(PLAIN_PATIENCE));
            }
            caller
        };
        let fix = |kind: &str, error| anyhow!("{error}, perhaps with `,{kind}=NAME` after the file's name");
        let names = || policy.classes.iter().map(|class| class.name.as_str());
        let class = match &sender.class {
            Some(name) => {
                (policy.class(name).or_else(|| policy.classes.position(|own| own.name.eq_ignore_ascii_case(name))))
                    .ok_or_else(|| fix("class", unknown("class", name, names())))?
            }
            None => unnamed_class(policy, &callers::addressed(policy, in_class(policy.default_class))),
        };
        let caller = in_class(class);
        Entitlement::of(policy, &caller).map_err(|error| fix("model", error.to_string()))?;
        let admitted = sender.tenant.is_none().then(|| callers::admitted(policy, &caller)).flatten();
        Ok(admitted.unwrap_or_else(|| callers::addressed(policy, caller)))
    }

    fn note_denials(&mut self, callers: &[Caller]) -> Result<()> {
        for caller in callers {
            if !Entitlement::of(self.policy(), caller).context("a trace's caller")?.may_use_class {
                let (tenant, class) = (&caller.tenant, &caller.class);
                self.notes.push(format!("The tenant `{tenant}` may not use the class `{class}`, so it is refused."));
                break;
            }
        }
        Ok(())
    }

    /// Calls each by its class, and by whatever tells it from others of that class. Equal callers become one.
    fn named(&self, callers: Vec<Caller>) -> Vec<Arc<Caller>> {
        let traits = |caller: &Caller| {
            let workload = caller.headers.iter().find(|(name, _)| name == "x-weirgate-workload");
            let workload = workload.map(|(_, value)| value.clone()).unwrap_or_default();
            let reply = match (caller.embeds, caller.streams) {
                (true, _) => "embeddings",
                (false, true) => "",
                (false, false) => "plain",
            };
            [
                caller.tenant.clone(),
                workload,
                caller.model.clone(),
                reply.into(),
                (if caller.accepts_jobs() { "async" } else { "" }).into(),
            ]
        };
        let mut variety = HashMap::<(String, usize), BTreeSet<String>>::new();
        for caller in &callers {
            for (kind, value) in traits(caller).into_iter().enumerate() {
                variety.entry((caller.class.clone(), kind)).or_default().insert(value);
            }
        }
        let mut taken: HashSet<_> = self.calls.iter().map(|call| call.caller.name.clone()).collect();
        let mut made = HashMap::new();
        let name = |mut caller: Caller| {
            let own = traits(&caller);
            let shared = made.entry((caller.class.clone(), own.clone())).or_insert_with(|| {
                for (kind, value) in own.iter().enumerate().filter(|(_, value)| !value.is_empty()) {
                    if variety[&(caller.class.clone(), kind)].len() > 1 {
                        caller.name += &format!("/{value}");
                    }
                }
                while !taken.insert(caller.name.clone()) {
                    caller.name += "/trace";
                }
                Arc::new(caller)
            });
            Arc::clone(shared)
        };
        callers.into_iter().map(name).collect()
    }
}

/// The pace at which the provider takes the times that the row recorded.
fn recorded_pace(row: &Row, usual: Pace) -> Option<Pace> {
    // A plain reply's first output is its end.
    let first_output = row.first_output.filter(|_| row.sender.streams != Some(false));
    let Some(duration) = row.duration else {
        return first_output.map(|first_output| Pace { first_output, ..usual });
    };
    let tokens = row.output_tokens;
    if tokens < 2 {
        return Some(Pace { first_output: duration, ..usual });
    }
    let first_output = first_output.unwrap_or(usual.first_output).min(duration);
    let rest = duration - first_output;
    let chunks = (rest.div_duration_f64(usual.chunk_interval) as u32).clamp(2, tokens);
    let pace = Pace { first_output, tokens_per_chunk: tokens.div_ceil(chunks), ..usual };
    Some(Pace { chunk_interval: rest / (pace.chunks(tokens) - 1), ..pace })
}

/// Calls that were planned for another policy, with this one's pools.
pub(super) fn readdressed(calls: &[Call], policy: &Policy) -> Result<Vec<Call>> {
    let (mut calls, mut callers) = (calls.to_vec(), HashMap::new());
    for call in &mut calls {
        if !callers.contains_key(&call.caller.name) {
            let caller = Caller::clone(&call.caller);
            Entitlement::of(policy, &caller)?;
            callers.insert(caller.name.clone(), Arc::new(callers::addressed(policy, caller)));
        }
        call.caller = callers[&call.caller.name].clone();
    }
    Ok(calls)
}
