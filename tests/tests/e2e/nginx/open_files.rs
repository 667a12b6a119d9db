//! The limit of open files, and an app that hangs.

use serin_tests::{Consul, FileLimit, Instance, Proxy, Ran, RawRequest, Request, Scripted};
use serin_tests::{Sidecar, Stack, World, world};

use super::Folder;

/// Apps `web`, and `hung`, whose instance never answers.
pub(super) fn apps(world: &World) -> (Consul, Scripted) {
    let (consul, hung) = (Consul::start(world), Scripted::listen(world));
    consul.deploy(world, "web", &[("v1", 1)]);
    consul.register(&Instance::new("hung", "v1", hung.address));
    consul.set_weights("hung", &[("v1", 1)]);
    (consul, hung)
}

pub(super) fn assert_web_serves_beside(stack: &Stack, hung: &Scripted, requests: usize) {
    let mut open = Vec::new();
    // In batches that fit the instance's backlog.
    for _ in 0..requests / 100 {
        let send =
            |_| RawRequest::send(stack.proxy().address, b"GET / HTTP/1.1\r\nhost: hung\r\n\r\n");
        let clients = Vec::from_iter((0..100).map(send));
        open.extend(clients.into_iter().map(|client| (client, hung.accept())));
    }
    for _ in 0..20 {
        assert_eq!(stack.client().backend(Request::to("web")), "v1");
    }
    let log = stack.proxy().process.log();
    assert!(!log.contains("Too many open files") && !log.contains("not enough"), "{log}");
}

#[test]
fn three_thousand_hung_requests_under_a_low_soft_limit_stop_no_other_app() {
    let world = world!();
    let (consul, hung) = apps(&world);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let proxy = Proxy::Nginx.start_with_file_limit(&world, &sidecar.feed, 1024);
    let stack = Stack { proxies: vec![proxy], sidecar };
    stack.wait_until_live(|_| true);
    assert_web_serves_beside(&stack, &hung, 3000);
}

#[test]
fn a_limit_that_cannot_fit_the_connections_is_warned_of() {
    const WARNING: &str = "only 1024 files, too few for its 4096 worker_connections";
    let world = world!();
    let (folder, address) = (Folder::new(&world), world.address());
    let http = format!(
        "serin_filter filter.wasm; serin_feed {}; server {{ listen {address}; }}",
        world.address()
    );
    for (main, limit, warns) in [
        ("", FileLimit::Soft(1024), false),
        ("worker_rlimit_nofile 1024;", FileLimit::Soft(8192), true),
        ("", FileLimit::Hard(1024), true),
    ] {
        folder.configure_with(&format!("{main} events {{ worker_connections 4096; }}"), &http);
        let ran = Ran::of(&mut limit.around(&folder.command(&["-t"])));
        assert_eq!(ran.says(0, &[]).err.contains(WARNING), warns, "{ran:?}");
    }
    let mut nginx = folder.start(&world, address, Some(FileLimit::Hard(1024)));
    nginx.process.wait_for_log(&["[warn]", WARNING, "worker_rlimit_nofile", "at least 4128"]);
}
