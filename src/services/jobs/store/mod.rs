//! The S3 store. It knows nothing of jobs.

mod client;
#[cfg(not(target_arch = "wasm32"))]
pub mod memory;
mod signature;
mod xml;

pub use self::client::{Bucket, Client, Object, Result, StoreError, Version};
pub use self::signature::hmac;
pub use self::xml::Listed;
