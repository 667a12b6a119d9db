//! What the plan says of requests, and whether proxies do that.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use serin_routemap::feed::{AppChange, MapId, Update};
use serin_routemap::{App, Endpoint, Groups, KeyKind, KeySource, Router, Settings, Share, Version};
use serin_tests::{Client, Request, Routes, Sidecar, Stack};

use super::steps::{APPS, VERSIONS};

const KEY_HEADER: &str = "x-correlation-id";
const USERS: usize = 20;

/// One of two instances is missed in so many draws less than once in 10^12 times.
const DRAWS: usize = 40;

pub(super) struct Oracle {
    plan: Routes,
    router: Router,
    /// Backends that may get no request, as a filter avoids one for a while after it has failed.
    revived: BTreeSet<String>,
    /// Addresses that Consul has given to a service which is not routed.
    given_away: BTreeSet<String>,
}

impl Oracle {
    pub(super) fn new(
        plan: Routes,
        revived: BTreeSet<String>,
        given_away: BTreeSet<String>,
    ) -> Self {
        let add = |name| AppChange::between(name, None, Some(&app(&plan.0["apps"][name])));
        let changes = plan.apps().into_iter().filter_map(add).collect();
        let mut router = Router::default();
        router.apply(Update::new(None, MapId { epoch: 1, sequence: 1 }, changes)).unwrap();
        Self { plan, router, revived, given_away }
    }

    pub(super) fn check_requests(&self, stack: &Stack) -> Result<()> {
        for (number, proxy) in stack.proxies.iter().enumerate() {
            for app in APPS {
                // A connection for each app, so that more than one worker is asked.
                self.check_app(&mut proxy.client(), app)
                    .with_context(|| format!("proxy {number}"))?;
            }
        }
        Ok(())
    }

    /// The sidecar's routes must be the plan, and every filter must have applied them.
    pub(super) fn check_maps(&self, Stack { sidecar, proxies }: &Stack) -> Result<()> {
        let status = admin(sidecar, "/v1/status")?;
        let held = sidecar.held();
        // A hold on an app that the plan can serve has to end by itself.
        ensure!(!held.iter().any(|app| self.can_serve(app)), "held: {}", status["holds"]);
        if !held.is_empty() {
            self.check_holds(&Routes(admin(sidecar, "/v1/routes")?))?;
            sidecar.accept();
        }
        let routes = admin(sidecar, "/v1/routes")?;
        for app in APPS {
            let (live, planned) = (&routes["apps"][app], &self.plan.0["apps"][app]);
            ensure!(
                live == planned,
                "{app} is\n{live}\nand not\n{planned}\nstale: {}",
                status["stale"]
            );
        }
        // Read after the routes, so that "current" speaks of those.
        let status = admin(sidecar, "/v1/status")?;
        ensure!(items(&status["stale"]).next().is_none(), "stale: {}", status["stale"]);
        let filters: usize = proxies.iter().map(|proxy| proxy.filters).sum();
        let current = items(&status["proxies"]).filter(|filter| filter["current"] == true);
        ensure!(current.count() == filters, "not every filter is current: {status}");
        Ok(())
    }

    /// No hold may keep an address that only another service has now.
    fn check_holds(&self, live: &Routes) -> Result<()> {
        for app in APPS {
            let planned = self.plan.0["apps"][app].to_string();
            for instance in VERSIONS.into_iter().flat_map(|version| live.instances(app, version)) {
                let is_registered =
                    planned.contains(&instance["node"].to_string()) && instance["node"] != "";
                let address = address(instance);
                ensure!(
                    is_registered || !self.given_away.contains(&address),
                    "{app} holds {address}"
                );
            }
        }
        Ok(())
    }

    fn can_serve(&self, app: &str) -> bool {
        let share = |version| self.plan.0["apps"][app]["versions"][version]["share"].as_f64();
        VERSIONS.into_iter().filter_map(share).any(|share| share > 0.0)
    }

