//! Keeps this member's services and checks in the catalog, as a Consul agent does.
//!
//! `state` decides what to run and what to write, and is given the time. `registrar` drives it,
//! with `probe` for the checks and the client for the catalog.

mod check;
mod definition;
mod probe;
mod registrar;
mod report;
mod state;
#[cfg(test)]
mod tests;

pub use crate::catalog::CheckStatus;
pub(crate) use definition::{CheckDefinition, HttpProbe, Probe, ServiceDefinition, Tls, Token};
pub use definition::{LocalNode, ServiceClash};
pub use registrar::Registrar;
pub use report::{CheckReport, NodeReport};
