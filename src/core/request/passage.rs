//! How a call is rewritten for a pool of another host or another protocol.

use std::borrow::Cow;

use weirgate_translate::{Dropped, Envelope, Family, Target, remove_seals, translate};

use super::call::{Attempt, Call};
use super::portable::Portable;
use super::reply::HeaderEdit;
use crate::policy::Policy;
use crate::protocol::anthropic::{self, Dialect};
use crate::protocol::reply::{RelayTerms, Sink};
use crate::protocol::request::{BodyEdit, Changes};
use crate::protocol::{Cloud, Endpoint, Protocol, Provider, Purpose, Rules, Way, gemini, keys, scheduling};
use crate::routing::{Carrier, Route};
use crate::{Id, Reason, Refusal};

const MAX_BEDROCK_BYTES: usize = 25_000_000;

/// A call as its pool is to get it.
pub struct Passage {
    /// `None` if it keeps the caller's.
    pub endpoint: Option<Endpoint>,
    pub relay: Option<RelayTerms>,
    headers: HeaderEdit,
    body: String,
    sent_length: usize,
}

impl Passage {
    /// `headers` have been rewritten for the pool. Returns the edit of the body that Envoy holds.
    pub fn apply(self, headers: &mut HeaderEdit) -> BodyEdit {
        headers.remove.extend(self.headers.remove);
        headers.set.retain(|(name, _)| self.headers.set.iter().all(|(own, _)| own != name));
        headers.set.extend(self.headers.set);
        headers.replace_body(self.sent_length, self.body.into_bytes())
    }
}

pub fn unsupported(policy: &Policy, route: &Route, cause: &str) -> Refusal {
    let (model, pool) = (&route.name, &route.pool(policy).name);
    Refusal::new(
        Reason::TranslationUnsupported,
        format!("It cannot be sent to `{model}` in the pool `{pool}`, because {cause}."),
    )
}

impl Carrier for Call {
    fn is_translated(&self, policy: &Policy, route: &Route) -> bool {
        matches!(self.way(policy, route), Way::Translated(_))
    }

    fn can_reach(&self, policy: &Policy, route: &Route) -> bool {
        // Pools that are all alike stand or fall together, which the claim will show.
        !self.portable.as_ref().is_some_and(|it| it.has_mixed_pools)
            || self.plan(policy, route, &mut |route| Ok(Attempt::plain(route.clone()))).is_ok()
    }
}

