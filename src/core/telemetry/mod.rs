//! What operators see: metrics, the audit log, and each request's decision record.

pub mod audit;
pub mod metrics;
pub mod record;