    /// Each request must reach an instance of its version, and each such instance must be reached.
    fn check_app(&self, client: &mut Client, app: &str) -> Result<()> {
        let mut reached = self.revived.clone();
        for probe in probes() {
            let request = probe
                .0
                .iter()
                .fold(Request::to(app), |request, (name, value)| request.header(name, value));
            let version = match self.router.decide(&probe, Some(app), &mut fastrand::Rng::new()) {
                Ok(decision) => decision.version(),
                Err(refusal) => {
                    let reply = client.try_send(request)?;
                    let refused = reply.headers.contains_key("x-serin-reason");
                    ensure!(
                        refused && reply.status == refusal.status(),
                        "{app}, {probe:?}: {refusal}, yet {reply:?}"
                    );
                    continue;
                }
            };
            let planned: BTreeSet<_> =
                self.plan.instances(app, version).iter().map(address).collect();
            for _ in 0..DRAWS {
                let reply = client.try_send(request.clone())?;
                ensure!(
                    reply.status == 200 && planned.contains(reply.backend()),
                    "{app}, {probe:?}: {version} is at {planned:?}, yet {reply:?}"
                );
                reached.insert(reply.backend().to_owned());
                if planned.is_subset(&reached) {
                    break;
                }
            }
            ensure!(planned.is_subset(&reached), "{app}: of {planned:?}, some get no request");
        }
        Ok(())
    }
}

/// A sidecar that has just been started may not answer yet.
fn admin(sidecar: &Sidecar, path: &str) -> Result<Value> {
    Client::new(sidecar.admin).try_send(Request::to(&sidecar.admin.to_string()).path(path))?.json()
}

/// The headers of a request.
#[derive(Debug)]
struct Probe(Vec<(&'static str, String)>);

/// Some for each rule: weights and patterns, exact groups, and feature candidates.
fn probes() -> impl Iterator<Item = Probe> {
    let key = |key| (KEY_HEADER, key);
    let users = (0..USERS).map(move |user| vec![key(format!("user-{user}"))]);
    let testers = VERSIONS.map(|version| vec![key(format!("tester-{version}"))]);
    let askers =
        VERSIONS.map(|version| vec![key("asker".into()), ("x-serin-version", version.into())]);
    users.chain(testers).chain(askers).map(Probe)
}

impl serin_routemap::Request for Probe {
    fn header(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        self.0.iter().find(|header| header.0 == name).map(|header| header.1.as_bytes().into())
    }

    fn cookie(&self, _: &str) -> Option<Cow<'_, [u8]>> {
        None
    }

    fn client_ip(&self) -> Option<Cow<'_, [u8]>> {
        None
    }
}

/// Reads as much of the plan's document as the steps can change.
fn app(planned: &Value) -> App {
    let versions = planned["versions"].as_object().unwrap().iter();
    App {
        settings: Settings {
            key: KeySource::new(KeyKind::Header, KEY_HEADER),
            salt: text(&planned["hash_salt"]).into(),
            ..Settings::default()
        },
        versions: versions.map(|(id, planned)| (id.clone(), version(planned))).collect(),
    }
}

fn version(planned: &Value) -> Version {
    let mut groups = Groups::default();
    let mut share = Share {
        weight: (planned["weight"].as_f64().unwrap() * 1e9) as u64,
        up: planned["up"] == true,
        candidate: planned["feature_candidate"] == true,
        default: false,
    };
    for group in items(&planned["groups"]).map(text) {
        match group.strip_prefix('~') {
            Some(pattern) => groups.patterns.push(pattern.into()),
            None if group == "default" => share.default = true,
            None => groups.exact.push(group.into()),
        }
    }
    let endpoint = |address| Endpoint { address, name: String::new(), weight: 1 };
    let addresses: BTreeSet<_> = items(&planned["instances"]).map(address).collect();
    Version {
        share,
        groups: Arc::new(groups),
        endpoints: addresses.into_iter().map(endpoint).collect(),
    }
}

fn address(instance: &Value) -> String {
    format!("{}:{}", text(&instance["address"]), instance["port"])
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().unwrap().iter()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
