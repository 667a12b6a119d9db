//! Turns a version's addresses into the assignment of an Envoy cluster.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use serin_routemap::feed::Addresses;

use super::messages::*;

/// This is a value of Envoy's enum `HealthStatus`.
const UNHEALTHY: i32 = 2;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Members {
    pub(super) endpoints: Arc<[serin_routemap::Endpoint]>,
    /// If there are any, the other addresses get traffic only when too many of these fail.
    pub(super) preferred: Option<Addresses>,
    /// Whether a request's Host becomes the instance's name or address.
    pub(super) rewrites_host: bool,
    /// The addresses at which a filter has seen requests pile up. Envoy cannot see that itself.
    pub(super) stalled: BTreeSet<String>,
}

impl Members {
    pub(super) fn resource(&self, name: &str) -> Resource {
        let mut localities = [0, 1].map(|priority| Locality { priority, ..Locality::default() });
        let (unit, mut may_eject) = (self.unit_of_weight(), self.endpoints.len() / 2);
        for endpoint in self.endpoints.iter() {
            let Ok(address) = endpoint.address.parse::<SocketAddr>() else { continue };
            let socket =
                SocketAddress { address: address.ip().to_string(), port: address.port().into() };
            let hostname = if self.rewrites_host { endpoint.host() } else { "" }.to_owned();
            let is_ejected = may_eject > 0 && self.stalled.contains(&endpoint.address);
            may_eject -= usize::from(is_ejected);
            let is_other = |it: &Addresses| it.sorted.binary_search(&endpoint.address).is_err();
            let priority = usize::from(self.preferred.as_ref().is_some_and(is_other));
            localities[priority].endpoints.push(LbEndpoint {
                endpoint: Endpoint { address: Address { socket }, hostname },
                health_status: if is_ejected { UNHEALTHY } else { 0 },
                weight: u32::try_from(endpoint.weight / unit).unwrap_or(u32::MAX).max(1),
            });
        }
        let localities = localities.into_iter().filter(|it| !it.endpoints.is_empty()).collect();
        let assignment = Assignment { name: name.to_owned(), localities };
        Resource::new(name, Any::of(ASSIGNMENT_TYPE, &assignment))
    }

    /// Envoy refuses weights whose sum passes 32 bits. The unit is otherwise that of Consul, so
    /// that one instance's change leaves the weights of the others as they are.
    fn unit_of_weight(&self) -> u64 {
        let weights = || self.endpoints.iter().map(|endpoint| endpoint.weight);
        let sum = weights().fold(0, u64::saturating_add);
        let usual = serin_routing::routes::WEIGHT_SCALE;
        let exact = if weights().all(|weight| weight % usual == 0) { usual } else { 1 };
        exact.max(sum.div_ceil(u64::from(u32::MAX / 2)))
    }
}
