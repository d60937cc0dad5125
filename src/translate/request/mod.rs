//! The inner form of a request, and the repairs that make its history valid in any protocol.

mod form;
pub mod history;
mod media;
pub mod names;
mod sampling;
pub mod schema;
mod target;

pub use self::form::{
    Call, Content, Format, HOSTED_TOOL, OTHER_OUTPUT, Part, Request, Role, SERVER_STATE, Tool, ToolChoice, ToolResult,
    Turn, joined,
};
pub use self::media::{Media, MediaKind, Source};
pub use self::sampling::Sampling;
pub use self::target::Target;
