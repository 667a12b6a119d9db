//! The running programs, and what each step does to them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::mem::take;
use std::net::SocketAddr;

use anyhow::{Context, ensure};
use serin_tests::{
    Backend, Cluster, Consul, Host, Instance, Load, Network, Plan, Proxy, Request, Routes, Sidecar,
    Signal, Stack, World, wait_for,
};

use super::steps::{APPS, SERVERS, STEADY, Slot, Step, VERSIONS};

pub(super) struct Scene<'a> {
    loads: Vec<Load>,
    pub(super) stacks: BTreeMap<Host, Stack>,
    cluster: Cluster<'a>,
    addresses: BTreeMap<Slot, SocketAddr>,
    /// Each is named after its address, by which the plan knows it.
    backends: BTreeMap<Slot, Backend>,
    snapshots: Vec<String>,
    /// What each sidecar had saved when the last round ended.
    old_routes: BTreeMap<Host, Vec<u8>>,
    /// The instances whose addresses another service has during this round.
    given_away: Vec<Slot>,
    /// The server that is not to be asked.
    unwell: Option<usize>,
    /// What this round has done, and so what there is to heal.
    taken: Vec<Step>,
    network: &'a Network,
    world: &'a World,
}

impl<'a> Scene<'a> {
    pub(super) fn start(world: &'a World, network: &'a Network) -> Self {
        let mut scene = Self {
            loads: Vec::new(),
            stacks: BTreeMap::new(),
            cluster: Cluster::start_in(world, network, SERVERS),
            addresses: Slot::all().map(|slot| (slot, world.address())).collect(),
            backends: BTreeMap::new(),
            snapshots: Vec::new(),
            old_routes: BTreeMap::new(),
            given_away: Vec::new(),
            unwell: None,
            taken: Vec::new(),
            network,
            world,
        };
        Slot::all().for_each(|slot| scene.start_backend(slot));
        let leader = scene.leader();
        leader.register_all(&Vec::from_iter(Slot::all().map(|slot| scene.instance(slot))));
        for app in APPS {
            leader.set_weights(app, &VERSIONS.map(|version| (version, 10)));
        }
        scene.start_stacks();
        scene.end_round();
        scene
    }

    fn start_stacks(&mut self) {
        let world = self.world;
        let server = self.network.member(Host::Server(0)).advertised;
        let own = self.network.member(Host::GossipSidecar);
        let sidecar = |source: &[(&str, String)]| {
            Sidecar::spawn(world, &world.address().to_string(), |command| {
                command.args(source.iter().flat_map(|(flag, value)| [*flag, value]));
            })
        };
        let by_gossip = sidecar(&[
            ("--join", server.gossip.to_string()),
            ("--node", "serin".into()),
            ("--bind", own.bound.gossip.to_string()),
            ("--advertise", own.advertised.gossip.ip().to_string()),
        ]);
        let by_http = sidecar(&[("--consul-addr", format!("http://{}", server.http))]);
        let by_gossip = Stack::around(world, by_gossip, Proxy::Envoy);
        let mut by_http = Stack::around(world, by_http, Proxy::Nginx);
        by_http.add_proxy(world, Proxy::BuiltIn);

        self.stacks = [(Host::GossipSidecar, by_gossip), (Host::HttpSidecar, by_http)].into();
        let proxies = self.stacks.values().flat_map(|stack| &stack.proxies);
        self.loads = proxies.map(|proxy| Load::trickle(proxy.address, STEADY)).collect();
    }

