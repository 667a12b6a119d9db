//! Tokens and certificates that are replaced under a running sidecar.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use serin_tests::{
    Certificates, Cluster, Consul, Proxy, READ_ONLY, Security, Sidecar, Stack, Tls, World,
    wait_for, wait_within, world,
};

const BOUND: Duration = Duration::from_secs(5);
const KEPT: &str = "keeping the old credentials";
const TAKEN: &str = "using the new credentials";
const AUTO_ENCRYPT: &str = include_str!("../../../../configs/acl/auto-encrypt.hcl");

/// A folder whose files change all at once, as a Kubernetes secret's do.
struct Volume(PathBuf);

impl Volume {
    fn new(world: &World, files: &[(&str, String)]) -> Self {
        let volume = Self(world.dir("volume"));
        volume.swap(world, files);
        for (name, _) in files {
            symlink(Path::new("..data").join(name), volume.path(name)).unwrap();
        }
        volume
    }

    fn swap(&self, world: &World, files: &[(&str, String)]) {
        let data = world.dir("data");
        for (name, text) in files {
            fs::write(data.join(name), text).unwrap();
        }
        symlink(data, self.path("..new")).unwrap();
        fs::rename(self.path("..new"), self.path("..data")).unwrap();
    }

    fn rename(&self, name: &str, text: &str) {
        fs::write(self.path("new"), text).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }
}

fn count(sidecar: &Sidecar, line: &str) -> usize {
    sidecar.process.log().matches(line).count()
}

#[track_caller]
fn wait_for_refusal(sidecar: &Sidecar, cause: &str) {
    wait_for(&format!("the refusal {cause:?}"), || {
        let log = sidecar.process.log();
        ensure!(log.lines().any(|line| line.contains(KEPT) && line.contains(cause)), "{log}");
        Ok(())
    });
}

#[track_caller]
fn wait_for_app(sidecar: &Sidecar, app: &str) {
    wait_within(BOUND, &format!("{app} to be routed"), || {
        let routes = sidecar.routes();
        ensure!(routes.is_up(app, "v1"), "{routes:?}");
        Ok(())
    });
}

/// Each token shows one app more, while nothing changes in Consul that would wake a query.
fn tokens_are_replaced(security: Security, gossip: bool) {
    let world = world!();
    let cluster = Cluster::start(&world, 1, security);
    let consul = cluster.server();
    let apps = ["web", "a", "b", "c"];
    let tokens = [1, 2, 3, 4].map(|shown| {
        let hide = |app| format!("key_prefix \"canary/apps/{app}/\" {{ policy = \"deny\" }}\n");
        let hidden = String::from_iter(apps[shown..].iter().map(hide));
        consul.token(&format!("shows-{shown}"), &[READ_ONLY, AUTO_ENCRYPT, &hidden].concat())
    });
    apps.iter().for_each(|app| consul.deploy(&world, app, &[("v1", 1)]));
    let volume = Volume::new(&world, &[("token", tokens[0].clone())]);
    let sidecar = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        if gossip {
            cluster.configure(command, "serin").arg("--auto-encrypt");
        } else {
            command.args(["--consul-addr", &consul.url()]);
        }
        command.env("CONSUL_HTTP_TOKEN_FILE", volume.path("token"));
    });
    let stack = Stack::around(&world, sidecar, Proxy::BuiltIn);
    let (sidecar, load) = (&stack.sidecar, stack.load("web"));
    assert_eq!(sidecar.routes().apps(), ["web"]);

    volume.swap(&world, &[("token", tokens[1].clone())]);
    wait_for_app(sidecar, "a");
    volume.rename("token", &tokens[2]);
    wait_for_app(sidecar, "b");

    fs::write(volume.path("token"), "").unwrap();
    wait_for_refusal(sidecar, "it is empty");
    fs::write(volume.path("token"), &tokens[3][..20]).unwrap();
    wait_for_refusal(sidecar, "ACL not found");
    stack.shift(consul, "b", &[("v1", 2)]);
    // Long enough for further looks at the file.
    load.wait_for_more(200);
    assert_eq!((count(sidecar, KEPT), sidecar.stale()), (2, Vec::new()));
    fs::write(volume.path("token"), &tokens[3]).unwrap();
    wait_for_app(sidecar, "c");

    load.finish_among(&["v1"]);
    assert!(tokens.iter().all(|token| count(sidecar, &token[..20]) == 0));
}

