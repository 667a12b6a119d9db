//! Building the container image.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};

use crate::command::{self, find, output, run, target_dir};
use crate::programs::Program;

/// What `cargo xtask image` calls the image.
pub const NAME: &str = "serin:dev";

const MOST_BYTES: u64 = 15_000_000;
/// Where Debian and Fedora keep their CA roots.
const BUNDLES: [&str; 2] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

/// Apart from the other builds, so that it can run beside them.
fn dir() -> PathBuf {
    target_dir().join("image")
}

/// Where [`compiler`] puts the image's `serin`.
pub fn binary() -> PathBuf {
    dir().join("dist/serin")
}

/// Builds a static `serin` without the built-in proxy.
pub fn compiler() -> Command {
    let mut cargo = command::cargo();
    cargo.args(["rustc", "--locked", "--profile", "dist", "--package", "serin", "--bin", "serin"]);
    cargo.args(["--no-default-features", "--features", "aws,k8s", "--target-dir"]).arg(dir());
    cargo.args(["--", "-C", "target-feature=+crt-static"]);
    cargo
}

/// [`compiler`], running beside other work, in the time that it leaves. Dropping it stops it.
pub(crate) struct HeadStart(Child);

impl HeadStart {
    pub(crate) fn begin() -> Result<Self> {
        let compiler = compiler();
        let mut nice = command::cargo_at("nice");
        // Any nicer, and it starves until the rest is done, and then links on one core alone.
        nice.args(["-n", "5"]).arg(compiler.get_program()).arg("--quiet");
        Ok(Self(nice.args(compiler.get_args()).spawn().context("cannot run nice")?))
    }

    /// A failure is left for [`files`] to meet and report.
    pub(crate) fn finish(mut self) {
        let _ = self.0.wait();
    }
}

impl Drop for HeadStart {
    fn drop(&mut self) {
        // These fail only if it is gone already.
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
    ensure!(size <= MOST_BYTES, "the image has {size} bytes; the most is {MOST_BYTES}");
    Ok(size)
}

/// `cargo xtask image`.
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

/// Many machines have only the client.
fn working_docker() -> Option<PathBuf> {
    let docker = find("docker")?;
    let works = |args: &[&str]| output(Command::new(&docker).args(args)).is_ok();
    (works(&["buildx", "version"]) && works(&["info"])).then_some(docker)
}
