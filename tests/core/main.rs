//! The real core, on several workers and a fake clock.

mod adaptive;
mod breaker;
mod budgets;
mod fairness;
mod forecast;
mod incidents;
mod journal;
mod policy;
mod rates;
mod scheduler;
mod simulation;
mod world;