#[test]
fn tokens_are_replaced_over_http() {
    tokens_are_replaced(Security { acls: true, ..Security::NONE }, false);
}

#[test]
fn tokens_are_replaced_by_gossip_with_auto_encrypt() {
    tokens_are_replaced(Security { tls: Tls::AutoEncrypt, ..Security::FULL }, true);
}

const VARIABLES: [(&str, &str); 3] = [
    ("CONSUL_CACERT", "ca.pem"),
    ("CONSUL_CLIENT_CERT", "client.pem"),
    ("CONSUL_CLIENT_KEY", "client.key"),
];

/// Starts with a stranger's files, which only a replacement can cure, and then spoils good ones.
fn certificates_are_replaced(
    world: &World,
    consul: &Consul,
    tls: &Certificates,
    configure: impl FnOnce(&mut std::process::Command),
) {
    let files = |of: &Certificates| {
        VARIABLES.map(|(_, name)| (name, fs::read_to_string(of.path(name)).unwrap()))
    };
    let (good, strange) = (files(tls), files(&Certificates::new(world)));
    consul.deploy(world, "web", &[("v1", 1)]);
    let volume = Volume::new(world, &strange);
    let mut sidecar = Sidecar::spawn(world, &world.address().to_string(), |command| {
        configure(command);
        command.envs(VARIABLES.map(|(variable, name)| (variable, volume.path(name))));
    });
    sidecar.process.wait_for_log(&["TLS with Consul failed"]);
    volume.swap(world, &good);
    wait_within(BOUND, "the new files to be used", || {
        ensure!(sidecar.get("/readyz").status == 200, "not ready");
        Ok(())
    });
    let stack = Stack::around(world, sidecar, Proxy::BuiltIn);
    let (sidecar, load) = (&stack.sidecar, stack.load("web"));

    volume.rename("client.key", &strange[2].1);
    wait_for_refusal(sidecar, "does not fit");
    volume.rename("ca.pem", &good[0].1[..200]);
    wait_for_refusal(sidecar, "no PEM certificate");
    stack.shift(consul, "web", &[("v1", 2)]);

    // The server's own pair is a second one that it trusts.
    for (from, to) in [("server.key", "client.key"), ("server.pem", "client.pem")] {
        fs::copy(tls.path(from), volume.path(to)).unwrap();
    }
    fs::write(volume.path("ca.pem"), [&*strange[0].1, &good[0].1].concat()).unwrap();
    wait_within(BOUND, "the second pair to be used", || {
        ensure!(count(sidecar, TAKEN) == 2, "{}", sidecar.process.log());
        Ok(())
    });
    stack.shift(consul, "web", &[("v1", 3)]);
    assert!(sidecar.stale().is_empty());
    load.finish_among(&["v1"]);
}

#[test]
fn certificates_are_replaced_over_https() {
    let world = world!();
    let (tls, https) = (Certificates::new(&world), world.address());
    let consul = Consul::start_with(&world, world.address(), tls.https_settings(https));
    certificates_are_replaced(&world, &consul, &tls, |command| {
        command.env("CONSUL_HTTP_ADDR", format!("https://{https}"));
    });
}

#[test]
fn certificates_are_replaced_by_gossip() {
    let world = world!();
    let cluster = Cluster::start(&world, 1, Security::FULL);
    certificates_are_replaced(&world, cluster.server(), &cluster.certificates, |command| {
        cluster.configure(command, "serin");
    });
}
