//! This dynamic nginx module runs serin's filter. It connects nginx to `serin_host`.
//!
//! Every `unsafe` block here rests on two facts. An nginx process runs all of this on one thread.
//! And what nginx passes to a callback is valid for that call, while what comes from a pool is
//! valid until the pool is destroyed, after its clean-up handlers have run.
//!
//! No safe function dereferences a pointer that it was given. It takes a reference or one of the
//! handles in `nginx`, which can be made from a pointer only in `unsafe` code.

#![cfg(all(feature = "module", not(test)))]
#![allow(unsafe_code, reason = "nginx's interface is C")]

mod balancer;
#[cfg(http_cache)]
mod cache_key;
mod config;
mod decision;
mod direct;
mod directives;
mod edits;
mod ending;
mod feed;
mod interim;
mod limits;
mod mirror;
mod module;
mod nginx;
mod open_files;
mod phases;
mod pool_key;
mod transport;
mod variables;
mod view;
mod worker;
mod zone;
