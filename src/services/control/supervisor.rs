//! What `weirgate serve` tells the filter that it runs: to stop, and whether the policy's file is rejected.

use serde_json::json;
use weirgate_core::admission::{JournalEntry, Shutdown};
use weirgate_core::host::SharedCell;
use weirgate_core::id::digest;
use weirgate_core::policy::spend::SERVE_TOKEN;
use weirgate_core::protocol::keys;
use weirgate_core::request::{Head, OWN_ROUTES, Reply};
use weirgate_core::service::{Context, Environment};

pub struct Supervisor {
    token: [u8; 32],
    /// Why the file is rejected, or nothing. It outlives a change of the policy's name.
    rejection: SharedCell,
}

impl Supervisor {
    /// `None` in an Envoy that `serve` does not run.
    pub fn new(env: &Environment) -> Option<Supervisor> {
        let token = digest(&[(env.variable)(SERVE_TOKEN)?.as_bytes()]);
        Some(Supervisor { token, rejection: env.shared.cell_at("weirgate/rejection".into()) })
    }

    pub fn rejection(&self) -> Option<String> {
        String::from_utf8(self.rejection.load()?.0).ok().filter(|why| !why.is_empty())
    }

    /// `None` for any request that is not its own.
    pub fn answer(&self, cx: &mut Context, head: &Head) -> Option<Reply> {
        let order = head.endpoint.path.strip_prefix(OWN_ROUTES)?.strip_prefix("serve/")?;
        keys::bearer(&head.headers).filter(|token| digest(&[token.as_bytes()]) == self.token)?;
        match order {
            "drain" => stop(cx, Shutdown::Draining),
            "cut" => stop(cx, Shutdown::Cutting),
            "rejected" => _ = self.rejection.replace(head.endpoint.query("why").unwrap_or_default().as_bytes()),
            _ => return None,
        }
        let has_left = cx.ledger().lease().is_none_or(|lease| lease.has_left);
        Some(Reply::json(200, &json!({"drained": cx.ledger().is_drained(), "left": has_left})))
    }
}

fn stop(cx: &mut Context, shutdown: Shutdown) {
    _ = cx.replica.write(|it| (it.ledger().shutdown() < Some(shutdown)).then_some(JournalEntry::Stopping(shutdown)));
    cx.replica.serve_waiters();
    cx.replica.wake_all();
}
