//! The one rule for forwarding headers, in the configurations that `serin init` writes.

use std::net::TcpStream;

use serin_tests::{Consul, Proxy, Reply, Request, RunningProxy, Sidecar, Wire, World, world};

serin_tests::on_every_proxy!(
    no_peer_is_believed_by_default,
    a_peer_outside_the_trusted_networks_is_not_believed,
    a_trusted_proxy_is_believed,
);

/// The client that the version `chosen` is for.
const CLIENT: &str = "203.0.113.7";

const OTHERS: [(&str, &str); 8] = [
    ("forwarded", "for=203.0.113.7;proto=https"),
    ("x-real-ip", CLIENT),
    ("x-forwarded-port", "443"),
    ("x-forwarded-prefix", "/shop"),
    ("x-forwarded-scheme", "https"),
    ("x-forwarded-server", "balancer"),
    ("x-forwarded-ssl", "on"),
    ("x-forwarded-uri", "/shop/cart"),
];

struct Scene {
    proxy: RunningProxy,
    /// The test's own address, as the proxy sees it.
    peer: String,
    _source: (Sidecar, Consul),
}

impl Scene {
    fn start(world: &World, kind: Proxy, trusted: Option<&str>) -> Self {
        let consul = Consul::start(world);
        consul.deploy(world, "shop", &[("rest", 1), ("chosen", 0)]);
        consul
            .set("shop", &[("groupingStrategy", "client_ip"), ("versions/chosen/groups", CLIENT)]);
        let sidecar = Sidecar::start(world, &consul, &[]);
        let proxy = match trusted {
            Some(networks) => kind.start_trusting(world, &sidecar.feed, networks),
            None => kind.start(world, &sidecar.feed),
        };
        sidecar.wait_for_filters(proxy.filters);
        let peer = TcpStream::connect(proxy.address).unwrap().local_addr().unwrap().ip();
        Self { proxy, peer: peer.to_string(), _source: (sidecar, consul) }
    }

    /// Sends it over HTTP/1.1, and over HTTP/2 to where the proxy takes gRPC.
    fn send(&self, request: Request) -> [Reply; 2] {
        [self.proxy.client().send(request.clone()), request.over_http2(self.proxy.grpc, &[]).0]
    }
}

fn from_a_balancer(chain: &str) -> Request {
    let set = [
        ("x-forwarded-for", chain),
        ("x-forwarded-proto", "https"),
        ("x-forwarded-host", "shop.example"),
    ];
    let headers = set.into_iter().chain(OTHERS);
    headers.fold(Request::to("shop:81"), |request, (name, value)| request.header(name, value))
}

/// All lines of a header that the instance got, as one list with no spaces.
fn seen(reply: &Reply, name: &str) -> String {
    let lines = reply.headers.get_all(format!("seen-{name}")).into_iter();
    Vec::from_iter(lines.map(|line| line.to_str().unwrap())).join(",").replace(' ', "")
}

fn for_proto_and_host(reply: &Reply) -> [String; 3] {
    ["for", "proto", "host"].map(|name| seen(reply, &format!("x-forwarded-{name}")))
}

#[track_caller]
fn assert_only_the_proxy_speaks(scene: &Scene, request: Request) {
    for reply in scene.send(request) {
        assert_eq!(reply.backend(), "rest");
        assert_eq!(reply.header("seen-host"), "shop:81");
        assert_eq!(for_proto_and_host(&reply), [&scene.peer, "http", "shop:81"]);
        for (name, _) in OTHERS {
            assert!(!reply.headers.contains_key(format!("seen-{name}")), "{reply:?}");
        }
    }
}

fn no_peer_is_believed_by_default(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, None);
    assert_only_the_proxy_speaks(&scene, from_a_balancer(CLIENT));

    // A host in the request line beats the header, and keeps its port.
    let mut client = Wire::connect(scene.proxy.address);
    let head = client.send("GET http://shop:81/ HTTP/1.1\r\nhost: other\r\n\r\n").head();
    for name in ["host", "x-forwarded-host"] {
        assert!(head.contains(&format!("seen-{name}: shop:81\r\n")), "{head}");
    }
}

fn a_peer_outside_the_trusted_networks_is_not_believed(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, Some("10.0.0.0/8,2001:db8::/32"));
    assert_only_the_proxy_speaks(&scene, from_a_balancer(CLIENT));
    assert_only_the_proxy_speaks(&scene, from_a_balancer(&format!("{CLIENT}, 10.1.1.1")));
}

fn a_trusted_proxy_is_believed(kind: Proxy) {
    let world = world!();
    let scene = Scene::start(&world, kind, Some("127.0.0.0/8,10.0.0.0/8"));
    let peer = &scene.peer;
    assert_only_the_proxy_speaks(&scene, Request::to("shop:81"));

    for reply in scene.send(from_a_balancer(CLIENT)) {
        assert_eq!(reply.backend(), "chosen");
        let chain = format!("{CLIENT},{peer}");
        assert_eq!(for_proto_and_host(&reply), [&chain, "https", "shop.example"]);
        for (name, value) in OTHERS {
            assert_eq!(seen(&reply, name), value);
        }
    }

    // The client is the last address that is not a trusted proxy's. It may have made up the rest.
    for (chain, backend) in [
        ("203.0.113.7, 10.1.1.1", "chosen"),
        ("198.51.100.1,203.0.113.7", "chosen"),
        ("203.0.113.7, 198.51.100.1", "rest"),
    ] {
        for reply in scene.send(from_a_balancer(chain)) {
            assert_eq!(reply.backend(), backend, "{chain}");
        }
    }
    for reply in scene.send(from_a_balancer(CLIENT).header("x-forwarded-for", "198.51.100.1")) {
        assert_eq!(reply.backend(), "rest");
        assert_eq!(seen(&reply, "x-forwarded-for"), format!("{CLIENT},198.51.100.1,{peer}"));
    }

    // A balancer lets these names through from its own clients.
    let imitations = Request::to("shop:81").header("x_forwarded_proto", "https");
    assert_only_the_proxy_speaks(&scene, imitations.header("x_real_ip", CLIENT));
}
