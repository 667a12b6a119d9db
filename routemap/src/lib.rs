//! This crate holds serin's route map, its feed encoding and the routing decision.
//!
//! The sidecar describes each app as an [`App`] and sends the [differences](feed::AppChange).
//! A filter applies them to a [`Router`], which decides requests, and hands each [`host::Plan`] to
//! its proxy. Nothing here does I/O or reads a clock,
//! so the same code runs natively and in wasm.

mod app;
mod case_insensitive;
mod decide;
mod edits;
mod evaluator;
pub mod feed;
mod groups;
mod hash;
pub mod host;
mod host_table;
mod lane;
mod mirror;
mod path;
mod pool;
mod request;
mod rewrite;
mod router;
mod weight_table;
mod words;

pub use app::{App, Endpoint, Groups, KeyKind, KeySource, Settings, Share, Version};
pub use decide::{Decision, Refusal, Rule};
pub use evaluator::Evaluator;
pub use groups::{PatternError, check_patterns, measure_patterns};
pub use hash::USER_BUCKETS;
pub use mirror::{MAX_COPIES, MAX_COPY_BYTES, MAX_COPY_TIME, MIRROR_HEADER, WHOLE_MIRROR};
pub use path::normalise_path;
pub use pool::MAX_TRIES;
pub use request::{ProxyChoice, Request, find_cookie};
pub use router::{ApplyError, Router};
pub use weight_table::WeightTable;
