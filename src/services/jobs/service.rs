//! One worker's part in deferred jobs.

use std::rc::Rc;

use weirgate_core::host::SharedCell;
use weirgate_core::service::{Context, Environment};

use crate::api::JobsApi;
use crate::runner::Runner;
use crate::shared_status::SharedStatus;
use crate::store::{Bucket, StoreError};

pub struct Jobs {
    pub api: JobsApi,
    runner: Runner,
    bucket: Rc<Bucket>,
    board: SharedCell,
    is_store_down: bool,
}

impl Jobs {
    /// `None` if the policy has no store.
    pub fn new(env: &Environment) -> Option<Jobs> {
        let store = env.policy.store.as_ref()?;
        let bucket = Bucket::new(store.clone(), env);
        let place = format!("{}/{}/{}", store.service.authority(), store.bucket, store.prefix);
        let board = env.shared.cell_at(format!("weirgate/jobs/1/{}/{place}", env.name));
        let (api, runner) =
            (JobsApi::new(bucket.clone(), board.clone()), Runner::new(bucket.clone(), board.clone(), env.seed));
        Some(Jobs { api, runner, bucket, board, is_store_down: false })
    }

    pub fn poll(&mut self, cx: &mut Context) {
        self.api.poll(cx);
        self.runner.poll(cx);
        let (good, bad) = self.bucket.calls.take();
        cx.metrics.count_store_calls(good, bad);
        let trouble = self.bucket.trouble.borrow();
        if let (false, Some(StoreError { why, .. })) =
            (std::mem::replace(&mut self.is_store_down, trouble.is_some()), &*trouble)
        {
            log::warn!("weirgate: the store of deferred jobs has failed: {why}");
        }
    }

    /// Starts no more jobs, and returns whether it has none in hand.
    pub fn retire(&mut self, cx: &mut Context) -> bool {
        self.runner.retire(cx) && self.api.is_idle()
    }

    /// As far as it knows.
    pub fn has_work(&self) -> bool {
        !self.runner.is_idle() || !self.api.is_idle() || SharedStatus::read(&self.board).waiting > 0
    }
}
