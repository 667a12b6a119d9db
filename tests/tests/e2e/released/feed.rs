//! A filter and a sidecar work one release apart, either way.

use anyhow::ensure;
use serin_tests::released::{RecordedFeed, Recording};
use serin_tests::{
    Consul, Proxy, Request, RunningProxy, Sidecar, Stack, on_every_proxy, wait_for, world,
};

on_every_proxy!(
    the_released_filter_follows_todays_sidecar,
    todays_filter_follows_the_released_feed,
);

/// The recorded feed was made with the same keys.
const SHOP_KEYS: [(&str, &str); 8] = [
    ("hosts", "shop.example"),
    ("paths", "/cart"),
    ("stripPath", "true"),
    ("groupingStrategy", "cookie:uid"),
    ("hashSalt", "pepper"),
    ("upstreamHost", "address"),
    ("versions/v2/groups", "alice,~^qa-"),
    ("versions/v2/feature_candidate", "true"),
];

#[track_caller]
fn assert_shop_follows_its_keys(proxy: &RunningProxy) {
    let mut client = proxy.client();
    let cart = || Request::to("shop.example").path("/cart/items?page=2");
    for (user, version) in [("bob", "v1"), ("alice", "v2"), ("qa-7", "v2")] {
        let reply = client.send(cart().header("cookie", format!("uid={user}")));
        assert_eq!([reply.backend(), reply.header("seen-path")], [version, "/items?page=2"]);
        assert!(reply.header("seen-host").starts_with("127."), "{reply:?}");
    }
    assert_eq!(client.backend(cart().header("x-serin-version", "v2")), "v2");
    client.send(Request::to("shop.example")).assert_refused(404);
}

/// Sends `web` ten requests, of which two fail, and asserts that `version` answers them all.
#[track_caller]
fn send_ten_requests(proxy: &RunningProxy, version: &str) {
    for (user, status) in [200; 8].into_iter().chain([500; 2]).enumerate() {
        let request = Request::to("web").user(format!("user-{user}"));
        let reply = proxy.client().send(request.header("x-status", status.to_string()));
        assert_eq!((reply.status, reply.header("x-backend")), (status, version));
    }
}

#[track_caller]
fn wait_for_ten_requests(counts: impl Fn() -> [u64; 2]) {
    wait_for("the counts", || {
        let counts = counts();
        ensure!(counts == [10, 2], "{counts:?}");
        Ok(())
    });
}

fn the_released_filter_follows_todays_sidecar(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    for app in ["web", "shop"] {
        consul.deploy(&world, app, &[("v1", 1), ("v2", 0)]);
    }
    consul.set("shop", &SHOP_KEYS);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let proxies = vec![kind.start_with_released_filter(&world, &sidecar.feed)];
    let mut stack = Stack { proxies, sidecar };
    stack.wait_until_live(|_| true);
    assert_shop_follows_its_keys(stack.proxy());
    send_ten_requests(stack.proxy(), "v1");
    wait_for_ten_requests(|| stack.sidecar.counts("web", "v1"));

    stack.shift(&consul, "web", &[("v1", 0), ("v2", 1)]);
    send_ten_requests(stack.proxy(), "v2");
    wait_for_ten_requests(|| stack.sidecar.counts("web", "v2"));

    // Without saved routes, today's sidecar would like the map back. This filter cannot return it.
    let load = stack.load("web");
    stack.sidecar.kill_and_forget_routes();
    consul.set_weights("web", &[("v1", 1), ("v2", 0)]);
    send_ten_requests(stack.proxy(), "v2");
    stack.sidecar.restart(&world);
    stack.wait_until_live(|routes| routes.weight("web", "v1") == Some(1.0));
    send_ten_requests(stack.proxy(), "v1");

    stack.sidecar.restart(&world);
    stack.shift(&consul, "web", &[("v1", 0), ("v2", 1)]);
    send_ten_requests(stack.proxy(), "v2");
    assert_shop_follows_its_keys(stack.proxy());
    load.finish_among(&["v1", "v2"]);
}

fn todays_filter_follows_the_released_feed(kind: Proxy) {
    let world = world!();
    let feed = RecordedFeed::start(&world);
    let proxy = kind.start(&world, &feed.address);

    for (recording, version) in [(Recording::Whole, "v1"), (Recording::Change, "v2")] {
        feed.publish(recording, proxy.filters);
        // This includes a refusal, whose count the released sidecar does not know.
        assert_shop_follows_its_keys(&proxy);
        send_ten_requests(&proxy, version);
        wait_for_ten_requests(|| feed.counts("web", version));
    }

    feed.publish(Recording::Restarted, proxy.filters);
    send_ten_requests(&proxy, "v1");
    assert_shop_follows_its_keys(&proxy);
    assert_eq!(feed.unreadable(), [""; 0]);
}
