//! `examples/envoy.sh` and `examples/nginx.sh`.

use std::fs;
use std::net::TcpStream;
use std::path::Path;

use serin_tests::{Ran, nginx_module, world};

fn shifts_a_canary(script: &str, args: &[&Path]) {
    let world = world!();
    let (ip, temporary) = (world.address().ip(), world.dir("temporary"));
    let mut bash = world.shell();
    bash.arg(xtask::root().join(script)).args(args);
    let ran = Ran::of(bash.env("EXAMPLE_IP", ip.to_string()).env("TMPDIR", &temporary));

    let on_canary = |tally: &str| {
        let count = tally.lines().find_map(|line| line.trim().strip_suffix(" v2")?.parse().ok());
        count.unwrap_or(0)
    };
    let tallies = ran.says(0, &[]).out.split("100 users got:").skip(1);
    let counts: Vec<u32> = tallies.map(on_canary).collect();
    assert!(matches!(counts[..], [3..=20, 35..=65, 100]), "{}", ran.out);

    for port in [18080, 18081, 18500, 17461] {
        assert!(TcpStream::connect((ip, port)).is_err(), "port {port} is still open");
    }
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
}

#[test]
fn beside_envoy() {
    shifts_a_canary("examples/envoy.sh", &[]);
}

#[test]
fn beside_nginx() {
    // The tests' module is not optimised, so it may compile the embedded filter for longer than
    // the script waits. This leaves the result in the tests' cache.
    let world = world!();
    let init = "serin init nginx --listen \"$0\" --module \"$1\" --out . && nginx -t -p \"$PWD\" -c nginx.conf";
    Ran::of(world.shell().args(["-c", init, &world.address().to_string()]).arg(nginx_module()))
        .says(0, &[]);
    drop(world);
    shifts_a_canary("examples/nginx.sh", &[nginx_module()]);
}
