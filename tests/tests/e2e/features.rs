//! A filter that understands less than an app needs.

use prost::Message;
use serin_routemap::feed::{Abilities, Feature, Features, POLL_PATH, PROTOCOL, Poll, Update};
use serin_tests::{Client, Consul, Ran, Request, Sidecar, world};

#[test]
fn an_app_that_needs_more_is_named_and_is_not_live() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    consul.deploy(&world, "shop", &[("v1", 1)]);
    consul.set("shop", &[("groupingStrategy", "cookie:id")]);
    let sidecar = Sidecar::start(&world, &consul, &[]);

    let mut filter = Client::new(sidecar.feed.parse().unwrap());
    let mut poll = |applied, wants_full_map| {
        let poll = Poll { protocol: PROTOCOL, worker: "old".into(), applied, ..Poll::default() };
        let mut abilities = Abilities::default();
        abilities.features = Features::default().with(Feature::HeaderKey).to_wire();
        abilities.wants_full_map = wants_full_map;
        let body = [poll.encode_to_vec(), abilities.encode_to_vec()].concat();
        let reply = filter.send(Request::to("localhost").path(POLL_PATH).body("POST", body));
        Update::decode(reply.body).unwrap()
    };
    let full = poll(None, false);
    assert_eq!(full.changes.len(), 2);
    assert_eq!(poll(Some(full.map), false).changes, []);
    assert_eq!(poll(Some(full.map), true), full);

    sidecar
        .ask(&world, &["status"])
        .says(0, &["needs attention", "shop: a proxy's filter lacks cookie_key"]);
    let wait = |app, timeout| {
        Ran::of(&mut consul.serin(&world, &["set", app, "v1=1", "--wait", "--timeout", timeout]))
    };
    wait("web", "30s").says(0, &["Live on 1 proxy worker"]);
    wait("shop", "1s").says(1, &["too old for a key of \"shop\""]);
}
