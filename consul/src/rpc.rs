//! The RPC transport: queries sent straight to Consul's servers.

mod config;

pub use self::config::{RpcConfig, Server};
