//! podman with a store of its own, which holds the sidecar's image.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use xtask::programs::Program;

use crate::dns::Dns;
use crate::{World, process};

pub struct Podman {
    dir: PathBuf,
    nameserver: IpAddr,
    _dns: Dns,
}

impl Podman {
    /// Builds the image as `cargo xtask image` does.
    pub fn with_image(world: &World) -> Self {
        let nameserver = world.address().ip();
        // resolv.conf has no way to name another port.
        let dns = world.dns.also_at(SocketAddr::new(nameserver, 53));
        let podman = Self { dir: world.dir("podman"), nameserver, _dns: dns };
        xtask::image::build(|| podman.command(&[])).unwrap();
        podman
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut podman = process::command(Program::Podman.path().unwrap());
        for folder in ["root", "runroot", "tmpdir"] {
            podman.arg(format!("--{folder}")).arg(self.dir.join(folder));
        }
        // These settings need no mount, systemd or journal.
        podman.args(["--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none"]);
        podman.arg("--runtime").arg(Program::Runc.path().unwrap()).args(args);
        podman
    }

    /// `serin` in the image, with a read-only root and no capabilities. It asks the world's DNS.
    pub fn serin(&self, options: &[&str]) -> Command {
        let mut podman = self.command(&["run", "--pull=never", "--network=host"]);
        podman.args(["--read-only", "--read-only-tmpfs=false", "--cap-drop=all"]);
        podman.args(["--security-opt=no-new-privileges", "--http-proxy=false"]);
        podman.args([&format!("--dns={}", self.nameserver), "--dns-search=."]);
        // podman's default limits are above what a machine may allow.
        podman.args(["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]);
        podman.args(options).arg(xtask::image::NAME);
        podman
    }
}

impl Drop for Podman {
    /// A container is no child of the command that started it.
    fn drop(&mut self) {
        let _ = self.command(&["rm", "--all", "--force", "--time=0", "--volumes"]).output();
        let _ = self.command(&["volume", "rm", "--all"]).output();
    }
}
