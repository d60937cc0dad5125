//! A request as the gate and its services see it: from its `Head`, to a `Call`, to its `Summary`.

pub mod call;
pub mod compressed;
pub mod decision;
mod draft;
pub mod head;
pub mod history;
pub mod passage;
mod portable;
pub mod reply;
pub mod rewrite;
pub mod summary;
pub mod tags;

pub use self::call::{Attempt, Call, Deferrable};
pub use self::compressed::Unpacked;
pub use self::decision::{Actions, Decision};
pub use self::head::{Head, OWN_ROUTES};
pub use self::history::{AttemptId, Charge, History, PastAttempt, Sender};
pub use self::portable::Portable;
pub use self::reply::{CallerRetry, HeaderEdit, Reply};
pub use self::rewrite::{CLUSTER, Destination, HeaderRewrite};
pub use self::summary::{SentAttempt, Summary};
pub use self::tags::{REQUEST_ID, RequestName};
