//! The parsers, as the fuzz targets call them. Each panics if an invariant is broken.

pub use crate::agent_config::fuzzing::agent_config;
pub use crate::gossip::fuzz as gossip;
pub use crate::rpc::fuzzing::rpc;
