//! An orderly stop: running requests end, and what the filter holds is handed back.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::filter::Filter;
use super::signals::Signals;
use crate::envoy::{Envoy, admin_total, fail_health_checks};
use crate::say::say;

const POLL: Duration = Duration::from_millis(20);
/// For cutting what still runs, and again for the last report.
const LAST_STEP_LIMIT: Duration = Duration::from_secs(2);

pub async fn drain(envoy: &mut Envoy, filter: &Filter, limit: Duration, signals: &mut Signals) {
    let admin = envoy.admin;
    _ = filter.order("drain").await;
    _ = fail_health_checks(admin).await;
    let announce = async {
        sleep(Duration::from_millis(500)).await;
        let limit = humantime::format_duration(limit);
        say(&format!("Stopping once the running requests have ended, or in {limit}. Signal again to stop now."));
        std::future::pending().await
    };
    let is_drained = tokio::select! {
        ended = timeout(limit, until_idle(filter, "drain", admin)) => ended.is_ok(),
        () = signals.stop() => false,
        _ = envoy.exited() => return,
        () = announce => false,
    };
    if !is_drained {
        _ = timeout(LAST_STEP_LIMIT, until_idle(filter, "cut", admin)).await;
    }
    let left = async {
        while !filter.order("drain").await.is_ok_and(|progress| progress.left) {
            sleep(POLL).await;
        }
    };
    if timeout(LAST_STEP_LIMIT, left).await.is_err() {
        say("warning: the gate could not hand back what it held; that now counts as lost, as after a crash");
    }
}

/// Envoy's own counts cover what takes no slot, and bytes that a caller has yet to read.
async fn until_idle(filter: &Filter, order: &str, admin: SocketAddr) {
    let busy = r"^http\.weirgate(_front)?\.downstream_(rq_active|cx_tx_bytes_buffered)$";
    while filter.order(order).await.is_ok_and(|progress| !progress.drained)
        || admin_total(admin, busy).await.is_ok_and(|count| count > 0)
    {
        sleep(POLL).await;
    }
}
