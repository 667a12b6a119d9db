//! A map near the limit that the manual states.

use anyhow::ensure;
use serin_routemap::feed::{AppChange, MapId, Update, VersionChange};
use serin_routemap::{Endpoint, Groups, KeyKind, KeySource, Settings, Share};
use serin_tests::{FixedFeed, Proxy, Request, on_every_proxy, wait_for, world};

on_every_proxy!(a_new_proxy_loads_a_map_of_60_mib);

fn a_new_proxy_loads_a_map_of_60_mib(kind: Proxy) {
    let world = world!();
    let user = |number: usize| format!("{number:04}{}", "x".repeat(1020));
    let address = world.backend("v1").to_string();
    // Each of ten apps has 6 MiB of groups, and serves only those users.
    let version = VersionChange {
        id: "v1".into(),
        share: Some(Share { up: true, ..Share::default() }),
        groups: Some(Groups { exact: (0..6 << 10).map(user).collect(), patterns: Vec::new() }),
        endpoints: vec![Endpoint { address, weight: 1, ..Endpoint::default() }],
        ..VersionChange::default()
    };
    let key = KeySource::new(KeyKind::Header, "x-correlation-id");
    let app = |name: String| AppChange {
        settings: Some(Settings {
            hosts: vec![name.clone()],
            paths: vec!["/".into()],
            key: key.clone(),
            ..Settings::default()
        }),
        versions: vec![version.clone()],
        removed: false,
        name,
    };
    let apps = (0..10).map(|number| app(format!("app-{number}"))).collect();
    let feed = FixedFeed::start(&world, &Update::new(None, MapId { epoch: 1, sequence: 1 }, apps));

    let proxy = kind.start(&world, &feed.address);
    wait_for("the map to load", || {
        let reply = proxy.client().try_send(Request::to("app-9").user(user(6000)))?;
        ensure!(reply.status == 200, "{reply:?}");
        Ok(())
    });
}
