//! Puts one request to a real gate whose pools are in chosen states, and reports what it decides.

mod state;

use std::rc::Rc;

use weirgate_core::Headers;
use weirgate_core::policy::{Identity, Mode, Policy, Pool, Proof, Secret, Source};
use weirgate_core::protocol::request::{Changes, scan};
use weirgate_core::protocol::{Api, BYTES_PER_TOKEN, Endpoint, Protocol, openai};

pub use self::state::State;
use crate::gate::preview::flags;
pub use crate::gate::preview::{Batching, Candidate, Explanation, Fate, PoolCandidate, Reading, USES};
use crate::gate::{Gate, Settings};
use crate::sim::MemoryHost;

#[derive(Debug, Default)]
pub struct Question {
    pub path: String,
    /// Their names are in lower case.
    pub headers: Vec<(String, String)>,
    /// Taken as proven, whatever the policy's source of identity.
    pub tenant: Option<String>,
    /// Without it, the request is a text of `prompt_tokens`.
    pub body: Option<Vec<u8>>,
    pub prompt_tokens: u64,
    /// These three are added to the body.
    pub model: Option<String>,
    pub cap: Option<u64>,
    pub uses: Vec<String>,
    /// By the pool's name. Any other pool is idle and well.
    pub states: Vec<(String, State)>,
    pub unix_ms: u64,
}

/// Answers as if the policy were enforced. An error says what is wrong with the question.
pub fn explain(policy: &Policy, question: &Question) -> Result<Explanation, String> {
    let mut policy = Policy { mode: Mode::Enforce, ..policy.clone() };
    policy.classes.iter_mut().for_each(|class| class.terms.is_observed = false);
    let mut headers = vec![(":method", "POST"), (":path", &question.path)];
    headers.extend(question.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    let headers: Headers = headers.into_iter().collect();
    let body = question.body_for(&Endpoint::of(&headers))?;
    if let Some(tenant) = &question.tenant {
        take_as_proven(&mut policy.identity, tenant)?;
    }
    // The question is put to one gate that has the whole of each limit.
    policy.fleet = None;
    for credential in policy.pools.iter_mut().filter_map(|pool| pool.credential.as_mut()) {
        credential.proof = Proof::Key(Secret { key: String::new(), source: Source::Variable(String::new()) });
    }
    for secret in policy.store.iter_mut().flat_map(|store| &mut store.service.secrets) {
        secret.source = Source::Variable(String::new());
    }
    state::shorten_the_way(&mut policy);
    let host = Rc::new(MemoryHost::starting_at(question.unix_ms.saturating_sub(state::PRESENT.as_millis())));
    let gate = Gate::new(host.clone(), policy.clone(), Settings::default(), &|_| Some("unused".into()));
    let mut gate = gate.map_err(|error| error.to_string())?;

    let states = question.states.iter().map(|(name, state)| Ok((pool_for(&policy, name, *state)?, *state)));
    let states = states.collect::<Result<Vec<_>, String>>()?;
    state::reach(&policy, &host, gate.replica(), &states).map_err(|_| "the pools' states could not be recorded")?;

    Ok(gate.preview(headers, question.tenant.as_deref(), &body, |needs| {
        for (name, is_used) in USES.into_iter().zip(flags(needs)) {
            *is_used |= question.uses.iter().any(|used| used == name);
        }
        needs.tools |= needs.hosted_tools;
    }))
}

fn take_as_proven(identity: &mut Identity, tenant: &str) -> Result<(), String> {
    match identity {
        Identity::OneTenant if tenant == "default" => return Ok(()),
        Identity::OneTenant => {
            return Err("the policy has no `identity`, so every caller is the tenant `default`".into());
        }
        Identity::ApiKeys(owners) if !owners.values().any(|key| key.tenant == tenant) => {
            return Err(format!("the policy lists no API key for the tenant `{tenant}`"));
        }
        _ => *identity = Identity::Property { path: Vec::new(), source: "a plain text" },
    }
    Ok(())
}

fn pool_for<'a>(policy: &'a Policy, name: &str, state: State) -> Result<&'a Pool, String> {
    let pool = policy.pools.iter().find(|pool| pool.name == name).ok_or_else(|| {
        let names: Vec<_> = policy.pools.iter().map(|pool| pool.name.as_str()).collect();
        format!("there is no pool `{name}`; use one of: {}", names.join(", "))
    })?;
    if state.needs_slowdown() && pool.terms.slowdown.is_none() {
        return Err(format!("the pool `{name}` has no `slowdown`, so it never reaches `{}`", state.name()));
    }
    Ok(pool)
}

/// In the API's own form, since it may have to be translated.
fn sample_body(api: &Api, tokens: u64) -> String {
    // A string's quotes count towards the prompt, and so does a role.
    let text = |counted: u64| "x".repeat((tokens * BYTES_PER_TOKEN).saturating_sub(counted).max(1) as usize);
    match api.protocol {
        Some(Protocol::Chat | Protocol::Messages) => {
            format!(r#"{{"messages":[{{"role":"user","content":"{}"}}]}}"#, text(8))
        }
        Some(Protocol::Gemini) => format!(r#"{{"contents":[{{"parts":[{{"text":"{}"}}]}}]}}"#, text(2)),
        Some(Protocol::Responses) => format!(r#"{{"input":"{}"}}"#, text(2)),
        _ => format!(r#"{{"input":["{}"]}}"#, text(0)),
    }
}

impl Question {
    fn body_for(&self, endpoint: &Endpoint) -> Result<Vec<u8>, String> {
        if let Some((named, _)) = endpoint.model().zip(self.model.as_deref()).filter(|(named, model)| named != model) {
            return Err(format!("the path already names the model `{named}`"));
        }
        let bytes = self.body.clone().unwrap_or_else(|| sample_body(endpoint.api(), self.prompt_tokens).into_bytes());
        // The gate gives the cause if it cannot be read.
        let Ok(mut body) = scan(&endpoint.api.unwrap_or(&openai::CHAT).request, &bytes, 0) else { return Ok(bytes) };
        body.require_model();
        let model = self.model.as_deref().filter(|_| endpoint.model().is_none());
        Ok(body.edit(&Changes { model, cap: self.cap, ..Changes::default() }).apply(&bytes))
    }
}
