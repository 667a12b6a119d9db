//! Being a member of a datacenter's LAN gossip pool.

mod keyring;
mod machine;

pub use keyring::{Key, KeyError};
