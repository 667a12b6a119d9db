//! Turns Consul's keys and instances into routes. This crate does no I/O and reads no clock.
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
