//! Responses that nginx might take for something else: interim ones, and errors on pooled connections.

use serin_tests::{Consul, Instance, Proxy, Request, Scripted, Sidecar, Stack, Wire};
use serin_tests::{wait_until, world};

use super::{Nginx, PROXY_HEADERS, get};

const GET: &str = "GET / HTTP/1.1\r\nhost: web\r\n\r\n";
const HINTS: &str = "HTTP/1.1 103 Early Hints\r\nlink: </a.css>; rel=preload\r\n\r\n";
const FAILURE: &str = "HTTP/1.1 500 Oops\r\ncontent-length: 4\r\n\r\noops";

#[test]
fn the_final_response_follows_interim_ones_and_is_counted() {
    let world = world!();
    let consul = Consul::start(&world);
    let instance = Scripted::listen(&world);
    consul.register(&Instance::new("web", "v1", instance.address));
    consul.set_weights("web", &[("v1", 1)]);
    let mut stack = Stack::start(&world, &consul, Proxy::Nginx);
    let mut client = Wire::connect(stack.proxy().address);
    let assert_failure = |client: &mut Wire| {
        let head = client.head();
        assert!(head.starts_with("http/1.1 500") && !head.contains("link"), "{head}");
        assert_eq!(client.read_until("oops"), "oops");
    };

    client.send(GET);
    let mut server = instance.accept();
    server.head();
    server.send(&format!("{HINTS}{FAILURE}"));
    assert_failure(&mut client);

    // The same connections, and a byte at a time.
    client.send(GET);
    server.head();
    for byte in format!("HTTP/1.1 100 Continue\n\nHTTP/1.1 102\r\n\r\n{HINTS}{FAILURE}").chars() {
        server.send(&byte.to_string());
    }
    assert_failure(&mut client);

    // A retry, after the instance has dropped the pooled connection.
    client.send(GET);
    server.head();
    drop(server);
    let mut server = instance.accept();
    server.head();
    server.send(&format!("{HINTS}{HINTS}{FAILURE}"));
    assert_failure(&mut client);
    wait_until("three errors", || stack.sidecar.counts("web", "v1") == [3, 3]);

    client.send(GET);
    server.head();
    while server.try_send(&"HTTP/1.1 102 Processing\r\n\r\n".repeat(1000)) {}
    assert_eq!(client.status(), 502);
    stack.proxies[0].process.wait_for_log(&["[error]", "over 1 MiB of 1xx responses"]);
}

#[test]
fn an_error_on_a_pooled_connection_moves_to_another_instance() {
    let world = world!();
    let consul = Consul::start(&world);
    let [address, busy] = [(); 2].map(|()| world.address());
    consul.register(&Instance::new("busy", "v1", busy));
    consul.register(&Instance::new("web", "v1", busy).weight(1000));
    consul.register(&Instance::new("web", "v1", world.backend("good")));
    ["busy", "web"].iter().for_each(|app| consul.set_weights(app, &[("v1", 1)]));
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let http = format!(
        "server {{ listen {busy}; return 503 busy; }}
        server {{
            listen {address}; serin on; {PROXY_HEADERS}
            add_header X-Tried $upstream_status always;
            location / {{ proxy_pass http://serin; proxy_next_upstream error http_503; }}
        }}"
    );
    let nginx = Nginx::start(&world, &sidecar, address, &http);
    let mut client = nginx.client();

    wait_until("a request to meet the busy instance", || {
        // With no other instance to try, this leaves a connection to the busy one in the pool.
        assert_eq!(client.send(Request::to("busy")).body, "busy");
        let reply = client.send(get("web", "/"));
        assert_eq!(reply.backend(), "good");
        reply.header("x-tried") == "503, 200"
    });
    nginx.assert_no_alert();
}
