//! When to ask for a token. Whichever worker first finds one due asks for it, and shares the answer.

use weirgate_core::access::Access;
use weirgate_core::host::{HttpClient, PendingFetch, SharedCell};
use weirgate_core::policy::{Grant, PoolIndex, Proof};
use weirgate_core::secrets::Secrets;
use weirgate_core::service::{Context, Environment};
use weirgate_core::telemetry::Event;
use weirgate_core::{Backoff, Duration, Instant, SECOND};

use crate::reply::{self, Issued};
use crate::request::{self, TIMEOUT};

const BETWEEN_LOOKS: Duration = Duration::from_millis(200);
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(10) };
/// A token is not sent in the last tenth of its life, up to this long, since it could expire on the way.
const LONGEST_MARGIN: Duration = Duration::from_secs(30);

/// One worker's part in renewing the tokens.
pub struct Renewer {
    renewals: Vec<Renewal>,
    secrets: Secrets,
    http: HttpClient,
    cluster_prefix: String,
    first_poll: Option<Instant>,
    next_look: Instant,
}

struct Renewal {
    pool: PoolIndex,
    grant: Grant,
    cell: SharedCell,
    /// With the time at which it began, from which its token's life counts.
    call: Option<(PendingFetch, Instant)>,
    /// This filter is new, and neither has a token nor knows why not.
    is_starting: bool,
}

impl Renewer {
    pub fn new(env: &Environment) -> Renewer {
        let renewals = env.policy.pools.iter_enumerated().filter_map(|(pool, terms)| {
            let credential = terms.credential.as_ref()?;
            let Proof::Token(grant) = &credential.proof else { return None };
            let cell = Access::cell(env.shared, credential);
            Some(Renewal { pool, grant: grant.clone(), cell, call: None, is_starting: true })
        });
        Renewer {
            renewals: renewals.collect(),
            secrets: env.secrets.clone(),
            http: env.http.clone(),
            cluster_prefix: env.cluster_prefix.into(),
            first_poll: None,
            next_look: Instant::ZERO,
        }
    }

    /// The pools whose requests should wait a moment for the first token.
    pub fn starting(&self) -> impl Iterator<Item = PoolIndex> {
        self.renewals.iter().filter(|renewal| renewal.is_starting).map(|renewal| renewal.pool)
    }

    /// Whether no answer is awaited.
    pub fn is_idle(&self) -> bool {
        self.renewals.iter().all(|renewal| renewal.call.is_none())
    }

    /// Call once the key files have been read.
    pub fn poll(&mut self, cx: &mut Context) {
        let now = cx.now();
        let (first_poll, is_look) = (*self.first_poll.get_or_insert(now), now >= self.next_look);
        if is_look {
            self.next_look = now + BETWEEN_LOOKS;
        }
        for renewal in &mut self.renewals {
            if let Some((reply, asked)) = renewal.call.as_ref().and_then(|(call, at)| Some((call.take_reply()?, *at))) {
                renewal.call = None;
                renewal.settle(cx, reply::read(&reply), asked);
            }
            if !is_look && !renewal.is_starting {
                continue;
            }
            let (mut access, version) = renewal.cell.read::<Access>();
            // A new policy may have mended what failed, so it does not sit out the old one's backoff.
            let is_untried = !access.has_token(now) && (access.failures == 0 || access.tried_at < first_poll);
            renewal.is_starting &= is_untried && now < first_poll + TIMEOUT;
            if renewal.call.is_some() || now < access.claimed_until || now < access.renew_at && !is_untried {
                continue;
            }
            // A file with no key has been reported by its reader.
            let Ok(secret) = self.secrets.get(renewal.grant.secret()) else {
                renewal.is_starting = false;
                continue;
            };
            access.claimed_until = now + TIMEOUT + SECOND;
            if !renewal.cell.write(&access, version) {
                continue;
            }
            let call = request::for_token(&renewal.grant, &secret, &self.cluster_prefix, cx.clock.unix_ms());
            let started = call.map_err(String::from).and_then(|call| {
                let cause = || format!("Envoy cannot reach its token server through the cluster `{}`", call.cluster);
                self.http.start(&call).ok_or_else(cause)
            });
            match started {
                Ok(call) => renewal.call = Some((call, now)),
                Err(cause) => renewal.settle(cx, Err(cause), now),
            }
        }
    }
}

impl Renewal {
    /// A failure leaves the earlier token in use for as long as that is good.
    fn settle(&self, cx: &mut Context, result: Result<Issued, String>, asked: Instant) {
        let (now, trouble) = (cx.now(), result.as_ref().err());
        let pause = BACKOFF.jittered(self.cell.read::<Access>().0.failures, cx.random);
        let is_news = self.cell.update(|access: &mut Access| {
            match &result {
                Ok(Issued { token, life }) => {
                    (access.token, access.failures) = (Some(token.clone()), 0);
                    access.usable_until = asked + (*life - (*life / 10).min(LONGEST_MARGIN));
                    access.renew_at = asked + *life / 2;
                }
                Err(_) => (access.renew_at, access.failures) = (now + pause, access.failures.saturating_add(1)),
            }
            (access.claimed_until, access.tried_at) = (Instant::ZERO, now);
            std::mem::replace(&mut access.trouble, trouble.cloned()).as_ref() != trouble
        });
        if is_news {
            cx.audit.write(Event::of_credential(&cx.policy.pools[self.pool].name, trouble.map(String::as_str)));
        }
    }
}
