//! Tests the router through its public interface.
#![allow(clippy::unwrap_used)]

mod feed;
mod fixture;
mod placement;
mod plan;
mod rules;
