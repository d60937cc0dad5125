//! JSON whose strings stay escaped, so that a long prompt is copied and never decoded. Keys keep their order.

mod envelope;
mod read;
mod text;
mod write;

pub use self::envelope::Envelope;
pub use self::read::{Json, Object, document};
pub use self::text::Text;
pub(crate) use self::write::object;
pub use self::write::{Value, list};
