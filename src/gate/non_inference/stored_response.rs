//! Finds the pool that has a stored response. If this Envoy did not see it made, the pools are asked.

use weirgate_core::conversation::{ConversationMemory, Entry, Maker};
use weirgate_core::host::Fetched;
use weirgate_core::policy::{Pool, PoolIndex};
use weirgate_core::protocol::marks::{self, Mark};
use weirgate_core::protocol::{Endpoint, Provider};
use weirgate_core::request::{Call, Head, HeaderEdit, HeaderRewrite};
use weirgate_core::routing::state::{self, Binding};
use weirgate_core::routing::{Route, capabilities, route};
use weirgate_core::{Headers, Id, Refusal, RequestId};

use crate::gate::driver::Gate;
use crate::gate::pools::KeyRule;
use crate::gate::table::{Asker, Step};

const MAX_POOLS_ASKED: usize = 64;

/// Turns a request's changes into those of a read of the response `id`.
fn read_of(id: &str, endpoint: &Endpoint, mut edit: HeaderEdit) -> HeaderEdit {
    let target = endpoint.without_secrets();
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    edit.replace(":path", format!("{}/responses/{id}{query}", path.split("/responses").next().unwrap_or_default()));
    edit.replace(":method", "GET");
    edit
}

/// The pool that has it. Failing that, one that could not say, so that a caller hears of its trouble.
fn holder(replies: &[(PoolIndex, Fetched)]) -> Option<(PoolIndex, bool)> {
    let whose =
        |is_it: fn(Option<u16>) -> bool| replies.iter().find(|(_, it)| is_it(it.status())).map(|(pool, _)| *pool);
    let troubled = || whose(|status| status.is_none_or(|status| status == 429 || status >= 500));
    whose(|status| status == Some(200)).map(|pool| (pool, true)).or_else(|| Some((troubled()?, false)))
}

impl Gate {
    fn note_found(&self, id: &str, pool: PoolIndex, had_callers_key: bool) {
        let (none, tenant, pool, at) = (Id::NONE, ConversationMemory::ANYONE, self.policy.pools[pool].id, self.now());
        let entry = Entry {
            key: none,
            tenant,
            turn: none,
            pool,
            model: none,
            tokens: 0,
            is_measured: false,
            had_callers_key,
            at,
        };
        self.conversations.remember_mark(Mark::of(id.as_bytes()), entry);
    }

    fn routes_of(&self, call: &Call) -> Vec<Route> {
        let makers = state::possible_makers(call.on(&self.policy, &call.primary));
        makers.flat_map(|route| route.pools(&self.policy, &call.profile)).take(MAX_POOLS_ASKED).collect()
    }

    /// For a call with a `previous_response_id`.
    pub(in crate::gate) fn look_up_for_call(&mut self, call: Box<Call>, headers: Box<Headers>) -> Step {
        let id = call.body.links.previous_response.as_deref().filter(|id| marks::is_response_id(id));
        let read = |route: Route| {
            let rule = KeyRule { lends_pools: true, drops_callers: route.drops_callers_key(&self.policy) };
            let edit = call.rewrite.to(self.pools.destination(&self.policy, route.pool, rule).ok()?, &call.endpoint);
            Some((route.pool, read_of(id?, &call.endpoint, edit)))
        };
        let reads = self.routes_of(&call).into_iter().filter_map(read).collect();
        self.fan_out(Asker::Call(call, headers), reads)
    }

    pub(super) fn finish_lookup_for_call(
        &mut self,
        id: RequestId,
        mut call: Box<Call>,
        replies: &[(PoolIndex, Fetched)],
    ) -> Step {
        if let Some((pool, is_found)) = holder(replies)
            && let Some(route) = self.routes_of(&call).into_iter().find(|route| route.pool == pool)
        {
            if let Some(response) = call.body.links.previous_response.as_deref().filter(|_| is_found) {
                self.note_found(response, pool, route.has_callers_key(&self.policy, &call.caller));
            }
            call.binding = Some(Binding { route: route.pinned(), is_guess: false });
        }
        call.restart_wait(self.now());
        self.admit(id, call)
    }

