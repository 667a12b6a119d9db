//! Small functions that serin's crates share.
//!
//! This crate is internal to serin. It promises nothing, and any release may change any of it.

#![doc(hidden)]

#[cfg(feature = "backoff")]
pub mod backoff;
pub mod host_port;
#[cfg(feature = "replace")]
pub mod replace;
pub mod text;
