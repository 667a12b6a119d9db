//! One guest, the same requests and the same expected values on each host. Envoy is the reference.

use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::UNIX_EPOCH;

use hyper::HeaderMap;
use serin_tests::{Client, Consul, Guest, Process, Reply, Request, Scripted, Wire, World, world};

const CONFIGURATION: &str = "colour: grün\n";

#[test]
fn envoy() {
    let world = world!();
    let (consul, guest, _silent) = prepare(&world);
    let mut stack = guest.in_envoy(&world, &consul);
    let proxy = &mut stack.proxies[0];
    check(Host { address: proxy.address, process: &mut proxy.process });
}

#[test]
fn built_in() {
    let world = world!();
    let (consul, guest, _silent) = prepare(&world);
    let mut proxy = guest.in_built_in(&world, &consul, 2);
    check(Host { address: proxy.address, process: &mut proxy.sidecar.process });
}

fn prepare(world: &World) -> (Consul, Guest, Scripted) {
    let consul = Consul::start(world);
    consul.deploy(world, "web", &[("v1", 1)]);
    consul.deploy(world, "other", &[("other", 1)]);
    let silent = Scripted::listen(world);
    let guest = Guest::new(world, CONFIGURATION)
        .upstream("checker", world.backend("checker"))
        .upstream("closed", world.address())
        .upstream("silent", silent.address);
    (consul, guest, silent)
}

/// Starting a host is slow, so one serves all scenarios, and each is run even if another fails.
fn check(mut host: Host) {
    let scenarios = [
        headers,
        bodies,
        trailers,
        added_trailers,
        absent_maps,
        pause_and_resume,
        local_replies,
        http_calls,
        properties,
        shared_data_and_queues,
        metrics,
        logs,
        time,
        wasi,
        mistakes,
        bad_arguments,
        bad_pointers,
        calls_that_lead_nowhere,
        invalid_headers,
    ];
    let outcomes = scenarios.map(|scenario| catch_unwind(AssertUnwindSafe(|| scenario(&mut host))));
    assert!(outcomes.iter().all(Result::is_ok), "see the failures above");
}

struct Host<'a> {
    address: SocketAddr,
    process: &'a mut Process,
}

impl Host<'_> {
    #[track_caller]
    fn send(&self, request: Request) -> Reply {
        Client::new(self.address).send(request)
    }

    #[track_caller]
    fn ask(&self, path: &str) -> Vec<String> {
        self.findings(to(path))
    }

    #[track_caller]
    fn findings(&self, request: Request) -> Vec<String> {
        let reply = self.send(request);
        assert_eq!(reply.status, 200, "{reply:?}");
        String::from_utf8_lossy(&reply.body).lines().map(str::to_owned).collect()
    }
}

fn to(path: &str) -> Request {
    Request::to("web").path(path)
}

const TO_EDIT: [(&str, &str); 4] =
    [("x-replace", "a"), ("x-remove", "b"), ("x-omit", "c"), ("x-add", "d")];

/// The guest has edited [`TO_EDIT`] on its way up, and the backend's echo of it on the way down.
#[track_caller]
fn assert_edited(map: &HeaderMap) {
    let values = |name| {
        let values = map.get_all(format!("seen-x-{name}")).iter();
        values.map(|value| value.to_str().unwrap()).collect::<Vec<_>>().join(",")
    };
    assert_eq!(
        ["replace", "remove", "omit", "add", "absent"].map(values),
        ["a++", "", "", "d,x,seen-x", "None,None"]
    );
}

fn headers(host: &mut Host) {
    let request = TO_EDIT.iter().fold(to("/headers"), |all, (name, value)| all.header(name, value));
    assert_edited(&host.send(request).headers);
    assert_eq!(
        host.ask("/pseudo-headers?a=1"),
        [":authority web", ":method GET", ":path /pseudo-headers?a=1", ":scheme http"]
    );
    assert_eq!(host.ask("/end-of-stream"), ["true"]);
    assert_eq!(host.findings(to("/end-of-stream").body("POST", "more")), ["false"]);

    // serin's filter comes second, and so routes by what the guest wrote.
    let reply = host.send(to("/redirect"));
    assert_eq!([reply.backend(), reply.header("seen-path")], ["other", "/elsewhere?b=2"]);
}

