//! Traefik, with its providers for Consul's keys and catalog.

use super::{Change, Contender, Observer, unique};
use crate::proxies::{self, Proxy};
use crate::rig::{Rig, VERSIONS, all_to, set};

impl Contender {
    /// `tuned` cuts Traefik's throttle from 2 s to 1 ms.
    pub(crate) fn traefik(rig: &Rig, change: Change, tuned: bool) -> Self {
        let name = unique(rig);
        let tags = [
            format!("{name}.enable=true"),
            format!("{name}.http.routers.app.rule=PathPrefix(`/`)"),
        ];
        let writes =
            Self::prepare(rig, change, &name, &tags, |version| weights(&name, all_to(version)));
        let throttle =
            Vec::from_iter(tuned.then(|| "--providers.providersThrottleDuration=1ms".to_owned()));
        let proxy = match change {
            Change::Weights => from_keys(rig, &name, &throttle),
            Change::Health => {
                let settings =
                    [format!("endpoint.address={}", rig.consul().http), format!("prefix={name}")];
                let settings = settings
                    .into_iter()
                    .chain(["watch=true", "exposedByDefault=false"].map(str::to_owned));
                let args = settings.map(|setting| format!("--providers.consulCatalog.{setting}"));
                proxies::traefik(rig.world, &Vec::from_iter(args.chain(throttle)))
            }
        };
        let (label, turns) = if tuned { ("Traefik, throttle 1 ms", 8) } else { ("Traefik", 1) };
        let observer = Observer::Proxy(proxy.address, name);
        Self {
            processes: vec![proxy.process],
            wakes_on_any_change: change == Change::Health,
            ..Self::new(label, turns, writes, observer)
        }
    }

    /// Starts a Traefik that splits traffic 90 to 10.
    pub(crate) fn steady_traefik(rig: &Rig) -> Proxy {
        let name = unique(rig);
        rig.write(&weights(&name, [90, 10]));
        from_keys(rig, &name, &[])
    }
}

fn weights(root: &str, weights: [usize; 2]) -> Vec<serde_json::Value> {
    let key = |at| format!("{root}/http/services/split/weighted/services/{at}/weight");
    weights.iter().enumerate().map(|(at, weight)| set(&key(at), &weight.to_string())).collect()
}

fn from_keys(rig: &Rig, root: &str, args: &[String]) -> Proxy {
    let http = |key: &str, value: &str| set(&format!("{root}/http/{key}"), value);
    let mut keys =
        vec![http("routers/app/rule", "PathPrefix(`/`)"), http("routers/app/service", "split")];
    for (at, (version, addresses)) in VERSIONS.iter().zip(rig.backends).enumerate() {
        keys.push(http(&format!("services/split/weighted/services/{at}/name"), version));
        let servers = addresses.iter().enumerate();
        keys.extend(servers.map(|(at, it)| {
            http(
                &format!("services/{version}/loadBalancer/servers/{at}/url"),
                &format!("http://{it}"),
            )
        }));
    }
    rig.write(&keys);
    let provider = [
        format!("--providers.consul.endpoints={}", rig.consul().http),
        format!("--providers.consul.rootKey={root}"),
    ];
    proxies::traefik(rig.world, &[&provider, args].concat())
}
