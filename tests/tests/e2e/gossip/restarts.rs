//! What the data folder carries over a restart.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use serin_tests::{Cluster, GOSSIP_KEY, Security, Sidecar, Signal, Status, World, wait_for, world};

use super::{NAME, assert_follows};

const NEW_KEY: &str = "Hx4dHBsaGRgXFhUUExIREA8ODQwLCgkIBwYFBAMCAQA=";

fn sidecar_in(world: &World, cluster: &Cluster, data_dir: &Path) -> Sidecar {
    let sidecar = Sidecar::spawn_without_data_dir(world, &world.address().to_string(), |command| {
        cluster.configure(command, NAME).arg("--data-dir").arg(data_dir);
    });
    cluster.wait_until_joined(NAME, sidecar)
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn a_rotated_key_outlasts_a_restart() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::ENCRYPTED);
    let server = cluster.server();
    let data_dir = world.dir("data");
    let mut sidecar = sidecar_in(&world, &cluster, &data_dir);
    let assert_all_have_only_the_new_key = || {
        let keys = server.cli(&["keyring", "-list"]);
        assert!(keys.contains(&format!("{NEW_KEY} [2/2]")) && !keys.contains(GOSSIP_KEY), "{keys}");
    };

    for [step, key] in [["-install", NEW_KEY], ["-use", NEW_KEY], ["-remove", GOSSIP_KEY]] {
        server.cli(&["keyring", step, key]);
    }
    assert_all_have_only_the_new_key();
    assert!(!sidecar.process.log().contains(NEW_KEY));
    let mut holders = files(&data_dir);
    holders.retain(|file| fs::read_to_string(file).is_ok_and(|text| text.contains(NEW_KEY)));
    assert_eq!(holders.len(), 1, "{holders:?}");
    assert_eq!(holders[0].metadata().unwrap().permissions().mode() & 0o077, 0);

    // It is still given the old key.
    sidecar.respawn(&world);
    let sidecar = cluster.wait_until_joined(NAME, sidecar);
    assert_all_have_only_the_new_key();
    assert_follows(&sidecar, server, 1);
}

#[test]
fn an_unwritable_data_folder_costs_only_a_warning() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::ENCRYPTED);
    // Not even root can make a folder under a file.
    let file = world.dir("data").join("file");
    fs::write(&file, "").unwrap();
    let mut sidecar = sidecar_in(&world, &cluster, &file.join("serin"));
    sidecar.process.wait_for_log(&["WARN", file.to_str().unwrap()]);
    let id = cluster.server().wait_for_member(NAME, Status::Alive)["Tags"]["id"].take();

    sidecar.respawn(&world);
    let sidecar = cluster.wait_until_joined(NAME, sidecar);
    assert_eq!(cluster.server().wait_for_member(NAME, Status::Alive)["Tags"]["id"], id);
    assert_follows(&sidecar, cluster.server(), 1);
}

/// A sidecar that joined through an agent and was stopped; that agent has left since. The server
/// counts both as `left`, so it calls neither. Returns the agent's port too, which nobody serves.
fn stranded(
    world: &World,
    cluster: &Cluster,
    signal: Signal,
    args: &[&str],
) -> (Sidecar, TcpListener) {
    let server = cluster.server();
    let mut door = cluster.agent("door", json!({}));
    let sidecar = Sidecar::spawn(world, &world.address().to_string(), |command| {
        command.args(["--join", &door.gossip.to_string(), "--node", NAME]);
        command.args(["--bind", &world.address().to_string()]).args(args);
    });
    let mut sidecar = cluster.wait_until_joined(NAME, sidecar);
    door.leave(server);
    sidecar.process.signal(signal);
    sidecar.process.wait_for_exit();
    if signal == Signal::KILL {
        server.wait_for_member(NAME, Status::Failed);
        server.cli(&["force-leave", NAME]);
    }
    server.wait_for_member(NAME, Status::Left);
    (sidecar, TcpListener::bind(door.gossip).unwrap())
}

fn rejoins_by_remembered_peers(signal: Signal, args: &[&str]) {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::NONE);
    let (mut sidecar, _) = stranded(&world, &cluster, signal, args);
    sidecar.respawn(&world);
    assert_follows(&cluster.wait_until_joined(NAME, sidecar), cluster.server(), 1);
}

#[test]
fn peers_are_remembered_after_a_crash() {
    rejoins_by_remembered_peers(Signal::KILL, &[]);
}

#[test]
fn peers_are_remembered_after_a_leave_if_asked() {
    rejoins_by_remembered_peers(Signal::TERM, &["--rejoin-after-leave", "true"]);
}

#[test]
fn peers_are_forgotten_after_a_leave() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::NONE);
    let (mut sidecar, door) = stranded(&world, &cluster, Signal::TERM, &[]);
    door.set_nonblocking(true).unwrap();
    sidecar.kill_and_forget_routes();
    sidecar.respawn(&world);
    // A third try shows that whole rounds have failed.
    for _ in 0..3 {
        wait_for("a try to join", || Ok(door.accept()?));
    }
    assert!(cluster.server().member_is(NAME, Status::Left));
    assert_eq!(sidecar.get("/readyz").status, 503);
}