    pub(super) fn take(&mut self, step: Step) {
        let (world, network) = (self.world, self.network);
        match &step {
            Step::KillLeader => self.afflict_leader().process.kill(),
            Step::FreezeLeader => self.afflict_leader().process.signal(Signal::STOP),
            Step::IsolateLeader => self.isolate_server(self.find_leader()),
            Step::IsolateFollower => self.isolate_server((self.find_leader() + 1) % SERVERS),
            Step::IsolateEveryServer => (0..SERVERS).for_each(|at| self.isolate_server(at)),
            Step::KillSidecar(host) => self.sidecar(*host).process.kill(),
            Step::RestartSidecar(host) => self.sidecar(*host).respawn(world),
            Step::RestartWithOldRoutes(host) => {
                self.restart(*host, Some(self.old_routes[host].clone()))
            }
            Step::RestartWithNoRoutes(host) => self.restart(*host, None),
            Step::RollBackBesideTypo => {
                self.promote("v2");
                self.leader().set(STEADY, &[("stripPath", "ture")]);
                let back = [("v1/weight", "10"), ("v2/weight", "0"), ("v2/disabled", "true")];
                let keys = back.map(|(key, value)| (format!("versions/{key}"), value));
                self.leader().set(STEADY, &keys.each_ref().map(|(key, value)| (&**key, *value)));
            }
            Step::Relabel => {
                self.promote("v3");
                for slot in relabelled() {
                    self.leader().register(&self.instance(slot).with("ID", "v1"));
                    self.leader().deregister(&self.instance(slot));
                }
            }
            Step::GiveAway(app) => {
                self.given_away = Slot::all().filter(|slot| slot.app == *app).collect();
                for slot in &self.given_away {
                    self.leader().deregister(&self.instance(*slot));
                    self.leader().register(&self.heir(*slot));
                }
            }
            Step::IsolateSidecar(host) => network.isolate(*host),
            Step::KillBackend(slot) => self.kill_backend(*slot),
            Step::Restore(back) => {
                let snapshot = &self.snapshots[self.snapshots.len().saturating_sub(back + 1)];
                self.leader().restore(snapshot);
            }
            Step::Spoil { app, key, value } => self.leader().set(app, &[(key, value)]),
            Step::Set { app, key, value } => self.leader().set(app, &[(key, value)]),
            Step::Delete(folder) => self.leader().delete(folder),
            Step::Register(slot) => self.set_health(*slot, "passing"),
            Step::Deregister(slot) => self.leader().deregister(&self.instance(*slot)),
            Step::SetHealth(slot, status) => self.set_health(*slot, status),
            Step::Serve(requests) => self.loads[0].wait_for_more(*requests),
        }
        self.taken.push(step);
    }

    /// Ends every fault. Returns the backends that were dead.
    pub(super) fn heal(&mut self) -> BTreeSet<String> {
        let world = self.world;
        let mut revived = BTreeSet::new();
        let (taken, unwell) = (take(&mut self.taken), self.unwell.take());
        self.network.heal();
        for step in &taken {
            match *step {
                Step::KillLeader => self.cluster.servers[unwell.unwrap()].respawn(world),
                Step::FreezeLeader => {
                    self.cluster.servers[unwell.unwrap()].process.signal(Signal::CONT)
                }
                Step::KillSidecar(host) => self.sidecar(host).respawn(world),
                _ => {}
            }
        }
        for step in taken {
            match step {
                Step::KillBackend(slot) => {
                    self.start_backend(slot);
                    self.wait_for_calm();
                    self.set_health(slot, "passing");
                    revived.insert(self.addresses[&slot].to_string());
                }
                Step::Spoil { app, key, .. } => {
                    self.wait_for_calm();
                    self.leader().set(app, &[(&key, "1")]);
                }
                Step::RollBackBesideTypo => {
                    self.wait_for_calm();
                    self.leader().set_weights(STEADY, &VERSIONS.map(|version| (version, 10)));
                    self.leader().set(STEADY, &[("stripPath", ""), ("versions/v2/disabled", "")]);
                }
                Step::Relabel => {
                    self.wait_for_calm();
                    self.leader().set_weights(STEADY, &VERSIONS.map(|version| (version, 10)));
                    for slot in relabelled() {
                        self.set_health(slot, "passing");
                        self.leader().deregister(&self.instance(slot).with("ID", "v1"));
                    }
                }
                _ => {}
            }
        }
        revived
    }

    pub(super) fn wait_for_calm(&self) {
        wait_for("every server to follow one leader", || {
            let servers = self.cluster.servers.iter();
            let named = servers.clone().map(|server| server.try_get("/v1/status/leader"));
            let named = named.collect::<Result<Vec<_>, _>>()?;
            ensure!(named.iter().all(|leader| *leader != "" && *leader == named[0]), "{named:?}");
            servers
                .map(|server| server.try_get("/v1/catalog/services?consistent"))
                .try_for_each(|answer| answer.map(drop))
        });
    }

