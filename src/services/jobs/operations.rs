//! What callers ask of the store: to add a job, to read one and to cancel one.
//!
//! Each is tried again after passing trouble. A write that failed may have been made, and the next try then finds it.

use crate::name::Name;
use crate::record::{self, End, MAX_LINE_BYTES, Phase, Request, State};
use crate::retries::Retries;
use crate::store::{Client, Result, StoreError, Version};

pub struct Job {
    pub state: State,
    /// That of its response.
    pub body: Vec<u8>,
    /// This conversation created it, or cancelled it.
    pub is_changed: bool,
    version: Version,
}

async fn stated(store: &Client, name: Name) -> Result<Option<Job>> {
    let Some(object) = store.get(&name.state()).await? else { return Ok(None) };
    let (state, body) = record::decode(object.bytes)?;
    Ok(Some(Job { state, body, is_changed: false, version: Some(object.etag) }))
}

async fn find(store: &Client, name: Name) -> Result<Option<Job>> {
    // In this order, because the request is removed only once there is a state.
    let request = store.peek(&name.request(), MAX_LINE_BYTES).await?;
    if let Some(job) = stated(store, name).await? {
        return Ok(Some(job));
    }
    let request = request.map(|object| record::decode::<Request>(object.bytes)).transpose()?;
    Ok(request.map(|(it, _)| Job {
        state: State::new(it.metadata),
        body: Vec::new(),
        is_changed: false,
        version: None,
    }))
}

pub async fn read(store: &Client, name: Name) -> Result<Option<Job>> {
    Retries::new(store, name).run(async || find(store, name).await).await
}

/// Returns the job that has the name afterwards, which may be an earlier one.
pub async fn add(store: &Client, name: Name, request: Request, body: Vec<u8>) -> Result<Option<Job>> {
    let bytes = record::encode(&request, &body);
    drop(body);
    let mut may_have_written = false;
    let attempt = async || {
        let written = store.put_if(&name.request(), &None, bytes.clone()).await;
        may_have_written |= written.is_err();
        if written?.is_some() {
            let state = State::new(request.metadata.clone());
            return Ok(Some(Job { state, body: Vec::new(), is_changed: true, version: None }));
        }
        // A conflict with no job behind it was with a write that has failed too, or has yet to show.
        let job = find(store, name).await?.ok_or_else(|| StoreError::passing("it reported a conflict"))?;
        Ok(Some(Job { is_changed: may_have_written && job.state.metadata == request.metadata, ..job }))
    };
    Retries::new(store, name).run(attempt).await
}

/// A job that has ended stays as it is.
pub async fn cancel(store: &Client, name: Name) -> Result<Option<Job>> {
    let ended_unix_ms = store.bucket.clock.unix_ms();
    let mut may_have_written = false;
    let attempt = async || {
        let Some(mut job) = find(store, name).await? else { return Ok(None) };
        match &job.state.phase {
            Phase::Cancelled(end) if may_have_written && end.ended_unix_ms == ended_unix_ms => {}
            phase if phase.end().is_some() => return Ok(Some(job)),
            _ => {
                job.state.phase = Phase::Cancelled(End::without_response(ended_unix_ms, None));
                job.state.writer.clear();
                let written = store.put_if(&name.state(), &job.version, record::encode(&job.state, &[])).await;
                may_have_written |= written.is_err();
                written?.ok_or_else(|| StoreError::passing("the job kept changing"))?;
            }
        }
        // If this fails, a runner finds the request and removes it.
        _ = store.delete(&name.request()).await;
        Ok(Some(Job { is_changed: true, ..job }))
    };
    Retries::new(store, name).run(attempt).await
}
