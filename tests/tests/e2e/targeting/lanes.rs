//! The key `lane`.

use std::collections::HashMap;
use std::net::SocketAddr;

use hyper::Response;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::BaggagePropagator;
use serin_tests::{Client, Consul, Instance, Proxy, Request, Site, World, on_every_proxy, world};

use super::{behind_a_balancer, set};

on_every_proxy!(
    a_request_meets_every_canary_in_its_lane,
    other_entries_are_kept_and_an_untrusted_lane_is_not,
);

const OUTSIDER: &str = "203.0.113.9";

/// Starts an instance that calls the next app through the proxy, and passes the baggage on as an
/// instrumented service does. Its answer lists the versions on the way.
fn service(
    world: &World,
    consul: &Consul,
    [app, version]: [&'static str; 2],
    next: Option<(SocketAddr, &'static str)>,
) -> Site {
    let site = Site::start(world.address(), move |request| {
        let Some((proxy, next)) = next else { return Response::new(version.to_owned()) };
        let headers = request.headers().iter();
        let headers =
            headers.map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned()));
        let (propagator, mut onward) = (BaggagePropagator::new(), HashMap::new());
        propagator
            .inject_context(&propagator.extract(&HashMap::<_, _>::from_iter(headers)), &mut onward);
        let call =
            onward.iter().fold(Request::to(next), |call, (name, value)| call.header(name, value));
        let rest = Client::new(proxy).send(call).body;
        Response::new(format!("{version} {}", str::from_utf8(&rest).unwrap()))
    });
    consul.register(&Instance::new(app, version, site.address));
    site
}

fn a_request_meets_every_canary_in_its_lane(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "other", &[("v1", 1)]);
    let stack = behind_a_balancer(&world, &consul, kind);
    let mut sites = Vec::new();
    for (app, next) in
        [("gate", Some("web")), ("web", Some("cart")), ("cart", Some("stock")), ("stock", None)]
    {
        let next = next.map(|next| (stack.proxy().address, next));
        sites.extend(["old", "new"].map(|version| service(&world, &consul, [app, version], next)));
        consul.set_weights(app, &[("old", 1), ("new", u32::from(app == "web"))]);
        if app != "gate" {
            consul.set(app, &[("versions/new/lane", "Checkout-2")]);
        }
    }
    stack.wait_until_live(|routes| {
        routes.0["apps"]["stock"]["versions"]["new"]["lane"] == "checkout-2"
    });
    let way =
        |request: Request| String::from_utf8(stack.client().send(request).body.into()).unwrap();
    let from_outside = |host| Request::to(host).header("x-forwarded-for", OUTSIDER);

    let mut ways =
        Vec::from_iter((0..60).map(|user| way(from_outside("web").user(user.to_string()))));
    ways.sort();
    ways.dedup();
    assert_eq!(ways, ["new new new", "old old old"]);

    // The gate has no lane of its own, and its calls come from a trusted address.
    set(&world, &consul, &["versions/new/weight=0"]);
    assert_eq!(
        way(Request::to("gate").header("baggage", "serin-lane=checkout-2")),
        "old new new new"
    );
    for baggage in [
        "serin-lane=checkout-2",
        "a=b, serin%2Dlane = checkout-2;p=1",
        "serin-lane=x,serin-lane=checkout-2",
    ] {
        assert_eq!(
            way(from_outside("gate").header("baggage", baggage)),
            "old old old old",
            "{baggage}"
        );
    }

    // Where the lane's version is down, the request goes on in its lane.
    consul.set("cart", &[("versions/new/disabled", "true")]);
    stack.wait_until_live(|routes| !routes.is_up("cart", "new"));
    assert_eq!(way(Request::to("web").header("baggage", "serin-lane=checkout-2")), "new old new");
}

fn other_entries_are_kept_and_an_untrusted_lane_is_not(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("blue", 0), ("named", 0), ("ruled", 0)]);
    consul.set(
        "web",
        &[
            ("versions/blue/lane", "blue"),
            ("versions/named/lane", "green"),
            ("versions/named/feature_candidate", "true"),
            ("versions/ruled/match", "header.x-rule == 1"),
        ],
    );
    let stack = behind_a_balancer(&world, &consul, kind);
    let check = |client: &str, lines: &[&str], version: &str, baggage: &str| {
        let headers = lines.iter().map(|line| line.split_once(": ").unwrap());
        let request = Request::to("web").header("x-forwarded-for", client);
        let reply =
            stack.client().send(headers.fold(request, |it, (name, value)| it.header(name, value)));
        let seen = reply.headers.get_all("seen-baggage").iter().map(|it| it.to_str().unwrap());
        assert_eq!(
            (reply.backend(), &*Vec::from_iter(seen).join(",")),
            (version, baggage),
            "{client} {lines:?}"
        );
        let args = ["explain", "web", "--client-ip", client, "--json"].into_iter();
        let args = Vec::from_iter(args.chain(lines.iter().flat_map(|line| ["-H", line])));
        assert_eq!(stack.sidecar.ask(&world, &args).json()["versions"][0]["id"], version);
    };
    let in_two = ["baggage: a=1;p", "Baggage: b=%2C, serin-lane=BLUE"];
    check("10.0.0.1", &in_two, "blue", "serin-lane=blue,a=1;p,b=%2C");
    check("fd00::1", &["baggage: serin-lane=blue", "x-rule: 1"], "blue", "serin-lane=blue");
    check("10.0.0.1", &["baggage: serin-lane=red,a=1"], "v1", "serin-lane=red,a=1");
    check(
        "10.0.0.1",
        &["baggage: serin-lane=blue", "x-serin-version: named"],
        "named",
        "serin-lane=green",
    );
    check(OUTSIDER, &in_two, "v1", "a=1;p,b=%2C");
    check(OUTSIDER, &["baggage: serin-lane=blue"], "v1", "");
    let args = ["explain", "web", "--client-ip", OUTSIDER, "-H", "baggage: serin-lane=blue"];
    stack.sidecar.ask(&world, &args).says(0, &["its client is not trusted", "baggage is removed"]);

    set(&world, &consul, &["trustedSources=203.0.113.0/24"]);
    check(OUTSIDER, &["baggage: serin-lane=blue"], "blue", "serin-lane=blue");
    check("10.0.0.1", &["baggage: serin-lane=blue"], "v1", "");
    // At an edge with no lanes of its own, `trustedSources` guards those further in.
    set(
        &world,
        &consul,
        &["versions/blue/lane=", "versions/named/lane=", "versions/blue/weight=0"],
    );
    check("10.0.0.1", &["baggage: a=1,serin-lane=blue"], "v1", "a=1");
}
