//! The real core, on several workers and a fake clock.

mod adaptive;
mod batch;
mod breaker;
mod budgets;
mod cache;
mod defer;
mod fairness;
mod fleet;
mod forecast;
mod idempotency;
mod incidents;
mod journal;
mod ladder;
mod matrix;
mod observe;
mod overrides;
mod policy;
mod rates;
mod records;
mod retries;
mod scheduler;
mod silence;
mod simulation;
mod status;
mod world;