impl Call {
    pub fn way<'a>(&self, policy: &'a Policy, route: &Route) -> Way<'a> {
        self.portable.as_ref().map_or(Way::AsSent, |_| route.way(policy, &self.endpoint))
    }

    /// The attempt that `make` gives, in the first protocol of the pool that can carry the call.
    pub fn plan(
        &self,
        policy: &Policy,
        route: &Route,
        make: &mut dyn FnMut(&Route) -> Result<Attempt, Refusal>,
    ) -> Result<Attempt, Refusal> {
        let Some(portable) = &self.portable else { return make(route) };
        let (way, pool) = (self.way(policy, route), route.pool(policy));
        let fits =
            |protocol| pool.surface.cloud(protocol) != Some(Cloud::Bedrock) || self.body.length <= MAX_BEDROCK_BYTES;
        let too_large = "Bedrock takes no body of over 25,000,000 bytes";
        let (protocols, caller) = match (way, self.endpoint.api().translatable()) {
            _ if self.history.rejecters.contains(&pool.id) => {
                return Err(unsupported(policy, route, "that pool has rejected its translation"));
            }
            (Way::Translated(protocols), Some(caller)) => (protocols, caller),
            (Way::AsSent, _) if !self.body.has_seals => return make(route),
            (Way::AsSent, _) => return portable.body().and_then(|_| make(route)),
            (Way::Rehosted, _) if self.endpoint.api().protocol.is_none_or(fits) => {
                return portable.body().and_then(|_| make(route));
            }
            (Way::Rehosted, _) => return Err(unsupported(policy, route, too_large)),
            _ => {
                return Err(unsupported(
                    policy,
                    route,
                    "that pool's `protocols` lack this one, which has no translation",
                ));
            }
        };
        let mut first_cause = None;
        for (protocol, api) in protocols.iter().filter_map(|protocol| Some((*protocol, protocol.api()?))) {
            let attempt = make(&route.speaking(api))?;
            let target = self.target(policy, &attempt).filter(|_| fits(protocol));
            match target.map_or(Ok(Err(too_large.into())), |target| portable.check(caller, target))? {
                Ok(mut dropped) => {
                    portable.note_betas(&mut dropped);
                    return Ok(Attempt { is_translated: true, dropped, ..attempt });
                }
                Err(cause) => {
                    _ = first_cause.get_or_insert(format!("it would be translated to {}, and {cause}", api.name))
                }
            }
        }
        Err(unsupported(policy, route, &first_cause.unwrap_or_default()))
    }

    /// A job's reply is read whole, but in the form that its caller asked for.
    fn asks_for_stream(&self) -> bool {
        self.body.streams || self.endpoint.purpose == Purpose::Stream
    }

    fn target(&self, policy: &Policy, Attempt { route, cap, cap_place, .. }: &Attempt) -> Option<Target> {
        let (pool, model, name) = (route.pool(policy), route.traits(policy), route.name_there(policy));
        let is_openai =
            matches!(pool.provider, Some(Provider::OpenAi | Provider::Azure)) || model.family == Family::Gpt;
        let tier = route.deployment(policy).service_tier.clone();
        let protocol = route.api.translatable()?;
        Some(Target {
            protocol,
            name: name.into(),
            model,
            // OpenAI's reasoning can be read only by the account that made it, and the others' by the same model.
            audience: match route.api.protocol? {
                Protocol::Responses => pool.id.with(&route.name),
                _ => Id::of(route.api.name).with(&route.name),
            }
            .to_string(),
            streams: self.asks_for_stream(),
            cap: *cap,
            cap_field: if is_openai { "max_completion_tokens" } else { cap_place.field.name() },
            takes_stream_options: pool.stream_usage,
            is_openai,
            is_picky: matches!(pool.provider, Some(Provider::Compatible | Provider::Bedrock)),
            is_cloud: pool.surface.cloud(route.api.protocol?).is_some(),
            service_tier: tier.filter(|tier| scheduling::tier_header(pool.provider, tier).is_none()),
            priority: (pool.provider == Some(Provider::Sglang))
                .then(|| scheduling::body_priority(pool.provider, self.class(policy).terms.priority)),
        })
    }

    /// `None` if the call goes with only its `edit`. Notes in `attempt` what is dropped.
    pub fn passage(&self, policy: &Policy, attempt: &mut Attempt, edit: &BodyEdit) -> Result<Option<Passage>, Refusal> {
        let way = self.way(policy, &attempt.route);
        let Some(portable) = self.portable.as_deref().filter(|_| way != Way::AsSent || self.body.has_seals) else {
            return Ok(None);
        };
        let refuse = |cause: String| unsupported(policy, &attempt.route, &cause);
        let (caller, mut dropped, mut translation) = (self.endpoint.api().translatable(), Dropped::default(), None);
        let body = match caller.zip(self.target(policy, attempt)) {
            Some((caller, target)) if attempt.is_translated => {
                let trim = self.body.edit(&Changes { savings: self.savings(attempt), ..Changes::default() });
                let bytes = portable.body()?;
                let made = portable.take_translation(&target).filter(|_| trim.is_empty());
                let made = made
                    .map_or_else(|| translate(caller, &trim.apply(bytes), &target), Ok)
                    .map_err(|it| refuse(it.0))?;
                (dropped, translation) = (made.dropped, Some((made.reply, attempt.route.api.name)));
                portable.note_betas(&mut dropped);
                made.body
            }
            Some((caller, _)) if self.body.has_seals => {
                remove_seals(caller, &edit.apply(portable.body()?), &mut dropped).map_err(|it| refuse(it.0))?
            }
            _ => String::from_utf8(edit.apply(portable.body()?)).unwrap_or_default(),
        };
        let (headers, sent_length) = (HeaderEdit::default(), portable.sent_length);
        let mut passage = Passage { endpoint: None, relay: None, headers, body, sent_length };
        if way != Way::AsSent {
            let is_relayed = translation.is_some() || attempt.route.api == &anthropic::MESSAGES;
            passage.relay =
                is_relayed.then(|| RelayTerms { vendor: self.endpoint.vendor, sink: self.sink(), translation });
            self.rehost(policy, attempt, portable, &mut passage, &mut dropped)?;
        }
        attempt.dropped = dropped;
        Ok(Some(passage))
    }

    fn sink(&self) -> Sink {
        match &self.endpoint {
            _ if !self.asks_for_stream() => Sink::Whole,
            endpoint if endpoint.cloud == Some(Cloud::Bedrock) => Sink::Frames,
            endpoint if endpoint.streams_as_list() => Sink::List,
            endpoint if endpoint.vendor == &gemini::VENDOR => Sink::BareEvents,
            _ => Sink::Events,
        }
    }

    /// Gives it the host's path, envelope and place for a key.
    fn rehost(
        &self,
        policy: &Policy,
        attempt: &Attempt,
        portable: &Portable,
        passage: &mut Passage,
        dropped: &mut Dropped,
    ) -> Result<(), Refusal> {
        let Attempt { route, is_translated, .. } = attempt;
        let Some(protocol) = route.api.protocol else { return Ok(()) };
        let (pool, name, streams) = (route.pool(policy), route.name_there(policy), self.asks_for_stream());
        let (cloud, headers) = (pool.surface.cloud(protocol), &mut passage.headers);
        let mut key_header =
            if protocol == Protocol::Gemini && cloud.is_none() { "x-goog-api-key" } else { "authorization" };
        headers.remove.extend(portable.vendor_headers.iter().cloned().map(Cow::Owned));
        headers.set("content-type", "application/json");
        headers.set("accept", "*/*");

        let names_model_in_path = !is_translated && protocol != Protocol::Gemini && self.endpoint.model().is_some();
        let needs_envelope = protocol == Protocol::Messages || names_model_in_path;
        if needs_envelope {
            let mut envelope =
                Envelope::open(passage.body.as_bytes()).map_err(|it| unsupported(policy, route, &it.0))?;
            let dialect = match is_translated {
                true => Dialect { version: Some(anthropic::VERSION.into()), betas: Vec::new() },
                false => portable.dialect.clone().take_from(&mut envelope),
            };
            if protocol == Protocol::Messages {
                let own = dialect.wrap(&mut envelope, cloud, (name, streams), dropped);
                own.into_iter().for_each(|(name, value)| headers.set(name, value));
                key_header = match (cloud, pool.provider) {
                    // Azure takes a bearer's token only from Entra.
                    (_, Some(Provider::Azure)) => "x-api-key",
                    (None, _) => dialect.key_header(),
                    (Some(_), _) => key_header,
                };
            } else {
                envelope.set("model", name);
            }
            passage.body = envelope.close();
        }

        let target = pool.surface.target(protocol, name, streams, &self.endpoint);
        headers.set(":path", &target);
        let endpoint = Endpoint::at_pool(route.api, cloud, target, key_header);
        if route.has_callers_key(policy, &self.caller)
            && let Some(key) = portable.keys.iter().find(|key| pool.passes_gate_keys || !policy.is_gate_key(key))
            && !key.contains(char::is_control)
        {
            let name = keys::header_for(Rules::of(pool.provider, &endpoint).key_header, &endpoint, &[]);
            headers.set(name, keys::header_value(name, key));
        }
        passage.endpoint = Some(endpoint);
        Ok(())
    }
}
