//! serin: canary routing from Consul into a proxy, with no reload.
//!
//! This crate is the `serin` command. The `pipeline` brings in what Consul says and has it compiled
//! into routes, and the `feed` hands those to the filters.
//!
//! Each module uses only those after it in this list, and a test holds the order: `cli`, `daemon`,
//! `admin`, `control`, `pipeline`, `proxy`, `feed`, `stats`, `net`, `util`.

mod admin;
mod cli;
mod control;
mod daemon;
mod feed;
#[cfg(fuzzing)]
pub mod fuzzing;
mod net;
mod pipeline;
#[cfg(feature = "proxy")]
mod proxy;
mod stats;
mod util;

pub use cli::main;
