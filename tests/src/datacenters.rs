//! Datacenters joined over the WAN.
