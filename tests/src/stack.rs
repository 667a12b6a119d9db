//! A sidecar with its proxies.

use std::collections::BTreeMap;

use crate::{Client, Consul, Proxy, Request, Routes, RunningProxy, Sidecar, World};

pub struct Stack {
    pub proxies: Vec<RunningProxy>,
    pub sidecar: Sidecar,
}

impl Stack {
    /// Returns once one proxy routes by all that is in `consul`.
    pub fn start(world: &World, consul: &Consul, kind: Proxy) -> Self {
        Self::start_with(world, consul, kind, &[])
    }

    /// Passes `args` to `serin run`.
    pub fn start_with(world: &World, consul: &Consul, kind: Proxy, args: &[&str]) -> Self {
        assert_eq!(consul.joining.is_some(), kind == Proxy::EnvoyByGossip, "use Consul::start_for");
        Self::around(world, Sidecar::start(world, consul, args), kind)
    }

    pub fn around(world: &World, mut sidecar: Sidecar, kind: Proxy) -> Self {
        sidecar.wait_until_ready();
        let mut stack = Self { proxies: Vec::new(), sidecar };
        stack.add_proxy(world, kind);
        stack
    }

    pub fn add_proxy(&mut self, world: &World, kind: Proxy) {
        self.proxies.push(kind.start(world, &self.sidecar.feed));
        self.wait_until_live(|_| true);
    }

    /// Waits until the routes meet a condition and every proxy has applied them.
    #[track_caller]
    pub fn wait_until_live(&self, condition: impl Fn(&Routes) -> bool) {
        self.sidecar.wait_for_routes(condition);
        self.sidecar.wait_for_filters(self.proxies.iter().map(|proxy| proxy.filters).sum());
    }

    /// Sets weights and waits until they are live.
    #[track_caller]
    pub fn shift(&self, consul: &Consul, app: &str, weights: &[(&str, u32)]) {
        consul.set_weights(app, weights);
        self.wait_until_live(|routes| {
            weights
                .iter()
                .all(|&(version, weight)| routes.weight(app, version) == Some(weight.into()))
        });
    }

    pub fn proxy(&self) -> &RunningProxy {
        &self.proxies[0]
    }

    pub fn client(&self) -> Client {
        self.proxy().client()
    }

    /// How many of `users` users each backend serves.
    #[track_caller]
    pub fn tally(&self, host: &str, users: usize) -> BTreeMap<String, usize> {
        let mut client = self.client();
        let mut tally = BTreeMap::new();
        for user in 0..users {
            *tally
                .entry(client.backend(Request::to(host).user(format!("user-{user}"))))
                .or_default() += 1;
        }
        tally
    }

    /// The sorted names of the backends that serve a host, among a few with like shares.
    #[track_caller]
    pub fn serving(&self, host: &str) -> Vec<String> {
        self.tally(host, 150).into_keys().collect()
    }
}