    fn takes_key(&self, pool: PoolIndex) -> bool {
        let default = self.policy.default_pool.filter(|default| !default.is_guess).map(|default| default.pool);
        let shares_model = |default| self.policy.models.iter().any(|it| it.at(default).and(it.at(pool)).is_some());
        let pools = &self.policy.pools;
        default.is_some_and(|it| it == pool || shares_model(it) && pools[pool].takes_keys_for(&pools[it]))
    }

    /// Sends on a request that names no model: to the pool of the response that it is about, if it is about one.
    pub(in crate::gate) fn pass_unnamed(&mut self, head: Box<Head>) -> Step {
        let response = marks::response_in_path(&head.endpoint.path).filter(|_| !head.always_passes(&self.policy));
        let maker = response.and_then(|id| self.conversations.maker(Mark::of(id.as_bytes()), head.caller.id));
        let passed = match (maker, response) {
            (Some(maker), _) => self.pass_to_maker(&head, maker),
            (None, Some(id)) if self.policy.has_model_in_several_pools() => match self.reads_for(&head, id) {
                Ok(reads) => return self.fan_out(Asker::Response(head), reads),
                Err(refusal) => Err(refusal),
            },
            (None, _) => self.pass_other(&head),
        };
        passed.unwrap_or_else(|refusal| self.refuse_head(&head, None, refusal))
    }

    fn reads_for(&self, head: &Head, id: &str) -> Result<Vec<(PoolIndex, HeaderEdit)>, Refusal> {
        let (policy, profile) = (&*self.policy, head.classify(&self.policy, None)?);
        let (rewrite, lends_pools) =
            (HeaderRewrite::of(policy, head, false), self.lends_to_other(head, &profile, false)?);
        let may_have_it = |(_, pool): &(PoolIndex, &Pool)| {
            !matches!(pool.provider, Some(Provider::Anthropic | Provider::Gemini | Provider::Vertex))
                && capabilities::untrusted(pool, &profile).is_none()
        };
        let read = |(pool, _)| {
            let rule = KeyRule { lends_pools, drops_callers: !self.takes_key(pool) };
            let edit = rewrite.to(self.pools.destination(policy, pool, rule).ok()?, &head.endpoint);
            Some((pool, read_of(id, &head.endpoint, edit)))
        };
        Ok(policy.pools.iter_enumerated().filter(may_have_it).take(MAX_POOLS_ASKED).filter_map(read).collect())
    }

    pub(super) fn finish_lookup(&mut self, head: &Head, replies: &[(PoolIndex, Fetched)]) -> Step {
        let passed = match holder(replies).zip(marks::response_in_path(&head.endpoint.path)) {
            Some(((pool, is_found), id)) => {
                if is_found {
                    self.note_found(id, pool, self.takes_key(pool));
                }
                self.pass_to_holder(head, pool, false, self.takes_key(pool))
            }
            None => self.pass_other(head),
        };
        passed.unwrap_or_else(|refusal| self.refuse_head(head, None, refusal))
    }

    fn pass_to_maker(&mut self, head: &Head, maker: Maker) -> Result<Step, Refusal> {
        state::check_owner(&self.policy, Some(maker))?;
        let (Maker::Own(entry) | Maker::Found(entry) | Maker::OtherTenant(entry)) = maker;
        let is_own = matches!(maker, Maker::Own(_));
        match self.policy.pools.position(|pool| pool.id == entry.pool) {
            Some(pool) => {
                self.pass_to_holder(head, pool, is_own, is_own && entry.had_callers_key || self.takes_key(pool))
            }
            None => self.pass_other(head),
        }
    }

    /// A response that `is_own` was made with the pool's credential, so its tenant may use that to reach it.
    fn pass_to_holder(&mut self, head: &Head, pool: PoolIndex, is_own: bool, takes_key: bool) -> Result<Step, Refusal> {
        let profile = head.classify(&self.policy, None)?;
        route::check_trust(&self.policy.pools[pool], &profile)?;
        let rule = KeyRule { lends_pools: self.lends_to_other(head, &profile, is_own)?, drops_callers: !takes_key };
        let rewrite = HeaderRewrite::of(&self.policy, head, false);
        let headers = rewrite.to(self.pools.destination(&self.policy, pool, rule)?, &head.endpoint);
        Ok(self.pass(head, headers, Default::default()))
    }
}
