//! The list of models: the names that this caller may use. A pattern stands for those in its pool's own list.

use std::collections::BTreeMap;

use super::action::{Action, HeaderEdit, Reply};
use super::outbound::{Departure, KeyRule};
use super::reading::Head;
use super::{Gate, Step};
use crate::decision::Decision;
use crate::fetch::Fetched;
use crate::host::Host;
use crate::policy::{OtherRequests, Pattern};
use crate::protocol::model_list::Shape;
use crate::refusal::Refusal;
use crate::route::{self, Route};

impl<H: Host> Gate<H> {
    /// Whether the gate answers it. With one entry for every name, the provider's own list is the right one.
    pub(super) fn lists_models(&self, head: &Head) -> bool {
        head.headers.get(":method") == Some(b"GET")
            && head.endpoint.api.is_none()
            && head.endpoint.model_list().is_some()
            && self.policy.models.iter().any(|model| model.name.as_str() != "*")
            && self.policy.other_requests != Some(OtherRequests::Deny)
            && !self.waves_through(head)
    }

    fn usable(&self, head: &Head, name: &str) -> Result<Route, Refusal> {
        route::primary(&self.policy, &self.classify(head, Some(name))?, name)
    }

    /// The caller's key goes only to a pool that it is known to be meant for.
    fn list_request(&self, head: &Head, pool: usize, is_meant: bool) -> HeaderEdit {
        let rule = KeyRule { lends_pools: true, drops_callers: !is_meant };
        self.headers_for(pool, &head.endpoint, &Departure::of(&self.policy, head, false), None, rule)
    }

    pub(super) fn start_listing(&mut self, head: Box<Head>) -> Step {
        let shape = match (self.classify(&head, None), head.endpoint.model_list()) {
            (Err(refusal), _) => return self.refuse_head(&head, None, refusal),
            (_, Some((shape, Some(name)))) => return self.describe_model(&head, shape, name),
            (_, listed) => listed.map(|(shape, _)| shape),
        };
        let mut pools: Vec<_> = self.policy.models.iter().filter(|it| !it.name.is_exact()).map(|it| it.pool).collect();
        pools.sort_unstable();
        pools.dedup();
        let default = self.policy.default_pool.filter(|default| !default.is_guess).map(|default| default.pool);
        let call = |pool| {
            let mut edit = self.list_request(&head, pool, Some(pool) == default);
            if let Some(whole) = shape.and_then(Shape::whole_page).filter(|_| !head.endpoint.has_query()) {
                edit.replace(":path", format!("{}?{whole}", head.endpoint.raw_path()));
            }
            (pool, edit)
        };
        match pools.into_iter().map(call).collect::<Vec<_>>() {
            calls if calls.is_empty() => self.finish_listing(&head, Vec::new()),
            calls => self.inquire(head, calls),
        }
    }

    fn describe_model(&mut self, head: &Head, shape: Shape, name: &str) -> Step {
        match self.usable(head, name) {
            Ok(route) if route.model(&self.policy).name.is_exact() => {
                self.answer_with(head, Reply::json(200, &shape.entry(name)))
            }
            Ok(route) => {
                let headers = self.list_request(head, route.model(&self.policy).pool, true);
                let record = self.conclude_head(head, Decision::to("passed"), None);
                Step::finish(Action::Forward { headers, body: Default::default() }, Some(record))
            }
            Err(refusal) => {
                let reply = Reply::refusing(head.endpoint.vendor, refusal, HeaderEdit::default(), &mut self.random);
                self.answer_with(head, Reply { status: 404, ..reply })
            }
        }
    }

    /// `replies` are the lists of the pools that have a pattern.
    pub(super) fn finish_listing(&mut self, head: &Head, replies: Vec<(usize, Fetched)>) -> Step {
        let Some((shape, _)) = head.endpoint.model_list() else {
            return self.refuse_head(head, None, Refusal::broken());
        };
        let own =
            self.policy.models.iter().map(|model| &model.name).filter(|name| name.is_exact()).map(Pattern::as_str);
        let mut entries: BTreeMap<_, _> = own
            .filter(|name| self.usable(head, name).is_ok())
            .map(|name| (name.to_owned(), shape.entry(name)))
            .collect();
        for (pool, reply) in replies.iter().filter(|(_, reply)| reply.status() == Some(200)) {
            let leads_there =
                |route: Route| route.model(&self.policy).pool == *pool && route.upstream_name(&self.policy).is_none();
            entries.extend(
                shape.read(&reply.body).into_iter().filter(|(name, _)| self.usable(head, name).is_ok_and(leads_there)),
            );
        }
        // An empty list would hide that the caller's key is wrong, or the provider down.
        let failure = replies.iter().find(|(_, reply)| reply.status() != Some(200)).filter(|_| entries.is_empty());
        match failure.map(|(_, reply)| (reply.status(), String::from_utf8_lossy(&reply.body).into_owned())) {
            None => self.answer_with(head, Reply::json(200, &shape.list(entries.into_values().collect()))),
            Some((Some(status @ 400..500), body)) => {
                self.answer_with(head, Reply { body, ..Reply::json(status, &().into()) })
            }
            Some(_) => self.refuse_head(head, None, Refusal::broken()),
        }
    }

    fn answer_with(&mut self, head: &Head, reply: Reply) -> Step {
        Step::finish(Action::Reply(reply), Some(self.conclude_head(head, Decision::to("answered"), None)))
    }
}
