//! Drops a held address that Consul now lists for another instance.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use serin_consul::Instance;

use super::app::AppState;
use super::assignment::registered_port;
use super::{Compiler, Context};
use crate::routes::{Address, Backend, identity};

/// Only a service that gained an address this recently can have taken over a held one. Any other
/// was already sharing it, as when one process is registered under two names.
const GAINED_WITHIN: Duration = Duration::from_secs(300);

/// The state of the search for reused addresses, kept while any app holds an unhealthy instance.
#[derive(Default)]
pub(super) struct Reuse {
    /// The apps that send traffic to failing or deregistered instances.
    holders: BTreeSet<String>,
    /// The instances of the services that are not routed here.
    pub(super) unrouted: BTreeMap<String, Vec<Instance>>,
    /// Whether any of the holders has a deregistered instance.
    has_vanished: bool,
    /// Whether a hold or a list of instances has changed since the last search.
    pub(super) is_due: bool,
}

impl Reuse {
    pub(super) fn holders(&self) -> impl Iterator<Item = &String> {
        self.holders.iter()
    }

    /// Records whether an app that has just been compiled is a holder.
    pub(super) fn note(&mut self, name: &str, app: &AppState, context: &Context) {
        if app.serving.iter().any(|serving| serving.doubtful_backends(context).next().is_some()) {
            self.holders.insert(name.to_owned());
            self.is_due = true;
        } else {
            self.is_due |= self.holders.remove(name);
        }
    }
}

impl Compiler {
    /// Whether the compiler needs the instances of the services that it does not route.
    pub fn needs_unrouted_services(&self) -> bool {
        self.reuse.has_vanished
    }

    /// Drops held instances whose address has been reused. Returns whether any app lost an instance
    /// and so must be compiled again.
    pub(super) fn drop_reused_addresses(&mut self) -> bool {
        self.reuse.holders.retain(|name| self.apps.contains_key(name));
        if self.reuse.holders.is_empty() {
            self.reuse = Reuse::default();
        }
        if !std::mem::take(&mut self.reuse.is_due) {
            return false;
        }
        let context = Context { options: &self.options, network: &self.network, now: self.now };
        let mut held = HashMap::<_, Vec<_>>::new();
        for name in &self.reuse.holders {
            for backend in
                self.apps[name].serving.iter().flat_map(|it| it.doubtful_backends(&context))
            {
                places(backend)
                    .for_each(|place| held.entry(place).or_default().push((name, backend)));
            }
        }
        let has_vanished = held.values().flatten().any(|(_, it)| it.missed_since.is_some());

        let mut lost = BTreeMap::<String, BTreeSet<[String; 3]>>::new();
        let mut check = |listed: &Instance| {
            let holders = held.get(&(Address::of(listed), registered_port(listed)));
            for (name, backend) in holders.into_iter().flatten() {
                if replaces(listed, backend, &context) {
                    let identity = identity(&backend.instance).map(str::to_owned);
                    lost.entry((*name).clone()).or_default().insert(identity);
                }
            }
        };
        for app in self.apps.values() {
            if app.instance_set.gained_at.is_some_and(|at| self.now < at + GAINED_WITHIN) {
                app.instance_set.listing(None).instances().for_each(|instance| check(instance));
            }
        }
        self.reuse.unrouted.values().flatten().for_each(check);

        self.reuse.has_vanished = has_vanished;
        self.reuse.unrouted.retain(|_, _| has_vanished);
        for (name, identities) in &lost {
            let Some(app) = self.apps.get_mut(name) else { continue };
            let Some(serving) = &mut app.serving else { continue };
            let keep =
                |it: &Backend| !identities.contains(&identity(&it.instance).map(str::to_owned));
            // Without the dropped instances, a version may fall below `minHealthy`.
            serving.table = serving.table.keeping(keep).with_minimum_waived(&serving.table);
            app.dirty = true;
        }
        !lost.is_empty()
    }
}

/// Returns each host and port under which the catalog could list the backend's destination.
fn places(backend: &Backend) -> impl Iterator<Item = (Address, u16)> {
    [backend.port, registered_port(&backend.instance)].into_iter().flat_map(|port| {
        let hosts = backend.resolved.iter().copied().map(Address::Ip);
        hosts.chain([Address::of(&backend.instance)]).map(move |host| (host, port))
    })
}

/// Whether the instance that Consul lists at a held backend's address is a different one.
fn replaces(listed: &Instance, held: &Backend, context: &Context) -> bool {
    let known = &held.instance;
    // A filter's map names no datacenter.
    let same_network = known.datacenter.is_empty() || known.datacenter == listed.datacenter;
    // One node may register one process twice, and then one of its checks may fail alone.
    let has_moved = listed.node != known.node && context.options.admits(listed.health);
    same_network && (held.missed_since.is_some() || has_moved)
}
