//! From Consul's keys and instances to routes. This crate does no I/O, and is told the time.
//!
//! It is internal to `serin`, and any release may change any of it.
//!
//! Each module uses only those before it: `text`, `rules`, `routes`, `compile`, `edit`.

#![doc(hidden)]

pub mod compile;
pub mod edit;
pub mod rfc3339;
pub mod routes;
pub mod rules;
pub mod text;
