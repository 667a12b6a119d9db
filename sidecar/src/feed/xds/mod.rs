//! Serves Envoy a cluster for each version, over delta ADS.

mod cluster;
mod envoys;
mod members;
mod messages;
mod session;
mod stream;

pub(super) use envoys::{Envoys, Offer, ProxyId};
pub(super) use session::Stalled;
pub(super) use stream::{PATH, serve};