fn bodies(host: &mut Host) {
    assert_eq!(host.send(to("/body").body("POST", "hello")).body, "<<HELLO:EL>:HE>");
    // Too long to arrive in one piece.
    let reply = host.send(to("/body").body("POST", "x".repeat(300_000)));
    assert!(reply.body == format!("<<{}:XX>:XX>", "X".repeat(300_000)), "{}", reply.body.len());
}

fn trailers(host: &mut Host) {
    let request = to("/trailers").header("content-type", "application/grpc");
    let (reply, trailers) = request.body("POST", "\0\0\0\0\0").over_http2(host.address, &TO_EDIT);
    assert_eq!(reply.body, "\0\0\0\0\0");
    assert_edited(&trailers);
    assert_eq!(trailers["grpc-status"], "0");
}

fn added_trailers(host: &mut Host) {
    let request = || to("/add-trailer").body("POST", "\0\0\0\0\0");
    let grpc = request().header("content-type", "application/grpc");
    let (reply, trailers) = grpc.over_http2(host.address, &[]);
    assert_eq!(reply.body, "\0\0\0\0\0");
    assert_eq!(trailers["seen-x-added"], "up");

    let (reply, trailers) = request().over_http2(host.address, &[]);
    assert_eq!(reply.body, "\0\0\0\0\0");
    assert_eq!(trailers["x-added"], "down");

    // HTTP/1.1 has no room for them after a body of known length, but the connection is sound.
    let mut client = Client::new(host.address);
    for _ in 0..2 {
        assert_eq!(client.send(request()).body, "\0\0\0\0\0");
    }
}

fn absent_maps(host: &mut Host) {
    assert_eq!(host.ask("/absent-maps"), ["0"; 5]);
    Wire::connect(host.address).send("GET /reset HTTP/1.1\r\nhost: web\r\n\r\n").rest();
    let nothing = ["(Ok([]), Ok(None))"; 3].join(", ");
    host.process.wait_for_log(&[&format!("guest missed [{nothing}]")]);
}

fn pause_and_resume(host: &mut Host) {
    for request in [to("/pause"), to("/pause").body("POST", "")] {
        let reply = host.send(request);
        assert_eq!([reply.header("seen-x-resumed"), reply.header("x-resumed")], ["by a tick"; 2]);
    }
    assert_eq!(host.send(to("/pause").body("POST", "held back")).body, "held back");
}

fn local_replies(host: &mut Host) {
    let reply = host.send(to("/reply"));
    assert_eq!((reply.status, reply.header("x-pot"), &*reply.body), (418, "tea", &b"short"[..]));
    assert_eq!(host.send(to("/reply-999")).status, 999);
    let reply = host.send(to("/reply-late").header("x-status", "404"));
    assert_eq!((reply.status, &*reply.body), (502, &b"was 404"[..]));
    assert!(!reply.headers.contains_key("x-backend"));

    let mut wire = Wire::connect(host.address);
    assert_eq!(wire.send("GET /reset HTTP/1.1\r\nhost: web\r\n\r\n").rest(), "");
}

fn http_calls(host: &mut Host) {
    let call = |upstream, timeout| {
        to("/call").header("x-upstream", upstream).header("x-timeout-ms", timeout)
    };
    let reply = host.send(call("checker", "60000"));
    assert_eq!(reply.header("seen-x-answer"), "202 checker /check?a=1 may I?");
    let reply = host.send(call("checker", "60000").header("x-authority-as", "Host"));
    assert_eq!(reply.header("seen-x-answer"), "202 checker /check?a=1 may I?");
    assert_eq!(host.findings(call("closed", "60000")), ["503"]);
    assert_eq!(host.findings(call("silent", "50")), ["504"]);
}

fn properties(host: &mut Host) {
    assert_eq!(host.send(to("/configuration")).body, CONFIGURATION);
    let address = host.address.to_string();
    let expected = [
        ("request.path", "/properties?a=1"),
        ("request.url_path", "/properties"),
        ("request.query", "a=1"),
        ("request.host", "web"),
        ("request.method", "GET"),
        ("request.scheme", "http"),
        ("request.protocol", "HTTP/1.1"),
        ("destination.address", &address),
        ("mine", "kept"),
        ("no.such", "none"),
    ];
    let ask = |names: &str| host.findings(to("/properties?a=1").header("x-names", names));
    assert_eq!(ask(&expected.map(|(name, _)| name).join(" ")), expected.map(|(_, value)| value));
    assert!(ask("source.address")[0].parse::<SocketAddr>().unwrap().ip().is_loopback());
}

