//! Ties a call to its conversation when it arrives, and notes what its reply leaves at the pool.

use weirgate_core::admission::{SHORTEST_CACHED, narrow};
use weirgate_core::conversation::{Entry, Maker};
use weirgate_core::request::Call;
use weirgate_core::routing::{route, state};
use weirgate_core::{Headers, Id, Refusal, RequestId};

use super::driver::Gate;
use super::in_flight::InFlight;

impl Gate {
    /// Fails if the call goes on from another tenant's response.
    pub(super) fn recognise(&self, call: &mut Call, headers: &Headers) -> Result<(), Refusal> {
        let (policy, body, tenant) = (&*self.policy, &call.body, call.caller.id);
        let (has_choice, has_response) = (!call.primary.has_one_pool(policy), body.links.previous_response.is_some());
        let maker = body.links.mark.and_then(|mark| self.conversations.maker(mark, tenant));
        if has_response && !call.class(policy).terms.is_observed {
            state::check_owner(policy, maker)?;
        }
        let is_worth_it = has_choice || body.needs.is_bound || body.prompt.tokens() >= SHORTEST_CACHED.into();
        if is_worth_it && !call.embeds() {
            let stored = maker.and_then(|it| if let Maker::Own(entry) = it { Some(entry) } else { None });
            let found = self.conversations.recognise(
                tenant,
                &call.primary.name,
                body,
                stored.filter(|_| has_response),
                self.now(),
            );
            call.conversation = Some(found.into());
        }
        if body.needs.server_state {
            let tries = call.history.attempts() + call.history.caller_retries;
            call.binding = state::bind(call.on(policy, &call.primary), maker, tries);
        }
        let must_ask = has_choice && has_response && maker.is_none();
        call.lookup_headers = must_ask.then(|| Box::new(headers.iter().collect()));
        Ok(())
    }

    /// Call before the reply's bytes go on, since the next turn can follow them at once, on any worker.
    pub(super) fn remember_reply(&mut self, id: RequestId, flight: &mut InFlight, has_ended: bool) {
        let InFlight { call, attempt, reply, owed, .. } = flight;
        let Some(watch) = reply.watch.as_mut().filter(|watch| !watch.seen().is_rejection()) else { return };
        let (marks, seen, policy) = (watch.take_marks(), watch.seen(), &*self.policy);
        let usage = seen.usage().filter(|_| seen.is_finished || has_ended);
        let is_last = (usage.is_some() || has_ended) && std::mem::take(&mut owed.conversation);
        let response = seen.response.filter(|_| std::mem::take(&mut owed.response) || is_last);
        let estimate = || self.replica.claim(id).map_or(narrow(call.body.prompt.tokens()), |claim| claim.tokens.input);
        let entry = Entry {
            key: Id::NONE,
            tenant: call.caller.id,
            turn: call.conversation.as_ref().map_or(Id::NONE, |conversation| conversation.turn),
            pool: attempt.route.pool(policy).id,
            model: Id::of(&attempt.route.name),
            tokens: usage.map_or_else(estimate, |usage| narrow(usage.total() - usage.output)),
            // What was trimmed from this prompt may be sent with the next.
            is_measured: usage.is_some()
                && !attempt.reduction.drops_duplicates
                && attempt.route.is_counted_alike(policy, &call.endpoint),
            had_callers_key: attempt.route.has_callers_key(policy, &call.caller),
            at: self.now(),
        };
        let has_choice = attempt.route.model(policy).deployments.len() > 1;
        if has_choice || route::fallbacks(policy, &call.profile, &call.primary).next().is_some() {
            marks.into_iter().for_each(|mark| self.conversations.remember_mark(mark, entry));
        }
        if let Some(mark) = response {
            // A stored response holds its own answer too.
            let tokens = usage.map_or(entry.tokens, |usage| narrow(usage.total()));
            self.conversations.remember_mark(mark, Entry { tokens, ..entry });
        }
        if let Some(conversation) =
            call.conversation.as_ref().filter(|_| is_last && (seen.has_output() || usage.is_some()))
        {
            self.conversations.remember(conversation, entry);
        }
    }
}

impl InFlight {
    /// Whether `remember_reply` has anything to do.
    pub fn has_news(&self, has_ended: bool) -> bool {
        self.seen().is_some_and(|seen| {
            let is_over = has_ended || seen.is_finished && seen.usage().is_some();
            let is_awaited = self.owed.conversation && (self.call.conversation.is_some() || seen.response.is_some());
            !seen.marks.is_empty() || self.owed.response && seen.response.is_some() || is_awaited && is_over
        })
    }
}
