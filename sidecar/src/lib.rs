//! serin: canary routing from Consul into a proxy, with no reload.
//!
//! This crate is the `serin` command. Data flows one way: `watch` brings in what Consul says,
//! `compile` turns it into `routes`, and `feed` hands those to the filters.

mod admin;
mod cli;
mod clock;
mod compile;
#[cfg(feature = "proxy")]
mod demo;
mod dns;
mod feed;
mod file;
mod filter;
#[cfg(fuzzing)]
pub mod fuzzing;
mod net;
#[cfg(feature = "proxy")]
mod proxy;
mod publish;
mod routes;
mod rules;
mod saved;
mod signals;
mod text;
mod watch;

pub use cli::main;
