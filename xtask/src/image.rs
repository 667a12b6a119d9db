//! Building the container image.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};

use crate::command::{self, find, output, run, target_dir};
use crate::programs::Program;

/// The tag that `cargo xtask image` gives the image.
pub const NAME: &str = "serin:dev";

const MAX_BYTES: u64 = 15_000_000;
/// Where Debian and Fedora keep their CA roots.
const BUNDLES: [&str; 2] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

/// The image has its own target folder, so that it can build while other builds run.
fn dir() -> PathBuf {
    target_dir().join("image")
}

/// Returns the path at which [`compiler`] puts the image's `serin`.
pub fn binary() -> PathBuf {
    dir().join("dist/serin")
}

/// Returns the command that builds a static `serin` without the built-in proxy.
pub fn compiler() -> Command {
    let mut cargo = command::cargo();
    cargo.args(["rustc", "--locked", "--profile", "dist", "--package", "serin", "--bin", "serin"]);
    cargo.args(["--no-default-features", "--features", "aws,k8s", "--target-dir"]).arg(dir());
    cargo.args(["--", "-C", "target-feature=+crt-static"]);
    cargo
}

/// A run of [`compiler`] at low priority. Dropping this stops the build.
pub(crate) struct BackgroundBuild(Child);

impl BackgroundBuild {
    pub(crate) fn start() -> Result<Self> {
        let compiler = compiler();
        let mut nice = command::cargo_at("nice");
        // At a lower priority it would wait for all other work, and then link on one core.
        nice.args(["-n", "5"]).arg(compiler.get_program()).arg("--quiet");
        Ok(Self(nice.args(compiler.get_args()).spawn().context("cannot run nice")?))
    }

    /// Waits for the build. If it failed, [`files`] will run it again and report the error.
    pub(crate) fn finish(mut self) {
        let _ = self.0.wait();
    }
}

impl Drop for BackgroundBuild {
    fn drop(&mut self) {
        // These calls fail only if the process has already exited.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Gathers what the Dockerfile copies, and returns the folder.
pub fn files() -> Result<PathBuf> {
    run(&mut compiler())?;
    let bundle = BUNDLES.into_iter().map(Path::new).find(|path| path.is_file());
    let bundle = bundle.context("this machine has no CA roots; install ca-certificates")?;
    let files = dir().join("files");
    fs::create_dir_all(files.join("empty"))?;
    let license = crate::root().join("LICENSE");
    for (from, to) in
        [(&*binary(), "serin"), (bundle, "ca-certificates.crt"), (&license, "LICENSE")]
    {
        fs::copy(from, files.join(to))
            .with_context(|| format!("cannot copy {}", from.display()))?;
    }
    Ok(files)
}

/// Builds the image, and returns its size in bytes. `engine` gives docker or podman, which may
/// carry options of its own.
pub fn build(engine: impl Fn() -> Command) -> Result<u64> {
    let files = files()?;
    run(engine()
        // podman's default format has no place for a health check.
        .env("BUILDAH_FORMAT", "docker")
        .args(["build", "--quiet", "--tag", NAME])
        .arg(format!("--build-context=files={}", files.display()))
        .arg("--file")
        .args([crate::root().join("Dockerfile"), files]))?;
    let size = output(engine().args(["image", "inspect", "--format", "{{.Size}}", NAME]))?;
    let size = size.trim().parse().with_context(|| format!("the size is given as {size:?}"))?;
    ensure!(size <= MAX_BYTES, "the image has {size} bytes; the most is {MAX_BYTES}");
    Ok(size)
}

/// Runs `cargo xtask image`.
pub fn install() -> Result<()> {
    let engine = match working_docker() {
        Some(docker) => docker,
        None => {
            Program::Podman.path().context("no Docker with buildx runs, so podman is needed")?
        }
    };
    let size = build(|| Command::new(&engine))?;
    println!("Built {NAME} with {}, {:.1} MB", engine.display(), size as f64 / 1e6);
    Ok(())
}

/// Returns docker only if its daemon answers, since many machines have only the client.
fn working_docker() -> Option<PathBuf> {
    let docker = find("docker")?;
    let works = |args: &[&str]| output(Command::new(&docker).args(args)).is_ok();
    (works(&["buildx", "version"]) && works(&["info"])).then_some(docker)
}
