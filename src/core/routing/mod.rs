//! What the policy says of a request: whose it is, where it may go, and what it may use. Nothing here has state.

pub mod affordable;
pub mod allowance;
pub mod blame;
pub mod capabilities;
pub mod choice;
pub mod classify;
pub mod reduce;
pub mod route;
pub mod state;
pub mod warmth;

pub use self::affordable::SAFE_CAP;
pub use self::allowance::Grant;
pub use self::blame::{Blame, Circumstances, Party};
pub use self::capabilities::{Unfit, Uses};
pub use self::choice::{Carrier, Choice};
pub use self::classify::{Caller, Profile};
pub use self::reduce::Reduction;
pub use self::route::{Route, RoutedRequest};
