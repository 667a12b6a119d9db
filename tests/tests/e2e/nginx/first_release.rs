//! The `nginx.conf` that release 0.1.0 wrote, with today's module and filter.

use std::fs;

use serin_tests::{
    FileLimit, Request, RunningProxy, Sidecar, Stack, WebSocket, nginx_module, world,
};

use super::{Folder, WORKERS, open_files, pools};

/// From `serin init nginx --grpc-listen`, with placeholders for addresses and paths.
const CONFIGURATION: &str = serin_tests::released::NGINX_CONF;

#[test]
fn it_routes_and_gains_the_fixes_of_the_module() {
    let world = world!();
    let (consul, hung) = open_files::apps(&world);
    consul.deploy(&world, "shop", &[("v1", 1), ("v2", 0)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let (folder, address, grpc) = (Folder::new(&world), world.address(), world.address());
    let text = CONFIGURATION
        .replace("{{module}}", nginx_module().to_str().unwrap())
        .replace("{{feed}}", &sidecar.feed)
        .replace("{{listen}}", &address.to_string())
        .replace("{{grpc_listen}}", &grpc.to_string())
        .replace("worker_processes auto", &format!("worker_processes {WORKERS}"));
    fs::write(folder.0.join("nginx.conf"), text).unwrap();
    let nginx = folder.start(&world, address, Some(FileLimit::Soft(1024)));
    let stack = Stack { proxies: vec![RunningProxy { grpc, ..nginx }], sidecar };
    stack.wait_until_live(|_| true);

    assert_eq!(stack.serving("shop"), ["v1"]);
    let mut socket = WebSocket::open(address, "shop");
    stack.shift(&consul, "shop", &[("v1", 0), ("v2", 1)]);
    assert_eq!(stack.serving("shop"), ["v2"]);
    socket.assert_echoes("hello");
    assert_eq!(stack.client().send(Request::to("shop").body("POST", "hello")).body, "hello");
    stack.client().send(Request::to("unknown")).assert_refused(404);

    pools::assert_http_and_grpc_alternate(&stack, "shop");
    // More than two workers could hold with 1,024 files each.
    open_files::assert_web_serves_beside(&stack, &hung, 1200);
}
