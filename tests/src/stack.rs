//! A sidecar with its proxies.

use std::collections::BTreeMap;

use anyhow::ensure;

use crate::{Client, Consul, Load, Proxy, Request, Routes, RunningProxy, Sidecar, World, wait_for};

/// Turns each `fn(Proxy)` into two tests on Envoy, whose sidecars follow Consul over HTTP and by
/// gossip. The scenario gets its server from [`Consul::start_for`].
#[macro_export]
macro_rules! on_both_sources {
    ($($scenario:ident),+ $(,)?) => {$(
        mod $scenario {
            #[test]
            fn http() {
                super::$scenario($crate::Proxy::Envoy);
            }

            #[test]
            fn gossip() {
                super::$scenario($crate::Proxy::EnvoyByGossip);
            }
        }
    )+};
}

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

    /// Waits until just these apps are held, and every proxy has applied that.
    #[track_caller]
    pub fn wait_for_holds(&self, apps: &[&str]) {
        wait_for(&format!("the holds to be {apps:?}"), || {
            let held = self.sidecar.held();
            ensure!(held == apps, "{held:?}");
            Ok(())
        });
        self.wait_until_live(|_| true);
    }

    /// Waits until just these backends serve a host. No request may fail meanwhile.
    #[track_caller]
    pub fn wait_until_serving(&self, host: &str, backends: &[&str]) {
        wait_for(&format!("{backends:?} to serve {host}"), || {
            let serving = self.serving(host);
            ensure!(serving == backends, "{serving:?}");
            Ok(())
        });
    }

    /// Starts light traffic through the first proxy.
    pub fn load(&self, host: &'static str) -> Load {
        Load::light(self.proxy().address, host)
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

    /// Counts how many of `users` users each backend serves.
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

    /// Returns the sorted names of the backends that serve a host. A very small share may be missed.
    #[track_caller]
    pub fn serving(&self, host: &str) -> Vec<String> {
        self.tally(host, 150).into_keys().collect()
    }
}

impl Load {
    /// Stops after a few more requests, and asserts that none failed or went to another backend.
    #[track_caller]
    pub fn finish_among(self, backends: &[&str]) {
        self.wait_for_more(20);
        let served = self.finish();
        assert!(served.keys().all(|name| backends.contains(&name.as_str())), "{served:?}");
    }
}
