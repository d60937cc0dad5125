//! The list of models: the names that this caller may use. A pattern stands for those in its pool's own list.

use weirgate_core::host::Fetched;
use weirgate_core::policy::{OtherRequests, Pattern, PoolIndex};
use weirgate_core::protocol::ModelList;
use weirgate_core::request::{Actions, Head, HeaderEdit, HeaderRewrite, Reply};
use weirgate_core::routing::{Route, route};
use weirgate_core::{Refusal, SortedMap, sorted};

use crate::gate::action::Action;
use crate::gate::driver::Gate;
use crate::gate::pools::KeyRule;
use crate::gate::table::{Asker, Step};

impl Gate {
    /// Whether the gate answers it. With one entry for every name, the provider's own list is the right one.
    pub(in crate::gate) fn lists_models(&self, head: &Head) -> bool {
        head.asks_for_models()
            && self.policy.models.iter().any(|model| model.name.as_str() != "*")
            && self.policy.other_requests != Some(OtherRequests::Deny)
            && !head.always_passes(&self.policy)
    }

    fn usable(&self, head: &Head, name: &str) -> Result<Route, Refusal> {
        route::primary(&self.policy, &head.classify(&self.policy, Some(name))?, name, head.endpoint.api())
    }

    /// The caller's key goes only to a pool that it is known to be meant for.
    fn list_request(&self, head: &Head, pool: PoolIndex, is_meant: bool) -> Result<HeaderEdit, Refusal> {
        let rule = KeyRule { lends_pools: true, drops_callers: !is_meant };
        let destination = self.pools.destination(&self.policy, pool, rule)?;
        Ok(HeaderRewrite::of(&self.policy, head, false).to(destination, &head.endpoint))
    }

    pub(in crate::gate) fn start_listing(&mut self, head: Box<Head>) -> Step {
        let shape = match (head.classify(&self.policy, None), head.endpoint.model_list()) {
            (Err(refusal), _) => return self.refuse_head(&head, None, refusal),
            (_, Some((shape, Some(name)))) => return self.describe_model(&head, shape, name),
            (_, listed) => listed.map(|(shape, _)| shape),
        };
        let mut pools: Vec<_> =
            self.policy.models.iter().filter(|it| !it.name.is_exact()).map(|it| it.home().pool).collect();
        sorted::sort_by(&mut pools, Ord::cmp);
        pools.dedup();
        let default = self.policy.default_pool.filter(|default| !default.is_guess).map(|default| default.pool);
        let call = |pool| {
            let mut edit = self.list_request(&head, pool, Some(pool) == default).ok()?;
            if let Some(whole) = shape.and_then(|shape| shape.whole_page).filter(|_| !head.endpoint.has_query()) {
                edit.replace(":path", format!("{}?{whole}", head.endpoint.raw_path()));
            }
            Some((pool, edit))
        };
        match pools.into_iter().filter_map(call).collect::<Vec<_>>() {
            calls if calls.is_empty() => self.finish_listing(&head, &[]),
            calls => self.fan_out(Asker::Listing(head), calls),
        }
    }

    fn describe_model(&mut self, head: &Head, shape: &ModelList, name: &str) -> Step {
        match self.usable(head, name) {
            Ok(route) if route.model(&self.policy).name.is_exact() => {
                self.answer_with(head, Reply::json(200, &(shape.entry)(name)))
            }
            Ok(route) => match self.list_request(head, route.pool, true) {
                Ok(headers) => self.pass(head, headers, Default::default()),
                Err(refusal) => self.refuse_head(head, None, refusal),
            },
            Err(refusal) => {
                let reply = Reply::refusing_head(head.endpoint.vendor, refusal, &mut self.random);
                self.answer_with(head, Reply { status: 404, ..reply })
            }
        }
    }

    /// `replies` are the lists of the pools that have a pattern.
    pub(super) fn finish_listing(&mut self, head: &Head, replies: &[(PoolIndex, Fetched)]) -> Step {
        let Some((shape, _)) = head.endpoint.model_list() else {
            return self.refuse_head(head, None, Refusal::broken());
        };
        let own =
            self.policy.models.iter().map(|model| &model.name).filter(|name| name.is_exact()).map(Pattern::as_str);
        let mut entries: SortedMap<_, _> = own
            .filter(|name| self.usable(head, name).is_ok())
            .map(|name| (name.to_owned(), (shape.entry)(name)))
            .collect();
        for (pool, reply) in replies.iter().filter(|(_, reply)| reply.status() == Some(200)) {
            let leads_there = |route: Route| route.pool == *pool && route.upstream_name(&self.policy).is_none();
            let listed = shape.read(&reply.body).into_iter();
            for (name, entry) in listed.filter(|(name, _)| self.usable(head, name).is_ok_and(leads_there)) {
                entries.insert(name, entry);
            }
        }
        // An empty list would hide that the caller's key is wrong, or the provider down.
        let failure = replies.iter().find(|(_, reply)| reply.status() != Some(200)).filter(|_| entries.is_empty());
        match failure.map(|(_, reply)| (reply.status(), reply.body.clone())) {
            None => self.answer_with(
                head,
                Reply::json(200, &(shape.list)(entries.into_iter().map(|(_, entry)| entry).collect())),
            ),
            Some((Some(status @ 400..500), body)) => self.answer_with(head, Reply { body, ..Reply::json(status, &()) }),
            Some(_) => self.refuse_head(head, None, Refusal::broken()),
        }
    }

    fn answer_with(&mut self, head: &Head, reply: Reply) -> Step {
        Step::finish(Action::Reply(reply), self.conclude_head(head, Actions::ANSWERED.into(), None))
    }
}
