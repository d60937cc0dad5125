//! The life of a request on one worker. The shell reports events to the `driver`, and gets back each `action`.
//!
//! A request is read (`intake`), offered to the `services`, takes a ticket and perhaps waits (`queue`), and is sent on
//! (`send`). It is then `in_flight` while its `response` passes, until its `finish`. Behind a `front_hop`, an attempt
//! that fails can be followed by another (`retry`), which takes the same path. So does a `subrequest`.

#![allow(clippy::unnecessary_mut_passed, reason = "`context!` is the same whether a service changes it or not")]

mod action;
mod billing;
mod conversations;
mod cors;
mod credentials;
mod driver;
mod early;
mod finish;
mod front_hop;
mod in_flight;
mod intake;
mod non_inference;
mod observe;
mod outcome;
mod pools;
#[cfg(not(target_arch = "wasm32"))]
pub mod preview;
mod queue;
mod response;
mod response_headers;
mod retry;
mod send;
mod services;
mod shutdown;
mod subrequest;
mod table;
mod timeouts;
mod upload;

pub use self::action::{Action, ReplyPiece, ReplyStart};
pub use self::driver::{Gate, Settings};
pub use self::front_hop::Front;
