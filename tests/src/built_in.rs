//! `serin run --proxy`, with flags of the test's choice.

use std::net::SocketAddr;

use crate::{Client, Consul, Sidecar, World};

pub struct BuiltIn {
    pub address: SocketAddr,
    pub sidecar: Sidecar,
}

impl BuiltIn {
    /// Starts one worker, so that all requests use the same filter instances and the same pool.
    pub fn start(world: &World, consul: &Consul, args: &[&str]) -> Self {
        Self::with_workers(world, consul, 1, args)
    }

    /// Returns once each worker has its map.
    pub fn with_workers(world: &World, consul: &Consul, workers: usize, args: &[&str]) -> Self {
        let address = world.address();
        let own = ["--proxy", &address.to_string(), "--proxy-workers", &workers.to_string()];
        let sidecar = Sidecar::start(world, consul, &[&own, args].concat());
        sidecar.wait_for_filters(workers);
        Self { address, sidecar }
    }

    pub fn client(&self) -> Client {
        Client::new(self.address)
    }
}
