//! The manual's own examples, each reached by a reload, as a reader would.

use std::fs;

use serin_tests::{Consul, Request, Sidecar, wait_until, world};

use super::{Nginx, UPSTREAM};

fn examples<const COUNT: usize>(page: &str) -> [&str; COUNT] {
    let blocks = page.split("```nginx\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    blocks.collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn the_examples_route_and_the_way_back_works() {
    let [basic, logging] = examples(include_str!("../../../../docs/nginx.md"));
    let [before, shadow, after, several] =
        examples(include_str!("../../../../docs/consul-template.md"));
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "shop", &[("v1", 1)]);
    consul.deploy(&world, "cart", &[("c1", 1)]);
    let address = world.address();
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let (old, rendered) = (world.backend("old"), world.dir("rendered").join("canary.conf"));
    fs::write(&rendered, format!("map $http_x_correlation_id $app_host {{ default {old}; }}"))
        .unwrap();

    let localise = |example: &str| {
        let filter = format!("filter.wasm; serin_feed {}", sidecar.feed);
        example
            .replace("listen 80", &format!("listen {address}"))
            .replace("/etc/serin/filter.wasm", &filter)
            .replace("/etc/nginx/canary.conf", rendered.to_str().unwrap())
            .replace("/var/log/nginx/", "")
    };
    let mut nginx = Nginx::start_bare(&world, address, &localise(before));
    let request = |user| Request::to("shop.example.com").user(user);
    let switch_to = |nginx: &mut Nginx, example: &str, user| {
        nginx.folder.configure(&localise(example));
        nginx.reload();
        nginx.client().backend(request(user))
    };
    assert_eq!(nginx.client().backend(request("bob")), "old");

    assert_eq!(switch_to(&mut nginx, shadow, "bob"), "old");
    wait_until("serin's choice in the log", || {
        assert_eq!(nginx.client().backend(request("bob")), "old");
        let log = fs::read_to_string(nginx.dir().join("shadow.log")).unwrap();
        log.contains(&format!("{old} v1 {} \"-\"", old.ip()))
    });
    assert_eq!(switch_to(&mut nginx, after, "bob"), "v1");
    assert_eq!(switch_to(&mut nginx, shadow, "bob"), "old");
    assert_eq!(switch_to(&mut nginx, before, "bob"), "old");

    assert_eq!(switch_to(&mut nginx, basic, "bob"), "v1");
    let common = format!("serin_filter /etc/serin/filter.wasm; {UPSTREAM}");
    assert_eq!(switch_to(&mut nginx, &format!("{common}{logging}"), "bob"), "v1");
    assert!(nginx.logged("serin.log", "127.").contains(" 200 shop v1 127."));
    assert_eq!(switch_to(&mut nginx, &format!("{common}{several}"), "bob"), "v1");
    assert_eq!(nginx.client().backend(request("bob").path("/cart/1")), "c1");
    nginx.assert_no_alert();
}
