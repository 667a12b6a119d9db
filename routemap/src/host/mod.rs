//! Defines what the filter and its host tell each other: the names of properties, and the [`Plan`].
//!
//! A host is the proxy that runs the filter: Envoy, nginx with the module, or the built-in proxy.

mod plan;
pub mod property;

pub use plan::{PerTry, Plan};
