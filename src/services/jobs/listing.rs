//! Listing the jobs that wait, and removing those that ended long ago.

use weirgate_core::sorted;

use crate::name::Name;
use crate::record::{self, MAX_LINE_BYTES, Request, State};
use crate::store::{Client, Listed, Result};

/// As many jobs may have ended as this, for each that may wait.
pub const RESULTS_PER_JOB: u32 = 10;
pub const PAGE: usize = 1000;

/// Each job in a folder, with the time of its object. It reads on past `expected`, but not without end.
async fn list(store: &Client, folder: &str, expected: u32) -> Result<Vec<(u64, Name)>> {
    let (mut found, mut next) = (Vec::new(), None);
    for _ in 0..2 * (expected as usize).div_ceil(PAGE) {
        let page = store.list(folder, next.as_deref()).await?;
        let named = |object: &Listed| Some((object.modified_unix_ms, Name::parse(&object.name)?));
        found.extend(page.objects.iter().filter_map(named));
        next = page.next;
        if next.is_none() {
            break;
        }
    }
    sorted::sort_by(&mut found, Ord::cmp);
    Ok(found)
}

/// The oldest first.
pub async fn waiting(store: Client) -> Result<Vec<Name>> {
    let found = list(&store, Name::REQUESTS, store.bucket.terms.max_jobs).await?;
    Ok(found.into_iter().map(|(_, name)| name).collect())
}

/// `None` if it is gone. The inner error is for a request that this release cannot read.
pub async fn introduce(store: Client, name: Name) -> Result<Option<Result<Request>>> {
    let object = store.peek(&name.request(), MAX_LINE_BYTES).await?;
    Ok(object.map(|object| record::decode(object.bytes).map(|(request, _)| request)))
}

/// Returns how many states are left.
pub async fn sweep(store: Client) -> Result<u32> {
    let terms = &store.bucket.terms;
    let found = list(&store, Name::STATES, terms.max_jobs * RESULTS_PER_JOB).await?;
    let is_old = |unix_ms: u64| unix_ms.saturating_add(terms.keep_results.as_millis()) <= store.bucket.clock.unix_ms();
    let mut left = found.len() as u32;
    for (_, name) in found.into_iter().take_while(|(modified, _)| is_old(*modified)) {
        let object = store.peek(&name.state(), MAX_LINE_BYTES).await?;
        let Some((state, _)) = object.and_then(|object| record::decode::<State>(object.bytes).ok()) else { continue };
        if is_old(state.phase.end().map_or(state.metadata.expires_unix_ms, |end| end.ended_unix_ms)) {
            // A request that outlived its state would run again.
            store.delete(&name.request()).await?;
            store.delete(&name.state()).await?;
            left -= 1;
        }
    }
    Ok(left)
}
