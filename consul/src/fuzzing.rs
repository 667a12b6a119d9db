//! Entry points for the fuzz targets. Each panics if a parser breaks an invariant.

pub use crate::agent_config::fuzzing::agent_config;
pub use crate::gossip::fuzz as gossip;
pub use crate::rpc::fuzzing::rpc;