fn shared_data_and_queues(host: &mut Host) {
    assert_eq!(
        host.ask("/shared-data"),
        [
            "unset (None, None)",
            "set Ok(())",
            "holds one",
            "fresh cas Ok(())",
            "stale cas Err(CasMismatch)",
            "holds two",
            "no cas Ok(())",
            "holds four",
        ]
    );
    // New connections, which fall to any worker.
    for count in 1..=20 {
        assert_eq!(host.ask("/count"), [count.to_string()]);
    }
    assert_eq!(host.ask("/queue"), ["first", "second"]);
}

fn metrics(host: &mut Host) {
    assert_eq!(
        host.ask("/metrics"),
        [
            "counter down Err(BadArgument)",
            "counter Ok(5)",
            "gauge Ok(7)",
            "histogram Ok(())",
            "unknown Err(NotFound)",
        ]
    );
}

fn logs(host: &mut Host) {
    assert_eq!(host.ask("/logs"), ["Ok(Info)"]);
    for level in ["Info", "Warn", "Error"] {
        host.process.wait_for_log(&[&format!("guest logs at {level}")]);
    }
    assert!(!host.process.log().contains("guest logs at Debug"));

    assert_eq!(host.send(to("/status")).status, 201);
    let line = host.process.wait_for_log(&["guest saw"]);
    assert!(line.contains("GET") && line.contains("201"), "{line}");
}

fn time(host: &mut Host) {
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (before, times, after) = (now(), host.ask("/time"), now());
    assert_eq!(times.len(), 2);
    for time in times {
        assert!((before..=after).contains(&time.parse().unwrap()), "{time} at {after}");
    }
}

fn wasi(host: &mut Host) {
    assert_eq!(
        host.ask("/wasi"),
        [
            "monotonic 0 true",
            "unknown clock 58",
            "resolution 0 1",
            "random 0 true",
            "stdout (0, 23)",
            "stderr (0, 23)",
            "other file (8, 0)",
            "stat (0, [0, 64, 0]) 8",
            "open 44",
            "sync 0 8",
            "environ (0, 0, 0)",
            "args (0, 0, 0)",
            "environ_get 0",
            "args_get 0",
        ]
    );
    host.process.wait_for_log(&["guest writes to stdout"]);
    host.process.wait_for_log(&["guest writes to stderr"]);
    assert_eq!(host.ask("/sleep"), ["0 events"]);
}

fn mistakes(host: &mut Host) {
    assert_eq!(
        host.ask("/mistakes"),
        [
            "unknown upstream Err(BadArgument)",
            "call without a path Err(BadArgument)",
            "unknown context Err(BadArgument)",
            "unknown queue name Ok(None)",
            "enqueue on unknown Err(NotFound)",
            "dequeue from unknown Err(NotFound)",
            "foreign function Err(NotFound)",
        ]
    );
}

/// The SDK traps on any other answer to these.
fn calls_that_lead_nowhere(host: &mut Host) {
    assert_eq!(host.ask("/tcp-stream"), ["Ok(())"; 3]);
    assert_eq!(
        host.ask("/grpc-calls"),
        [
            "call Err(ParseFailure)",
            "stream Err(ParseFailure)",
            "send Err(NotFound)",
            "close Err(NotFound)",
            "cancel Err(NotFound)",
        ]
    );
}

/// The request fails, but its instance lives on.
fn invalid_headers(host: &mut Host) {
    // One connection, and so one instance.
    let mut client = Client::new(host.address);
    let requests = |client: &mut Client| {
        str::from_utf8(&client.send(to("/requests")).body).unwrap().parse::<u32>().unwrap()
    };
    let before = requests(&mut client);
    let reply = client.send(to("/split-header"));
    assert_eq!(reply.status, 503, "{reply:?}");
    assert_eq!(requests(&mut client), before + 2);
}

/// 2 is the ABI's "bad argument".
fn bad_arguments(host: &mut Host) {
    assert_eq!(
        host.ask("/bad-arguments"),
        ["log level 2", "map 2", "buffer 2", "absent buffer 0", "stream 2", "metric 2"]
    );
}

/// 6 is the ABI's "invalid memory access", and 21 is WASI's "fault".
fn bad_pointers(host: &mut Host) {
    assert_eq!(
        host.ask("/bad-pointers"),
        [
            "start 6",
            "length 6",
            "wrapping 6",
            "number out 6",
            "bytes out 6",
            "header 6",
            "property 6",
            "shared data 6",
            "wasi clock 21",
            "wasi random 21",
            "wasi write 21",
        ]
    );
}
