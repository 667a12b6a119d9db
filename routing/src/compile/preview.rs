//! Compiles one app's routes from one reading of Consul, for commands that change the app.

use std::net::Ipv4Addr;
use std::time::SystemTime;

use serin_consul::KvEntry;

use super::app::AppState;
use super::definitions::Definitions;
use super::network::{Lookup, Network};
use super::{Compiler, Context, Input, Options, Registered, Service, tags};
use crate::routes::{AppRoutes, has_tag};
use crate::rules::{AppKey, Finding};

/// Compiles one app's routes. A datacenter missing from `instances` has no instances. Every host
/// name is assumed to resolve, since the operator's machine may not know the proxies' names.
pub fn preview(
    options: &Options,
    name: &str,
    entries: &[KvEntry],
    instances: &[(Service, Vec<Registered>)],
) -> AppRoutes {
    let mut definitions = Definitions::new(options);
    definitions.set_keys(entries.to_vec(), options);
    let mut definition = definitions.of(name).unwrap_or_default();
    definition.exposed = options.expose_tag.as_ref().is_some_and(|tag| {
        instances.iter().flat_map(|(_, list)| list).any(|it| has_tag(&it.instance, tag))
    });
    let local = instances.iter().find(|(service, _)| service.datacenter.is_none());
    let tagged = local.and_then(|(_, list)| tags::of_service(list, options.route_tags));
    definition.tagged = tagged.map(Into::into);
    let mut app = AppState::new(name, definition, options);
    app.uses_fallback = false;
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

/// Returns why sidecars would refuse the app its hosts if all apps' keys went from `before` to
/// `after`.
pub fn host_clash(
    prefix: &str,
    name: &str,
    before: Vec<KvEntry>,
    after: Vec<KvEntry>,
) -> Option<Finding> {
    let mut compiler = Compiler::new(Options { prefix: prefix.to_owned(), ..Options::default() });
    let [_, routes] = [before, after].map(|entries| {
        compiler.handle(Input::Keys(entries));
        let services = compiler.services().map(|(name, _)| Service::from(name));
        for service in Vec::from_iter(services) {
            compiler.handle(Input::Refused(service));
        }
        compiler.compile();
        compiler.routes.apps.get(name).cloned()
    });
    routes?.rejected.iter().find(|it| it.key.ends_with(AppKey::Hosts.name())).cloned()
}
