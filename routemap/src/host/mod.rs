//! Defines what the filter and its host tell each other: the names of properties, and the [`Plan`].
//!
//! A host is the proxy that runs the filter: Envoy, nginx with the module, or the built-in proxy.

pub mod direct;
mod extras;
mod fields;
mod plan;
pub mod property;

pub use extras::{Extras, PREFIX_HEADER, Place, sets_cookie};
pub use plan::{Instance, Instances, MAX_ATTEMPTS, Plan, Statuses};
