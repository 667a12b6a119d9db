//! Other datacenters.
