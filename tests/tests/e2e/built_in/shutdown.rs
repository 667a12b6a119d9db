//! SIGTERM.

use std::net::TcpStream;

use serin_tests::{BuiltIn, Request, Wire, wait_until, world};

use super::{GET_SCRIPTED, GET_WEB, apps};

#[test]
fn requests_under_way_are_finished() {
    let world = world!();
    let (consul, upstream) = apps(&world);
    let mut proxy = BuiltIn::start(&world, &consul, &["--drain-timeout", "1h"]);
    let [mut idle, mut busy] = [(); 2].map(|()| Wire::connect(proxy.address));
    assert_eq!(idle.send(GET_WEB).status(), 200);
    busy.send(GET_SCRIPTED);
    let mut server = upstream.accept();
    server.head();

    proxy.sidecar.process.terminate();
    wait_until("the port to close", || TcpStream::connect(proxy.address).is_err());
    assert_eq!(idle.rest(), "");

    server.send("HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nlate");
    assert_eq!(busy.status(), 200);
    assert_eq!(busy.rest(), "late");
    drop((idle, busy));
    assert_eq!(proxy.sidecar.process.wait_for_exit(), Some(0));
}

#[test]
fn it_serves_through_the_delay_while_it_is_not_ready() {
    let world = world!();
    let (consul, _upstream) = apps(&world);
    let mut proxy = BuiltIn::start(&world, &consul, &["--drain-delay", "1h"]);
    let mut earlier = proxy.client();
    assert_eq!(earlier.backend(Request::to("web")), "v1");

    proxy.sidecar.process.terminate();
    wait_until("/readyz to turn 503", || proxy.sidecar.get("/readyz").status == 503);
    proxy.sidecar.process.wait_for_log(&["goes on serving", "1h"]);
    // Routes still follow Consul.
    consul.deploy(&world, "web", &[("v1", 0), ("v2", 1)]);
    wait_until("v2 to serve", || proxy.client().backend(Request::to("web")) == "v2");
    assert_eq!(earlier.backend(Request::to("web")), "v2");

    proxy.sidecar.process.terminate();
    assert_eq!(proxy.sidecar.process.wait_for_exit(), Some(0));
}

#[test]
fn a_request_that_never_ends_does_not_hold_it_up() {
    let world = world!();
    let (consul, upstream) = apps(&world);
    let flags = ["--drain-delay=100ms", "--drain-timeout=200ms", "--response-timeout=1h"];
    let mut proxy = BuiltIn::start(&world, &consul, &flags);
    let mut stuck = Wire::connect(proxy.address);
    stuck.send(GET_SCRIPTED);
    let _server = upstream.accept();

    proxy.sidecar.process.terminate();
    assert_eq!(proxy.sidecar.process.wait_for_exit(), Some(0));
}
