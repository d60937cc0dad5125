//! Weirgate.
