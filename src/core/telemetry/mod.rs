//! What operators see: metrics, the audit log, and each request's decision record.

pub mod audit;
pub mod metrics;
pub mod record;

pub use self::audit::{AuditLog, Event};
pub use self::metrics::{METRIC_LABELS, Metrics, NONE, Name, OTHER, Subject, Timing};
