//! What is too large harms only the app or the packet at fault.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use serin_tests::{
    Cluster, Consul, Instance, Proxy, Request, Security, Stack, Status, on_every_proxy, world,
};

on_every_proxy!(an_app_may_reach_the_limits_and_harms_nobody_past_them + gossip);

const GROUPS: &str = "versions/v2/groups";

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

fn nested(depth: usize) -> String {
    format!("~^{}deep{}$", "(".repeat(depth), ")".repeat(depth))
}

fn an_app_may_reach_the_limits_and_harms_nobody_past_them(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    consul.deploy(&world, "shop", &[("shop", 1)]);
    let mut stack = Stack::start(&world, &consul, kind);
    let loads = ["web", "shop"].map(|app| stack.load(app));

    // Nearly the largest and deepest that the sidecar accepts, which the filter must apply too.
    let groups = [list(10_000, |n| format!("u{n}")), "~^(a{1000}){25}".into(), nested(248)];
    let hosts = format!("web,{}", list(99, |n| format!("h{n}.example")));
    let paths = format!("/,{}", list(99, |n| format!("/p{n}")));
    consul.set("web", &[(GROUPS, &groups.join(",")), ("hosts", &hosts), ("paths", &paths)]);
    for version in 1..8 {
        consul.set("web", &[(&format!("versions/w{version}/groups"), "~^(b{1000}){25}")]);
    }
    stack.shift(&consul, "web", &[("v1", 2)]);
    let assert_groups_apply = |stack: &Stack| {
        for user in ["u9999", "deep"] {
            assert_eq!(stack.client().backend(Request::to("h98.example").user(user)), "v2");
        }
    };
    assert_groups_apply(&stack);

    for (weight, (key, value, cause)) in (2..).zip([
        (GROUPS, list(2000, |_| "~(a{1000}){25}".into()), "limit of 1 MiB"),
        (GROUPS, format!("~{}", "a".repeat(100_000)), "bytes in a regex"),
        (GROUPS, nested(1000), "nested"),
        ("hosts", list(101, |n| format!("h{n}")), "hosts times paths"),
    ]) {
        consul.set("web", &[(key, &value)]);
        let line = stack.sidecar.process.wait_for_log(&["web", key, cause]);
        assert!(line.len() < 2000, "{line}");
        stack.shift(&consul, "shop", &[("shop", weight)]);
        assert!(stack.sidecar.routes().rejects("web", key));
        assert_groups_apply(&stack);
    }
    let [web, shop] = loads.map(|load| Vec::from_iter(load.finish().into_keys()));
    assert_eq!([web, shop], [["v1"], ["shop"]]);
}

#[test]
fn an_app_that_consul_cannot_be_asked_about_keeps_no_other_from_starting() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    consul.set_weights("bell\u{7}", &[("v1", 1)]);
    let stack = Stack::start(&world, &consul, Proxy::BuiltIn);
    assert_eq!(stack.serving("web"), ["v1"]);
    stack.sidecar.wait_until_stale("bell");
}

#[test]
fn a_name_that_does_not_resolve_harms_only_its_instance() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let stack = Stack::start(&world, &consul, Proxy::BuiltIn);
    let load = stack.load("web");

    let (named, missing) = (world.backend("named"), world.backend("missing"));
    world.resolve("named.serin.test", named);
    let mut instances = vec![Instance::new("web", "v1", named).with("Address", "named.serin.test")];
    instances.extend((0..300).map(|n| {
        Instance::new("web", "v1", missing).on_node(&format!("n{n}"), &format!("{n}.serin.test"))
    }));
    consul.register_all(&instances);
    stack.shift(&consul, "web", &[("v1", 2)]);
    stack.wait_until_live(|routes| routes.instances("web", "v1").len() == 2);
    assert_eq!(stack.serving("web"), ["named", "v1"]);

    world.resolve("299.serin.test", missing);
    stack.wait_until_live(|routes| routes.instances("web", "v1").len() == 3);
    assert_eq!(stack.serving("web"), ["missing", "named", "v1"]);
    load.finish();
}

/// A compressed message that inflates to about 25 MB of zeros.
fn bomb() -> Vec<u8> {
    // LZW: a clear code and a zero, and then each code is the last one's zeros and one more.
    let growing = (258..4095).map(|code: u32| (code, code.ilog2() + 1));
    let codes = [(256, 9), (0, 9)].into_iter().chain(growing).chain([(4094, 12); 4600]);
    let bits: Vec<_> = codes
        .chain([(257, 12)])
        .flat_map(|(code, width)| (0..width).map(move |bit| (code >> bit & 1) as u8))
        .collect();
    let packed = bits.chunks(8).map(|bits| bits.iter().rfold(0, |byte, bit| byte << 1 | bit));
    let length = u16::try_from(packed.len()).unwrap().to_be_bytes();
    b"\x09\x81\xa3Buf\xc5".iter().copied().chain(length).chain(packed).collect()
}

#[test]
fn gossip_that_is_too_large_harms_only_itself() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::NONE);
    let consul = cluster.server();
    consul.deploy(&world, "web", &[("v1", 1)]);
    let sidecar = cluster.spawn_sidecar("edge", |command| command.args(["--log-level", "debug"]));
    let mut stack =
        Stack::around(&world, cluster.wait_until_joined("edge", sidecar), Proxy::BuiltIn);
    let load = stack.load("web");
    let member = consul.wait_for_member("edge", Status::Alive);
    let port: SocketAddr =
        format!("{}:{}", member["Addr"].as_str().unwrap(), member["Port"]).parse().unwrap();

    let deep = [&b"\x00\x81\xa1x"[..], &[0x91; 10_000], &[0]].concat();
    let socket = UdpSocket::bind(world.address()).unwrap();
    for (packet, cause) in [(bomb(), "limit of 64 KiB"), (deep, "depth limit")] {
        socket.send_to(&packet, port).unwrap();
        stack.sidecar.process.wait_for_log(&["ignoring a gossip packet", cause]);
    }
    let crowd = [&b"\x06\x81\xa5Nodes\xce\x00\x01\x00\x01"[..], &[0x80; 0x1_0001]].concat();
    for (request, cause) in [(bomb(), "limit of 20480 KiB"), (crowd, "limit of 65536 members")] {
        let mut stream = TcpStream::connect(port).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        stream.write_all(&request).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        stack.sidecar.process.wait_for_log(&["ignoring a gossip connection", cause]);
    }

    stack.shift(consul, "web", &[("v1", 2)]);
    consul.wait_for_member("edge", Status::Alive);
    load.finish_among(&["v1"]);
}
