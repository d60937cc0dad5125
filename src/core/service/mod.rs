//! How the gate and a service talk. A service is given a `Context`, says what comes `Next` for a request, and leaves
//! `Effects` for the gate to carry out. Each is a crate, and none depends on another or on the gate.

mod context;
mod effects;
mod subrequest;

pub use self::context::{Answer, Context, Environment, Next};
pub use self::effects::{Effect, Effects};
pub use self::subrequest::{Progress, Subrequest, SubrequestHandle, SubrequestResult, is_subrequest};
