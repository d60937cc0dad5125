//! Inference calls that the services make. A subrequest takes the life cycle of any request, and the gate does for it
//! what the shell, Envoy's router and the front hop do for a stream.

mod run;
mod table;

pub use self::table::Subrequests;
