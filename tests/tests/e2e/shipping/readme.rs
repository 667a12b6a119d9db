//! The README's commands.

use anyhow::ensure;
use serin_tests::{Consul, Load, Process, Ran, wait_for, world};

use super::read;

/// The indented lines of each section that has some, without their comments.
fn sections(readme: &str) -> [Vec<&str>; 2] {
    let sections = readme.split("\n## ").map(|section| {
        let lines = section.lines().filter_map(|line| line.strip_prefix("    "));
        Vec::from_iter(lines.map(|line| line.split(" # ").next().unwrap().trim()))
    });
    Vec::from_iter(sections.filter(|commands| !commands.is_empty())).try_into().unwrap()
}

/// What they start is tested elsewhere. cargo would take many minutes to build it again.
#[test]
fn the_first_two_are_the_demo_and_what_ci_runs() {
    let readme = read("README.md");
    let [first, _] = sections(&readme);
    let [demo, test] = first[..] else { panic!("{first:?}") };
    assert_eq!(demo, "cargo run -- demo");
    assert!(read("Cargo.toml").contains(r#"default-members = ["sidecar"]"#));
    assert!(read(".ci/run").ends_with(&format!("exec {test}\n")));
}

#[test]
fn the_tour_takes_a_canary_to_the_end_and_back() {
    let readme = read("README.md");
    let [_, tour] = sections(&readme);
    let (install, tour) = tour.split_first().unwrap();
    assert_eq!(*install, "cargo install --locked --path sidecar");

    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 0), ("v2", 0)]);
    consul.delete("web");
    let [proxy, feed, admin] = [(); 3].map(|()| world.address());
    let shell = |line: &str| {
        let line = line
            .replace("127.0.0.1:8500", &consul.http.to_string())
            .replace("127.0.0.1:8080", &proxy.to_string())
            .replace("envoy -c", "envoy --disable-hot-restart --concurrency 2 -c");
        let mut bash = world.shell();
        bash.args(["-c", &line]).env("CONSUL_HTTP_ADDR", consul.url()).env("no_proxy", "*");
        bash.env("SERIN_FEED", feed.to_string()).env("SERIN_ADMIN", admin.to_string());
        // A short rollout, on a machine whose latency varies with the other tests.
        bash.envs([("SERIN_STEPS", "60,100"), ("SERIN_STEP_TIME", "1s")]);
        bash.envs([("SERIN_MIN_REQUESTS", "20"), ("SERIN_LATENCY_TOLERANCE", "10000")]);
        bash
    };

    let (mut servers, mut traffic) = (Vec::new(), None);
    for line in tour {
        if let Some(line) = line.strip_suffix('&') {
            servers.push(Process::spawn(&world, "server", &mut shell(line)));
        } else if line.starts_with("curl") {
            // A reader is slower than the servers' start.
            wait_for("an answer", || {
                let ran = Ran::of(&mut shell(&format!("{line} --include")));
                ensure!(ran.out.contains("x-backend: v"), "{ran:?}");
                Ok(())
            });
            traffic = Some(Load::light(proxy, "web"));
        } else {
            let mut command = Process::spawn(&world, "command", &mut shell(line));
            assert_eq!(command.wait_for_exit(), Some(0), "{line}");
        }
    }
    assert_eq!(Vec::from_iter(traffic.unwrap().finish().into_keys()), ["v1", "v2"]);
    Ran::of(&mut shell("serin history web")).says(0, &["v2 promoted", "v2 rolled back"]);
}
