//! Asking Consul what the token may read.
