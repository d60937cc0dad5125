//! A browser's preflight. It has no key and no body, so any pool might be meant: it goes to one that allows the page.

use weirgate_core::host::Fetched;
use weirgate_core::policy::{Identity, PoolIndex};
use weirgate_core::request::{Destination, Head, HeaderEdit, HeaderRewrite};
use weirgate_core::{Refusal, RequestId};

use crate::gate::cors::{Consent, REQUEST_HEADERS};
use crate::gate::driver::Gate;
use crate::gate::table::{Asker, Step};

const MAX_POOLS_ASKED: usize = 16;

impl Gate {
    /// The default pool comes first.
    fn pools_for_preflight(&self) -> Vec<PoolIndex> {
        let mut pools: Vec<_> = self.policy.default_pool.map(|default| default.pool).into_iter().collect();
        for pool in self.policy.models.iter().flat_map(|model| model.pools()) {
            pools.extend((!pools.contains(&pool) && pools.len() < MAX_POOLS_ASKED).then_some(pool));
        }
        pools
    }

    /// With the headers that the page asks about and that no provider will see.
    fn preflight_for(&self, head: &Head, pool: PoolIndex) -> (HeaderEdit, String) {
        let pool = Destination { pool: &self.policy.pools[pool], pool_key: None, drops_caller_key: true, model: None };
        let mut headers = HeaderRewrite::of(&self.policy, head, false).to(pool, &head.endpoint);
        let is_identity = |name: &str| matches!(&self.policy.identity, Identity::Header(own) if own == name);
        let asked = head.headers.text(REQUEST_HEADERS).unwrap_or_default().to_ascii_lowercase();
        let names = asked.split(',').map(str::trim).filter(|name| !name.is_empty());
        let (own, theirs): (Vec<_>, Vec<_>) =
            names.partition(|name| name.starts_with("x-weirgate-") || is_identity(name));
        if !own.is_empty() {
            headers.remove.push(REQUEST_HEADERS.into());
            headers.set.extend((!theirs.is_empty()).then(|| (REQUEST_HEADERS.into(), theirs.join(","))));
        }
        (headers, own.join(", "))
    }

    pub(in crate::gate) fn start_preflight(&mut self, id: RequestId, head: Box<Head>) -> Step {
        match self.pools_for_preflight() {
            pools if pools.len() < 2 => self.finish_preflight(id, &head, &[]),
            pools => {
                let calls = pools.into_iter().map(|pool| (pool, self.preflight_for(&head, pool).0)).collect();
                self.fan_out(Asker::Preflight(head), calls)
            }
        }
    }

    /// `replies` are those of the pools that were asked.
    pub(super) fn finish_preflight(&mut self, id: RequestId, head: &Head, replies: &[(PoolIndex, Fetched)]) -> Step {
        let (origin, mut willing) = (head.headers.text("origin").unwrap_or_default(), Vec::new());
        for (pool, reply) in replies.iter().filter(|(_, reply)| reply.status().is_some_and(|status| status < 500)) {
            let consent = Consent::in_reply(origin, &reply.headers);
            // It may only lack this path, which is perhaps another vendor's.
            let id = self.policy.pools[*pool].id;
            if consent != Consent::Denied || self.cors.recall(origin, Some(id)).is_none() {
                self.cors.remember(origin, id, consent);
            }
            willing.extend((consent != Consent::Denied).then_some(*pool));
        }
        let pools = self.pools_for_preflight();
        let pool = pools.iter().find(|pool| willing.contains(pool)).or(pools.first()).copied().unwrap_or_default();
        let (headers, own) = self.preflight_for(head, pool);
        self.cors.note_preflight(id, self.policy.pools[pool].id, own);
        self.pass(head, headers, Default::default())
    }

    /// One pool's consent lets a page's call pass the browser, but must not open another pool to it.
    pub(in crate::gate) fn check_origin(&self, head: &Head, pool: PoolIndex) -> Result<(), Refusal> {
        let is_foreign = matches!(head.headers.get("sec-fetch-site"), Some(b"cross-site" | b"same-site"));
        let Some(origin) = head.headers.text("origin").filter(|_| is_foreign) else { return Ok(()) };
        let said = |pool| self.cors.recall(origin, pool);
        match said(Some(self.policy.pools[pool].id)) == Some(Consent::Denied) && said(None) > Some(Consent::Denied) {
            true => Err(Refusal::denied("This model's provider does not allow calls from this web page's origin.")),
            false => Ok(()),
        }
    }
}
