//! Being a member of a datacenter's LAN gossip pool.

mod keyring;

pub use keyring::{Key, KeyError};