    pub(super) fn plan(&self) -> Routes {
        let plan = Plan::of(self.world, self.leader());
        assert_eq!(plan.exit_code, Some(0), "{:?}", plan.routes);
        plan.routes
    }

    pub(super) fn given_away(&self) -> BTreeSet<String> {
        self.given_away.iter().map(|slot| self.addresses[slot].to_string()).collect()
    }

    /// Keeps what later rounds may go back to.
    pub(super) fn end_round(&mut self) {
        for slot in take(&mut self.given_away) {
            self.leader().deregister(&self.heir(slot));
        }
        self.snapshots.push(self.leader().snapshot(self.world));
        for (host, stack) in &self.stacks {
            let saved = wait_for("saved routes", || Ok(fs::read(stack.sidecar.saved_routes())?));
            self.old_routes.insert(*host, saved);
        }
    }

    /// Asserts that no request of the load failed, or went to another app.
    pub(super) fn finish(&mut self) {
        let steady = self.addresses.iter().filter(|(slot, _)| slot.app == STEADY);
        let steady: BTreeSet<_> = steady.map(|(_, address)| address.to_string()).collect();
        for load in take(&mut self.loads) {
            let served = load.finish();
            assert!(served.keys().all(|backend| steady.contains(backend)), "{served:?}");
        }
    }

    fn find_leader(&self) -> usize {
        let leads = |&at: &usize| {
            let own = self.network.member(Host::Server(at)).advertised.rpc.to_string();
            self.cluster.servers[at].try_get("/v1/status/leader").is_ok_and(|leader| leader == own)
        };
        wait_for("a leader", || {
            (0..SERVERS).filter(|at| self.unwell != Some(*at)).find(leads).context("none leads")
        })
    }

    fn leader(&self) -> &Consul {
        &self.cluster.servers[self.find_leader()]
    }

    fn afflict_leader(&mut self) -> &mut Consul {
        let at = self.find_leader();
        self.unwell = Some(at);
        &mut self.cluster.servers[at]
    }

    fn isolate_server(&mut self, at: usize) {
        self.unwell = Some(at);
        self.network.isolate(Host::Server(at));
    }

    fn sidecar(&mut self, host: Host) -> &mut Sidecar {
        &mut self.stacks.get_mut(&host).unwrap().sidecar
    }

    fn instance(&self, slot: Slot) -> Instance {
        Instance::new(slot.app, slot.version, self.addresses[&slot])
    }

    fn heir(&self, slot: Slot) -> Instance {
        Instance::new("payroll", "heir", self.addresses[&slot])
    }

    fn restart(&mut self, host: Host, saved: Option<Vec<u8>>) {
        let (world, sidecar) = (self.world, self.sidecar(host));
        sidecar.kill_and_forget_routes();
        saved.into_iter().for_each(|saved| fs::write(sidecar.saved_routes(), saved).unwrap());
        sidecar.respawn(world);
    }

    /// Gives all of the steady app's traffic to one version, and that time to reach the proxies.
    fn promote(&self, version: &str) {
        self.leader().set_weights(STEADY, &VERSIONS.map(|id| (id, u32::from(id == version))));
        self.loads[0].wait_for_more(10);
    }

    /// Registers the instance first, as a check needs one.
    fn set_health(&self, slot: Slot, status: &str) {
        let (leader, instance) = (self.leader(), self.instance(slot));
        leader.register(&instance);
        leader.set_health(&instance, status);
    }

    fn start_backend(&mut self, slot: Slot) {
        let address = self.addresses[&slot];
        self.backends.insert(slot, Backend::start(&address.to_string(), address));
    }

    /// The proxies find out before Consul does.
    fn kill_backend(&mut self, slot: Slot) {
        self.backends.remove(&slot);
        for proxy in self.stacks.values().flat_map(|stack| &stack.proxies) {
            let mut client = proxy.client();
            for user in 0..12 {
                client.send(Request::to(slot.app).user(format!("user-{user}")));
            }
        }
        self.set_health(slot, "critical");
    }
}

fn relabelled() -> impl Iterator<Item = Slot> {
    Slot::all().filter(|slot| (slot.app, slot.version) == (STEADY, "v3"))
}
