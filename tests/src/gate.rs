//! Stands between a sidecar and Consul, and can misbehave.
