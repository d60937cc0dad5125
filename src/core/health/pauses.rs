//! Pauses that follow from what a provider says of an account: `Retry-After`, a spent quota or a rejected key.
//!
//! A reply speaks for its own key, model and tenant. It binds other tenants once a second tenant is told the same.

use serde::{Deserialize, Serialize};

use super::scope::{Scope, Source};
use crate::{Duration, Instant, MINUTE, SortedMap};

/// A pause that no later request has confirmed lets a new one try after this long.
const DOUBTED_AFTER: Duration = Duration::from_secs(10);
/// After this long, a reply no longer confirms another.
const REMEMBERED_FOR: Duration = Duration::from_mins(10);
/// A pool is not shown as open for one key or tenant if it has served another this lately.
const OTHERS_COUNT_FOR: Duration = MINUTE;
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
    pub span: Duration,
    /// If not, the request itself may be the cause, and it takes two such replies in a row.
    pub is_explicit: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pause {
    pub cause: Cause,
    pub until: Instant,
    /// When the first reply came, and the latest.
    since: Instant,
    reported: Instant,
    is_binding: bool,
    /// A request that started after the first reply was told the same.
    is_confirmed: bool,
    /// One that started after the latest has succeeded.
    is_lifted: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Pauses {
    all: SortedMap<Scope, Pause>,
    /// The latest that is about the account itself, until a request succeeds.
    account_fault: Option<Pause>,
    /// The latest success, with its start.
    last_success: Option<(Source, Instant)>,
}

impl Pause {
    fn is_in_force(&self, now: Instant) -> bool {
        self.is_binding && !self.is_lifted && now < self.until
    }

    fn is_remembered(&self, now: Instant) -> bool {
        !self.is_lifted && now < self.until + REMEMBERED_FOR
    }
}

impl Pauses {
    /// The pause that holds back a request which `arrived` then.
    pub fn holding(&self, source: Source, arrived: Instant, now: Instant) -> Option<(Scope, Pause)> {
        let scopes = [source.alone(), source.with_other_tenants(), Scope::EVERYONE];
        let found = scopes.into_iter().filter_map(|scope| Some((scope, *self.all.get(&scope)?)));
        found
            .filter(|(_, it)| it.is_in_force(now) && (it.is_confirmed || arrived < it.since + DOUBTED_AFTER))
            .max_by_key(|(_, it)| it.until)
    }

    /// Whether a request that arrives now would be let through.
    pub fn is_doubted(&self, scope: Scope, now: Instant) -> bool {
        self.all.get(&scope).is_some_and(|it| !it.is_confirmed && now >= it.since + DOUBTED_AFTER)
    }

    /// For the reply to a request that `started` then.
    pub fn report(&mut self, source: Source, report: Report, started: Instant, now: Instant) {
        let Report { cause, span, is_explicit } = report;
        let is_same = |it: &&Pause| it.cause == cause && it.is_remembered(now);
        let mut own = Pause { is_binding: is_explicit, ..Self::fresh(cause, now + span, now) };
        if let Some(earlier) = self.all.get(&source.alone()).filter(is_same) {
            let is_confirmed = earlier.is_confirmed || started > earlier.since;
            own = Pause {
                until: own.until.max(earlier.until),
                reported: now,
                is_binding: true,
                is_confirmed,
                ..*earlier
            };
        }
        let shared = source.with_other_tenants();
        let of_account =
            self.all.iter_from(&shared).take_while(|(scope, _)| Scope { tenant: None, ..**scope } == shared);
        let others = of_account.filter(|(scope, _)| scope.tenant.is_some_and(|tenant| tenant != source.tenant));
        let served = self.last_success.filter(|(_, started)| now < *started + OTHERS_COUNT_FOR);
        let is_outdated = |it: &Pause| served.is_some_and(|(of, started)| shared.covers(of) && started > it.reported);
        // The first few tell as well as all of them would.
        let agreeing = others.map(|(_, it)| it).take(64).filter(is_same).filter(|it| !is_outdated(it));
        let agreed = agreeing.map(|it| it.until.min(own.until)).max().filter(|until| now < *until);
        if let Some(until) = agreed {
            self.put(shared, Pause { is_confirmed: is_explicit, ..Self::fresh(cause, until, now) }, now);
            own.is_binding = true;
        }
        self.put(source.alone(), own, now);
        let is_other = |of: Source| of.key != source.key || agreed.is_none() && of.tenant != source.tenant;
        if cause != Cause::RetryAfter && own.is_binding && !served.is_some_and(|(of, _)| is_other(of)) {
            self.account_fault = Some(own);
        }
    }

    /// For a `Retry-After` that another Envoy of the fleet was given.
    pub fn adopt(&mut self, scope: Scope, until: Instant, now: Instant) {
        let is_confirmed = scope.tenant.is_none();
        self.put(scope, Pause { is_confirmed, ..Self::fresh(Cause::RetryAfter, until, now) }, now);
    }

    fn fresh(cause: Cause, until: Instant, now: Instant) -> Pause {
        Pause { cause, until, since: now, reported: now, is_binding: true, is_confirmed: false, is_lifted: false }
    }

    /// Of two pauses, the one that ends later holds.
    fn put(&mut self, scope: Scope, pause: Pause, now: Instant) {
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

    pub fn succeed(&mut self, source: Source, started: Instant) {
        self.last_success = self.last_success.filter(|(_, other)| *other > started).or(Some((source, started)));
        self.account_fault.take_if(|fault| started >= fault.since);
        for scope in [source.alone(), source.with_other_tenants()] {
            // A fleet would bring back a pause that was removed.
            self.all.get_mut(&scope).into_iter().for_each(|it| it.is_lifted |= started > it.reported);
        }
    }

    /// A spent quota or a rejected key, if no request has succeeded since.
    pub fn account_fault(&self, now: Instant) -> Option<Pause> {
        self.account_fault.filter(|fault| fault.is_remembered(now))
    }

    /// Each `Retry-After` that is in force, with its end.
    pub fn to_share(&self, now: Instant) -> impl Iterator<Item = (Scope, Instant)> {
        let asked = self.all.iter().filter(move |(_, it)| it.cause == Cause::RetryAfter && it.is_in_force(now));
        asked.map(|(scope, it)| (*scope, it.until))
    }

    pub fn knows(&self, scope: Scope, until: Instant) -> bool {
        self.all.get(&scope).is_some_and(|it| it.until >= until)
    }
}
