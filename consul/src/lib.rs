//! A Consul client.
