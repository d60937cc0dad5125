//! Amazon Bedrock's InvokeModel, which wraps Anthropic's Messages in its own paths, errors and binary stream.

pub mod frames;
mod vendor;

pub use self::vendor::{VENDOR, status_of};
