//! What serin itself keeps in Consul: the sidecars' reports, and rollouts.

mod apps;
pub(crate) mod fleet;
mod layout;
pub(crate) mod rollout;

pub(crate) use layout::{KvLayout, Prefixes};
