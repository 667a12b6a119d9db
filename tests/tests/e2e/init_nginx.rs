//! The configuration that `serin init nginx` writes.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};

use serin_tests::{Consul, Instance, Request, RunningProxy, Sidecar, nginx_module, world};

#[test]
fn it_runs_as_it_is_from_a_private_folder_and_opens_one_port() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    consul.register(&Instance::new("web", "v1", world.address()).weight(1000));
    let sidecar = Sidecar::start(&world, &consul, &[]);

    let (dir, listen) = (world.dir("init"), world.address());
    let module = r#"a "b"; $c \n #{{feed}}.so"#;
    symlink(nginx_module(), dir.join(module)).unwrap();
    let mut init = world.serin();
    init.current_dir(&dir).args(["init", "nginx", "--module", module, "--out", "my nginx"]);
    init.args(["--listen", &listen.to_string(), "--feed", &sidecar.feed]);
    xtask::command::output(&mut init).unwrap();
    let out = dir.join("my nginx");
    fs::set_permissions(&out, Permissions::from_mode(0o700)).unwrap();

    let mut nginx = RunningProxy::nginx(&world, &out, listen);
    sidecar.wait_for_filters(nginx.filters);
    assert_eq!(nginx.process.listening(), BTreeSet::from([listen]));
    // Far more than nginx's buffers hold, and first offered to an instance that refuses.
    let body = "0123456789".repeat(300_000);
    let reply = nginx.client().send(Request::to("web").body("POST", body.clone()));
    assert_eq!(reply.backend(), "v1");
    assert!(reply.body == body, "the body changed");

    nginx.process.kill();
    assert!(TcpStream::connect(listen).is_err(), "a worker outlived its guard");
}

#[test]
fn addresses_that_nginx_cannot_use_are_refused() {
    let world = world!();
    for (grpc, cause) in [("127.0.0.1:80", "another address"), ("127.0.0.1:0", "port 0")] {
        let mut init = world.serin();
        init.args(["init", "nginx", "--out", "out", "--listen", "127.0.0.1:80"]);
        let output = init.args(["--grpc-listen", grpc]).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

#[test]
fn untidy_networks_and_a_listener_for_both_families_work_without_a_warning() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);

    for trusted in [None, Some("127.1.2.3/8, 127.0.0.0/8,127.0.0.1,::1,2001:db8::/32")] {
        let (dir, listen) = (world.dir("init"), world.address());
        let mut init = world.serin();
        init.args(["init", "nginx", "--listen", "[::]:1", "--feed", &sidecar.feed, "--out"]);
        init.arg(&dir).arg("--module").arg(nginx_module());
        init.args(trusted.map(|networks| format!("--trusted-proxies={networks}")));
        xtask::command::output(&mut init).unwrap();
        // Still an IPv6 socket that takes IPv4, but only on the world's own address.
        let mapped = format!("[::ffff:{}]:{}", listen.ip(), listen.port());
        let file = dir.join("nginx.conf");
        fs::write(&file, fs::read_to_string(&file).unwrap().replace("[::]:1", &mapped)).unwrap();

        let nginx = RunningProxy::nginx(&world, &dir, listen);
        let peer = TcpStream::connect(listen).unwrap().local_addr().unwrap().ip();
        let reply = nginx.client().send(Request::to("web").header("x-forwarded-for", "192.0.2.1"));
        let chain = trusted.map_or(String::new(), |_| "192.0.2.1, ".into());
        assert_eq!(reply.header("seen-x-forwarded-for"), format!("{chain}{peer}"));
        assert!(!nginx.process.log().contains("[warn]"), "{}", nginx.process.log());
    }
}
