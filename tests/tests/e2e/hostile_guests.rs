//! Filters that go wrong in the built-in proxy.

use serin_tests::{Client, Consul, Guest, Process, Request, WebSocket, Wire, world};

#[test]
fn a_fault_costs_its_request_and_a_new_instance_serves_the_next() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let mut proxy = Guest::new(&world, "kept").in_built_in(&world, &consul, 1);
    let address = proxy.address;
    let get = |path| Client::new(address).send(Request::to("web").path(path));

    let faults = ["/trap", "/trap-late", "/loop", "/grow", "/recurse", "/pointer"];
    for (done, fault) in faults.into_iter().enumerate() {
        assert_eq!(get(fault).status, 503, "{fault}");
        assert_eq!(get("/requests").body, "1", "the instance outlived {fault}");
        assert_eq!(get("/").backend(), "v1");
        assert_eq!(get("/configuration").body, "kept");
        assert_eq!(get("/count").body, (done + 1).to_string(), "shared data was lost");
    }
    proxy.sidecar.process.wait_for_log(&["guest was told to trap"]);

    // A request that the broken instance had paused is answered, and not left to hang.
    let mut held = Wire::connect(address);
    held.send("GET /hold HTTP/1.1\r\nhost: web\r\n\r\n");
    proxy.sidecar.process.wait_for_log(&["guest holds a request"]);
    assert_eq!(get("/trap").status, 503);
    assert_eq!(held.status(), 503);

    assert_eq!(get("/").backend(), "v1");
    WebSocket::open(address, "web").assert_echoes("still here");
    assert_eq!(proxy.sidecar.get("/healthz").status, 200);
}

#[test]
fn a_filter_that_cannot_start_stops_serin() {
    let world = world!();
    let consul = Consul::start(&world);
    let text = world.dir("filter").join("text.wasm");
    std::fs::write(&text, "not a module").unwrap();

    for (flags, cause) in [
        (vec![format!("--filter={}", text.display())], "text.wasm"),
        (Guest::new(&world, "refuse").flags(), "configuration"),
    ] {
        let mut command = world.serin();
        command.args(["run", "--consul-addr", &consul.url()]).args(flags);
        for flag in ["--feed", "--admin", "--proxy"] {
            command.args([flag, &world.address().to_string()]);
        }
        let mut process =
            Process::spawn(&world, "serin", command.arg("--data-dir").arg(world.dir("data")));
        assert!(matches!(process.wait_for_exit(), Some(1 | 2)));
        assert!(process.log().contains(cause));
    }
}
