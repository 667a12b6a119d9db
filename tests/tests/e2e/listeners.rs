//! Who may use the feed and the admin API.

use std::fs;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serin_tests::{
    Certificates, Client, Consul, Process, Proxy, Ran, RawRequest, Request, RunningProxy, Sidecar,
    Stack, World, filter, nginx_module, on_every_proxy, wait_until, world,
};

const FEED: &str = "the-token-of-the-feed";
const ADMIN: &str = "the-token-of-the-admin-api";
const OTHER: &str = "some/other+token==";

on_every_proxy!(a_feed_beyond_loopback_serves_only_proxies_with_its_token);

fn file(world: &World, text: &str) -> String {
    let path = world.dir("file").join("file");
    fs::write(&path, text).unwrap();
    path.to_str().unwrap().to_owned()
}

/// The one listener on every address, as loopback reaches it.
fn wide_listener(process: &mut Process) -> SocketAddr {
    process.wait_for_log(&["started"]);
    let wide = process.listening().into_iter().find(|address| address.ip().is_unspecified());
    (Ipv4Addr::LOCALHOST, wide.unwrap().port()).into()
}

/// `serin run` with no apps.
fn run(world: &World) -> Command {
    let mut command = world.serin();
    command.args(["run", "--file", &file(world, r#"{"keys": {}}"#)]);
    command
}

#[track_caller]
fn assert_says(command: &mut Command, code: i32, words: &str) {
    let ran = Ran::of(command);
    ran.says(code, &[words]);
    assert_no_token(&(ran.out + &ran.err));
}

#[track_caller]
fn assert_no_token(text: &str) {
    assert!(![FEED, ADMIN, OTHER].iter().any(|token| text.contains(token)), "{text}");
}

fn a_feed_beyond_loopback_serves_only_proxies_with_its_token(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let accepted = file(&world, OTHER);
    let mut sidecar = Sidecar::spawn(&world, "0.0.0.0:0", |command| {
        command.args(["--consul-addr", &consul.url(), "--feed-token-file", &accepted]);
    });
    let feed = wide_listener(&mut sidecar.process).to_string();
    let offered = file(&world, &format!("\u{feff}{FEED}\r\n"));
    let mut proxy = kind.start_with(&world, &feed, &[("token-file", &offered)]);

    let refusals = |process: &Process| process.log().matches("refused this proxy's token").count();
    wait_until("each worker to say so", || refusals(&proxy.process) == proxy.filters);
    // This waits for seconds, in which every worker asks again.
    proxy.client().send(Request::to("web")).assert_refused(503);
    assert_eq!(refusals(&proxy.process), proxy.filters);
    assert_eq!(sidecar.process.log().matches("the token is wrong").count(), 1);
    assert_eq!(sidecar.status()["proxies"].as_array().unwrap().len(), 0);

    fs::write(&accepted, format!("{OTHER}\n{FEED}\n")).unwrap();
    proxy.process.wait_for_log(&["feed is working"]);
    let mut stack = Stack { proxies: vec![proxy], sidecar };
    stack.shift(&consul, "web", &[("v1", 0), ("v2", 1)]);
    assert_eq!(stack.serving("web"), ["v2"]);

    fs::write(&accepted, "").unwrap();
    stack.sidecar.process.wait_for_log(&["keeping the last token"]);
    stack.shift(&consul, "web", &[("v1", 1), ("v2", 0)]);

    if kind == Proxy::BuiltIn {
        let newest = "a-token-that-neither-had";
        fs::write(&accepted, newest).and_then(|()| fs::write(&offered, newest)).unwrap();
        wait_until("the sidecar's new token", || {
            stack.sidecar.process.log().matches("using a new token").count() == 2
        });
        stack.shift(&consul, "web", &[("v1", 0), ("v2", 1)]);
    }
    assert_no_token(&(stack.sidecar.process.log() + &stack.proxy().process.log()));
}

/// A sidecar whose feed has a token and TLS.
fn secure_feed(world: &World, consul: &Consul, certificates: &Certificates) -> Sidecar {
    consul.deploy(world, "web", &[("v1", 1), ("v2", 0)]);
    let [cert, key] = ["server.pem", "server.key"].map(|file| certificates.path(file));
    let token = file(world, FEED);
    Sidecar::start(
        world,
        consul,
        &["--feed-token-file", &token, "--feed-cert", &cert, "--feed-key", &key],
    )
}

fn the_feed_is_followed_over_tls_if_its_name_is_right(kind: Proxy) {
    let world = world!();
    let (consul, certificates) = (Consul::start(&world), Certificates::new(&world));
    let mut sidecar = secure_feed(&world, &consul, &certificates);
    let (token, ca) = (file(&world, FEED), certificates.path("ca.pem"));
    let settings = [("token-file", token.as_str()), ("ca", &ca), ("server-name", "other.test")];

    let mut misled = kind.start_with(&world, &sidecar.feed, &settings);
    sidecar.process.wait_for_log(&["feed listener refused", "TLS failed"]);
    if kind == Proxy::BuiltIn {
        misled.process.wait_for_log(&["TLS with the feed failed", "other.test"]);
    }
    assert_eq!(sidecar.status()["proxies"].as_array().unwrap().len(), 0);
    drop(misled);

    let proxy = kind.start_with(&world, &sidecar.feed, &settings[..2]);
    let stack = Stack { proxies: vec![proxy], sidecar };
    stack.shift(&consul, "web", &[("v1", 0), ("v2", 1)]);
    assert_eq!(stack.serving("web"), ["v2"]);
    if kind == Proxy::Envoy {
        stack.sidecar.wait_for_clusters(stack.proxy().filters);
    }
}

#[test]
fn envoy_follows_the_feed_over_tls() {
    the_feed_is_followed_over_tls_if_its_name_is_right(Proxy::Envoy);
}

#[test]
fn the_built_in_proxy_follows_the_feed_over_tls() {
    the_feed_is_followed_over_tls_if_its_name_is_right(Proxy::BuiltIn);
}

#[test]
fn nginx_relays_the_feed_over_tls_as_the_manual_shows() {
    let world = world!();
    let consul = Consul::start(&world);
    let certificates = Certificates::for_name(&world, "serin.example.com");
    let sidecar = secure_feed(&world, &consul, &certificates);
    let (_, example) = include_str!("../../../docs/security.md").split_once("```nginx").unwrap();
    let example = (example.split_once("```").unwrap().0)
        .replace("127.0.0.1:7462", &world.address().to_string())
        .replace("10.0.0.5:7460", &sidecar.feed)
        .replace("/etc/serin/feed.token", &file(&world, FEED))
        .replace("/etc/serin/ca.pem", &certificates.path("ca.pem"));

    let (dir, address) = (world.dir("nginx"), world.address());
    let mut init = world.serin();
    init.args(["init", "nginx", "--listen", &address.to_string(), "--out"]).arg(&dir);
    assert_says(init.arg("--module").arg(nginx_module()), 0, "Wrote");
    assert_says(init.args(["--feed-ca", "ca.pem"]), 2, "proxy_ssl");
    let text = (fs::read_to_string(dir.join("nginx.conf")).unwrap())
        .replace("serin_feed 127.0.0.1:7460;", &example)
        .replace("worker_processes auto", "worker_processes 2");
    fs::write(dir.join("nginx.conf"), text).unwrap();
    fs::write(dir.join("filter.wasm"), filter()).unwrap();

    let stack = Stack { proxies: vec![RunningProxy::nginx(&world, &dir, address)], sidecar };
    stack.shift(&consul, "web", &[("v1", 0), ("v2", 1)]);
    assert_eq!(stack.serving("web"), ["v2"]);
}

#[test]
fn init_keeps_the_token_from_other_users() {
    let world = world!();
    for (proxy, holder) in [("envoy", "envoy.yaml"), ("nginx", "feed.token")] {
        let dir = world.dir(proxy);
        let mut init = world.serin();
        init.args(["init", proxy, "--listen", ":8080", "--force", "--out"]).arg(&dir);
        assert_says(&mut init, 0, "Wrote");
        assert_says(init.env("SERIN_FEED_TOKEN", FEED), 0, "only you can read it");
        let holders: Vec<_> = (fs::read_dir(&dir).unwrap().flatten())
            .filter(|entry| {
                String::from_utf8_lossy(&fs::read(entry.path()).unwrap()).contains(FEED)
            })
            .map(|entry| {
                (entry.file_name(), entry.metadata().unwrap().permissions().mode() & 0o777)
            })
            .collect();
        assert_eq!(holders, [(holder.into(), 0o600)]);
    }
}

#[test]
fn an_unguarded_listener_does_not_start() {
    let world = world!();
    let (short, missing) = (file(&world, "short"), "no-such-file");
    let mistakes: [(&[&str], &[&str], &str); 7] = [
        (&["--feed", "0.0.0.0:0"], &["SERIN_ADMIN_TOKEN"], "--feed-token-file"),
        (&["--admin", "[::]:0"], &["SERIN_FEED_TOKEN"], "SERIN_ADMIN_TOKEN"),
        (&[], &["SERIN_FEED_TOKEN", "SERIN_ADMIN_TOKEN"], "same token"),
        (&["--feed-token-file", &short], &[], "16 to"),
        (&["--admin-token-file", missing], &["SERIN_ADMIN_TOKEN"], missing),
        (&["--admin-cert", &short], &[], "--admin-key"),
        (&["--feed-cert", &short, "--feed-key", &short], &[], "no whole certificate"),
    ];
    for (flags, variables, words) in mistakes {
        let mut command = run(&world);
        command
            .env("SERIN_FEED", world.address().to_string())
            .env("SERIN_ADMIN", world.address().to_string());
        assert_says(command.args(flags).envs(variables.iter().map(|name| (name, FEED))), 2, words);
    }
    assert_says(run(&world).env("SERIN_FEED_TOKEN", FEED).arg("--help"), 0, "SERIN_FEED_TOKEN");
}

#[test]
fn the_admin_api_answers_its_token_and_probes_even_in_a_crowd() {
    let world = world!();
    let mut command = run(&world);
    command.args(["--feed", &world.address().to_string(), "--admin", "0.0.0.0:0"]);
    command.env("SERIN_FEED_TOKEN", FEED).env("SERIN_ADMIN_TOKEN", ADMIN);
    let mut process = Process::spawn(&world, "serin", &mut command);
    let admin = wide_listener(&mut process);
    let send = |request| Client::new(admin).send(request);
    let get = |path| Request::to("serin.example:7461").path(path);
    let bearer = |token| get("/v1/status").header("authorization", format!("Bearer {token}"));
    let password = format!("Basic {}", BASE64_STANDARD.encode(format!("anybody:{ADMIN}")));

    wait_until("readiness", || send(get("/readyz")).status == 200);
    for request in [get("/"), get("/v1/routes"), get("/v1/accept").body("POST", ""), bearer(FEED)] {
        let reply = send(request);
        assert!(reply.status == 401 && reply.header("www-authenticate").starts_with("Basic"));
    }
    let reply = send(get("/v1/routes").header("authorization", &password));
    assert_eq!((reply.status, reply.header("x-frame-options")), (200, "DENY"));
    let forged = get("/v1/accept").body("POST", "").header("authorization", &password);
    assert_eq!(send(forged.header("origin", "http://elsewhere.example")).status, 403);

    let mut known = Client::new(admin);
    assert_eq!(known.send(bearer(ADMIN)).status, 200);
    let mut first = TcpStream::connect(admin).unwrap();
    first.set_nonblocking(true).unwrap();
    let _slow: Vec<_> = (0..300).map(|_| RawRequest::send(admin, b"GET /v1/sta")).collect();
    wait_until("the oldest to be closed", || matches!(first.read(&mut [0]), Ok(0)));
    assert_eq!(known.send(bearer(ADMIN)).status, 200);
    assert_eq!([bearer(ADMIN), get("/healthz")].map(|request| send(request).status), [200; 2]);
    assert_no_token(&process.log());
}

#[test]
fn accept_reaches_the_admin_api_or_says_what_to_do() {
    let world = world!();
    let [old, new] = [(); 2].map(|()| Certificates::new(&world));
    let (admin, feed) = (world.address().to_string(), world.address().to_string());
    let accept = |token: &str, ca: &Certificates| {
        let mut command = world.serin();
        command.args(["accept", "--admin", &admin, "--admin-ca", &ca.path("ca.pem")]);
        command.env("SERIN_ADMIN_TOKEN", token);
        command
    };
    assert_says(&mut accept(ADMIN, &old), 1, "start `serin run`");

    let mut command = run(&world);
    command.args(["--feed", &feed, "--admin", &admin, "--admin-token-file", &file(&world, ADMIN)]);
    command.args(["--admin-cert", &old.path("server.pem"), "--admin-key", &old.path("server.key")]);
    let mut process = Process::spawn(&world, "serin", &mut command);
    wait_until("an answer", || accept(ADMIN, &old).output().unwrap().status.success());
    assert_says(&mut accept(ADMIN, &old), 0, "Nothing is held");
    assert_says(accept(ADMIN, &old).arg("no such&app"), 1, "404");
    assert_says(accept(ADMIN, &old).arg(""), 2, "empty");
    assert_says(&mut accept(OTHER, &old), 1, "refused the token");
    assert_says(&mut accept("", &old), 1, "needs a token");
    assert_says(&mut accept(ADMIN, &new), 1, "check --admin-ca");
    assert_says(world.serin().args(["accept", "--admin", &admin]), 1, "give --admin-ca");
    assert_says(world.serin().args(["accept", "--admin", &feed]), 1, "serin's feed");

    for file in ["server.pem", "server.key"] {
        fs::rename(new.path(file), old.path(file)).unwrap();
    }
    process.wait_for_log(&["using a new certificate"]);
    assert_says(&mut accept(ADMIN, &new), 0, "Nothing is held");
}

#[test]
fn accept_ends_a_hold_through_a_unix_socket() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let admin = format!("unix:{}", world.dir("run").join("admin.sock").display());
    let mut command = world.serin();
    command.args(["run", "--consul-addr", &consul.url(), "--admin", &admin]);
    let mut process =
        Process::spawn(&world, "serin", command.args(["--feed", &world.address().to_string()]));
    let mut accept = world.serin();
    accept.args(["accept", "web", "--admin", &admin]);
    wait_until("an answer", || accept.output().unwrap().status.success());
    assert_says(&mut accept, 0, "web is not held");

    consul.delete("web");
    process.wait_for_log(&["held", "web"]);
    assert_says(&mut accept, 0, "Accepted web");
}
