//! Compiles one app's routes from one reading of Consul, for commands that change the app.

use std::net::Ipv4Addr;
use std::time::SystemTime;

use serin_consul::{Instance, KvEntry};

use super::app::AppState;
use super::definitions::Definitions;
use super::network::{Lookup, Network};
use super::{Context, Options, Service};
use crate::routes::AppRoutes;

/// Compiles one app's routes. A datacenter missing from `instances` has no instances. Every host
/// name is assumed to resolve, since the operator's machine may not know the proxies' names.
pub fn preview(
    options: &Options,
    name: &str,
    entries: &[KvEntry],
    instances: &[(Service, Vec<Instance>)],
) -> AppRoutes {
    let mut definitions = Definitions::new(options);
    definitions.set_keys(entries.to_vec(), options);
    let definition = definitions.of(name).unwrap_or_default();
    let mut app = AppState::new(name, definition, options);
    let now = SystemTime::UNIX_EPOCH;
    for datacenter in app.failover().to_vec().into_iter().map(Some).chain([None]) {
        let known = instances.iter().find(|(service, _)| service.datacenter == datacenter);
        app.instance_set.set(
            datacenter,
            known.map(|(_, list)| list.clone()).unwrap_or_default(),
            now,
        );
    }
    app.grant(name, app.claim(name).mounts, None, options);
    let mut network = Network::default();
    let found = Some(Lookup::Found(vec![Ipv4Addr::UNSPECIFIED.into()]));
    network.names.extend(app.instance_set.names.iter().map(|name| (name.clone(), found.clone())));
    let routes = app.routes(name, &Context { options, network: &network, now }, false);
    routes.expect("its rules, its instances and their addresses are all given")
}
