//! Which requests may share a pooled connection, and how many connections the pool keeps.

use std::collections::BTreeSet;

use serin_tests::{
    Certificates, Consul, FileLimit, GrpcStream, Instance, Proxy, Request, Sidecar, Stack, world,
};

use super::{Folder, Nginx, PROXY_HEADERS, get};

/// Alternates the two protocols, so that each meets a pool that holds the other's connection.
pub(super) fn assert_http_and_grpc_alternate(stack: &Stack, host: &str) {
    for _ in 0..10 {
        assert_eq!(stack.client().send(Request::to(host)).status, 200);
        let mut call = GrpcStream::open(stack.proxy().grpc, host);
        call.assert_echoes("hello");
        call.finish();
    }
}

#[test]
fn one_port_of_an_instance_serves_http_and_grpc() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    assert_http_and_grpc_alternate(&Stack::start(&world, &consul, Proxy::Nginx), "web");
}

#[test]
fn a_tls_connection_is_reused_only_under_the_checks_that_it_passed() {
    let world = world!();
    let consul = Consul::start(&world);
    let [address, shared] = [(); 2].map(|()| world.address());
    for app in ["billing", "impostor"] {
        let host = format!("{app}.test");
        world.resolve(&host, shared);
        consul.register(&Instance::new(app, "v1", shared).with("Address", host));
        consul.set_weights(app, &[("v1", 1)]);
    }
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let [ours, theirs] = [(); 2].map(|()| Certificates::for_name(&world, "billing.test"));
    let [cert, key, ca] = ["server.pem", "server.key", "ca.pem"].map(|file| ours.path(file));
    let (other_ca, folder) = (theirs.path("ca.pem"), ours.path(""));
    let http = format!(
        "server {{
            listen {shared} ssl; ssl_certificate {cert}; ssl_certificate_key {key};
            ssl_verify_client optional; ssl_client_certificate {ca};
            add_header X-Client $ssl_client_s_dn;
            return 200 $connection_requests;
        }}
        server {{
            listen {address}; serin on; {PROXY_HEADERS}
            proxy_ssl_name $serin_host; proxy_ssl_verify on; proxy_ssl_trusted_certificate {ca};
            location / {{ proxy_pass https://serin; }}
            location /unchecked {{ proxy_pass https://serin; proxy_ssl_verify off; }}
            location /other-ca {{ proxy_pass https://serin; proxy_ssl_trusted_certificate {other_ca}; }}
            location /plain {{ proxy_pass http://serin; }}
            location /mutual {{
                proxy_pass https://serin;
                proxy_ssl_certificate {folder}$arg_as.pem; proxy_ssl_certificate_key {folder}$arg_as.key;
            }}
        }}"
    );
    let nginx = Nginx::start(&world, &sidecar, address, &http);
    // One connection, and so one worker with one pool.
    let mut client = nginx.client();

    assert_eq!(client.send(get("billing", "/")).body, "1");
    assert_eq!(client.send(get("impostor", "/")).status, 502);
    assert_eq!(client.send(get("impostor", "/unchecked")).body, "1");
    assert_eq!(client.send(get("impostor", "/")).status, 502);
    assert_eq!(client.send(get("billing", "/other-ca")).status, 502);
    assert_eq!(client.send(get("billing", "/plain")).status, 400, "the instance wants TLS");
    for (name, count) in [("client", "1"), ("server", "1"), ("client", "2")] {
        let reply = client.send(get("billing", &format!("/mutual?as={name}")));
        assert_eq!(reply.header("x-client"), format!("CN={name}"));
        assert_eq!(reply.body, count);
    }
    assert_eq!(client.send(get("billing", "/")).body, "2");
    nginx.assert_no_alert();
}

#[test]
fn the_pool_of_init_keeps_a_connection_to_each_of_a_thousand_instances() {
    FileLimit::raise_own();
    let world = world!();
    let consul = Consul::start(&world);
    let addresses = Vec::from_iter((0..1000).map(|_| world.address()));
    consul
        .register_all(&Vec::from_iter(addresses.iter().map(|&at| Instance::new("web", "v1", at))));
    consul.set_weights("web", &[("v1", 1)]);
    let listen = String::from_iter(addresses.iter().map(|at| format!("listen {at};\n")));
    let folder = Folder::new(&world);
    folder.configure_with(
        "events { worker_connections 4096; }",
        &format!("server {{ {listen} return 200 '$server_port $connection_requests'; }}"),
    );
    let _instances = folder.start(&world, addresses[0], None);
    let stack = Stack::start(&world, &consul, Proxy::Nginx);

    // An answer is seen twice only if a second connection was opened to that instance.
    let (mut client, mut answers) = (stack.client(), BTreeSet::new());
    for _ in 0..2000 {
        let reply = client.send(Request::to("web"));
        assert!(reply.status == 200 && answers.insert(reply.body.clone()), "{reply:?}");
    }
    assert!(answers.iter().filter(|answer| answer.ends_with(b" 1")).count() > 750);
}
