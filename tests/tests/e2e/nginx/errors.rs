//! Each error that the module itself makes is in nginx's log, with its cause.

use serin_tests::{Consul, Guest, Request, Scripted, Sidecar, wait_until, world};

use super::{Nginx, PROXY_HEADERS, UPSTREAM, WORKERS, get};

#[test]
fn a_trap_is_logged_with_its_cause() {
    let world = world!();
    let (address, feed, instance) = (world.address(), world.address(), world.backend("v1"));
    let flags = Guest::new(&world, "").flags();
    let guest = flags.iter().find_map(|flag| flag.strip_prefix("--filter=")).unwrap();
    let http = format!(
        "serin_filter {guest}; serin_feed {feed};
        server {{ listen {address}; location / {{ serin on; proxy_pass http://{instance}; }} }}"
    );
    let mut nginx = Nginx::start_bare(&world, address, &http);

    for (path, cause) in [("/trap", "unreachable"), ("/loop", "fuel"), ("/recurse", "stack")] {
        let mut client = nginx.client();
        client.send(get("web", path)).assert_refused(503);
        nginx.proxy.process.wait_for_log(&["[error]", "serin: the filter trapped", cause]);
        assert_eq!(client.backend(get("web", "/")), "v1");
    }
    nginx.proxy.process.wait_for_log(&["[error]", "guest was told to trap"]);
}

#[test]
fn a_map_with_no_room_in_the_zone_is_logged_and_still_routes() {
    let world = world!();
    let consul = Consul::start(&world);
    let groups = Vec::from_iter((0..400).map(|user| format!("{user:0>500}"))).join(",");
    for app in 0..6 {
        let app = format!("app-{app}");
        consul.deploy(&world, &app, &[("v1", 1)]);
        consul.set(&app, &[("versions/v1/groups", &groups)]);
    }
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let address = world.address();
    let http = format!(
        "serin_zone_size 1m; {PROXY_HEADERS}
        server {{ listen {address}; location / {{ serin on; proxy_pass http://serin; }} }}"
    );
    let mut nginx = Nginx::start(&world, &sidecar, address, &http);

    nginx.proxy.process.wait_for_log(&["[error]", "no room to save a map", "serin_zone_size 4m"]);
    assert_eq!(nginx.client().backend(Request::to("app-0")), "v1");
    nginx.assert_no_alert();
}

#[test]
fn an_answer_of_the_feed_that_cannot_be_read_is_logged_once_with_its_cause() {
    let world = world!();
    let (address, feed) = (world.address(), Scripted::listen(&world));
    let http = format!(
        "serin_filter filter.wasm; serin_feed {}; {UPSTREAM} server {{ listen {address}; }}",
        feed.address
    );
    let nginx = Nginx::start_bare(&world, address, &http);

    for (answer, cause) in [
        ("HTTP/1.1 200 OK\r\ncontent-length: 70000000\r\n\r\n", "70000000 bytes is over the limit"),
        ("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n", "200 has no Content-Length"),
        ("\x15\x03\x03\x00\x02\x02\x32", "is not HTTP"),
    ] {
        let logged = || nginx.proxy.process.log().matches(cause).count();
        let answer_a_poll = || {
            let mut poll = feed.accept();
            poll.head();
            poll.send(answer).rest();
        };
        wait_until(cause, || {
            answer_a_poll();
            logged() >= WORKERS
        });
        (0..WORKERS).for_each(|_| answer_a_poll());
        assert_eq!(logged(), WORKERS);
    }
}
