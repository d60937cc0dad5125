//! What can be taken from a request to make it lighter for a slow provider.

mod duplicates;
mod find;
#[cfg(test)]
mod tests;
mod turns;

pub use self::find::Savings;
