//! Pauses that follow from what a provider says of an account: `Retry-After`, a spent quota or a rejected key.
//!
//! A reply speaks for its own key, model and tenant. It binds other tenants once a second tenant is told the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Scope, Source};
use crate::clock::{MINUTE, Micros, SECOND};
use crate::id::Id;

/// A pause that no later request has confirmed lets a new one try after this long.
const DOUBTED_AFTER: Micros = 10 * SECOND;
/// After this long, a reply no longer confirms another.
const REMEMBERED_FOR: Micros = 10 * MINUTE;
/// A pool is not shown as open for one caller's key if it has served another this lately.
const OTHER_KEYS_COUNT_FOR: Micros = MINUTE;
const MAX_PAUSES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    RetryAfter,
    QuotaSpent,
    KeyRejected,
}

/// What one reply asks for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub cause: Cause,
    pub span: Micros,
    /// If not, the request itself may be the cause, and it takes two such replies in a row.
    pub is_explicit: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pause {
    pub cause: Cause,
    pub until: Micros,
    since: Micros,
    is_binding: bool,
    /// A request that started after the first reply was told the same.
    is_confirmed: bool,
    /// Such a request has succeeded.
    is_lifted: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Pauses {
    all: BTreeMap<Scope, Pause>,
    /// The latest that is about the account itself, until a request succeeds.
    account_fault: Option<Pause>,
    /// The key of the latest success, and its time.
    last_success: Option<(Id, Micros)>,
}

impl Pause {
    fn is_in_force(&self, now: Micros) -> bool {
        self.is_binding && !self.is_lifted && now < self.until
    }

    fn is_remembered(&self, now: Micros) -> bool {
        !self.is_lifted && now < self.until + REMEMBERED_FOR
    }
}

impl Pauses {
    /// The pause that holds back a request which `arrived` then.
    pub fn holding(&self, source: Source, arrived: Micros, now: Micros) -> Option<(Scope, Pause)> {
        let scopes = [source.alone(), source.with_other_tenants(), Scope::EVERYONE];
        let found = scopes.into_iter().filter_map(|scope| Some((scope, *self.all.get(&scope)?)));
        found
            .filter(|(_, it)| it.is_in_force(now) && (it.is_confirmed || arrived < it.since + DOUBTED_AFTER))
            .max_by_key(|(_, it)| it.until)
    }

    /// Whether a request that arrives now would be let through.
    pub fn is_doubted(&self, scope: Scope, now: Micros) -> bool {
        self.all.get(&scope).is_some_and(|it| !it.is_confirmed && now >= it.since + DOUBTED_AFTER)
    }

    /// For the reply to a request that `started` then.
    pub fn report(&mut self, source: Source, report: Report, started: Micros, now: Micros) {
        let Report { cause, span, is_explicit } = report;
        let is_same = |it: &&Pause| it.cause == cause && it.is_remembered(now);
        let mut own = Pause { is_binding: is_explicit, ..Self::fresh(cause, now + span, now) };
        if let Some(earlier) = self.all.get(&source.alone()).filter(is_same) {
            let is_confirmed = earlier.is_confirmed || started > earlier.since;
            own = Pause { until: own.until.max(earlier.until), is_binding: true, is_confirmed, ..*earlier };
        }
        let shared = source.with_other_tenants();
        let of_account = self.all.range(shared..).take_while(|(scope, _)| Scope { tenant: None, ..**scope } == shared);
        let others = of_account.filter(|(scope, _)| scope.tenant.is_some_and(|tenant| tenant != source.tenant));
        // The first few tell as well as all of them would.
        let others_until = others.map(|(_, it)| it).take(64).filter(is_same).map(|it| it.until).max();
        if let Some(until) = others_until.map(|until| until.min(own.until)).filter(|until| now < *until) {
            self.put(shared, Pause { is_confirmed: true, ..Self::fresh(cause, until, now) }, now);
            own.is_binding = true;
        }
        self.put(source.alone(), own, now);
        let serves_other_keys =
            self.last_success.is_some_and(|(key, at)| key != source.key && now < at + OTHER_KEYS_COUNT_FOR);
        if cause != Cause::RetryAfter && own.is_binding && !serves_other_keys {
            self.account_fault = Some(own);
        }
    }

    /// For a `Retry-After` that another Envoy of the fleet was given.
    pub fn adopt(&mut self, scope: Scope, until: Micros, now: Micros) {
        let is_confirmed = scope.tenant.is_none();
        self.put(scope, Pause { is_confirmed, ..Self::fresh(Cause::RetryAfter, until, now) }, now);
    }

    fn fresh(cause: Cause, until: Micros, now: Micros) -> Pause {
        Pause { cause, until, since: now, is_binding: true, is_confirmed: false, is_lifted: false }
    }

    /// Of two pauses, the one that ends later holds.
    fn put(&mut self, scope: Scope, pause: Pause, now: Micros) {
        if self.all.len() >= MAX_PAUSES {
            self.all.retain(|_, it| it.is_in_force(now));
            // Forgetting a pause only lets a request try.
            while self.all.len() > MAX_PAUSES / 2 {
                self.all.pop_last();
            }
        }
        if self.all.get(&scope).is_none_or(|it| !it.is_in_force(now) || it.until <= pause.until) {
            self.all.insert(scope, pause);
        }
    }

    pub fn succeed(&mut self, source: Source, started: Micros, now: Micros) {
        self.last_success = Some((source.key, now));
        self.account_fault.take_if(|fault| started >= fault.since);
        for scope in [source.alone(), source.with_other_tenants()] {
            // A fleet would bring back a pause that was removed.
            self.all.entry(scope).and_modify(|it| it.is_lifted |= started > it.since);
        }
    }

    /// A spent quota or a rejected key, if no request has succeeded since.
    pub fn account_fault(&self, now: Micros) -> Option<Pause> {
        self.account_fault.filter(|fault| fault.is_remembered(now))
    }

    /// Each `Retry-After` that is in force, with its end.
    pub fn to_share(&self, now: Micros) -> impl Iterator<Item = (Scope, Micros)> {
        let asked = self.all.iter().filter(move |(_, it)| it.cause == Cause::RetryAfter && it.is_in_force(now));
        asked.map(|(scope, it)| (*scope, it.until))
    }

    pub fn knows(&self, scope: Scope, until: Micros) -> bool {
        self.all.get(&scope).is_some_and(|it| it.until >= until)
    }
}
