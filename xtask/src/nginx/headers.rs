//! nginx's headers, configured in a copy, since `configure` writes into its tree.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xxhash_rust::xxh64::xxh64;

use super::binary::{Binary, COMPAT};
use crate::cache::Cached;
use crate::command::{output, run};
use crate::programs::apt_install;

/// Debian's nginx-dev puts the headers here.
const PACKAGED: &str = "/usr/share/nginx/src";

/// Returns the distribution's headers, and installs them first if they are missing.
pub(super) fn packaged(nginx: &Binary) -> Result<&'static Path> {
    let source = Path::new(PACKAGED);
    if !source.is_dir() {
        let advice = format!("give --source the unpacked source of nginx {}", nginx.version);
        // Beside any other nginx, the package would bring in a second one.
        ensure!(nginx.is_debians(), "there are no headers in {PACKAGED}; {advice}");
        apt_install("nginx-dev")
            .with_context(|| format!("install nginx's headers, or {advice}"))?;
    }
    Ok(source)
}

/// Reads the version of an nginx source tree.
pub(super) fn version(source: &Path) -> Result<String> {
    let file = source.join("src/core/nginx.h");
    let text = fs::read_to_string(&file).with_context(|| {
        format!("{} is not nginx's source: cannot read {}", source.display(), file.display())
    })?;
    text.lines()
        .find_map(|line| line.strip_prefix("#define NGINX_VERSION")?.split('"').nth(1))
        .map(str::to_owned)
        .with_context(|| format!("{} defines no NGINX_VERSION", file.display()))
}

pub(super) struct Headers {
    pub(super) version: String,
    dir: PathBuf,
}

impl Headers {
    pub(super) fn configure(source: &Path, flags: &[&str]) -> Result<Self> {
        let version = version(source)?;
        let source = fs::canonicalize(source)?;
        let mut name = format!("nginx-headers-{version}");
        if source != Path::new(PACKAGED) || flags != COMPAT {
            name += &format!("-{:016x}", xxh64(format!("{source:?} {flags:?}").as_bytes(), 0));
        }
        let cached = Cached::new(&name, "objs/Makefile")?;
        let dir = cached.dir.clone();
        cached.fill(|dir| {
            // A checkout of nginx has the script only in auto/.
            let script = ["configure", "auto/configure"]
                .into_iter()
                .find(|script| source.join(script).is_file())
                .with_context(|| format!("{} has no configure script", source.display()))?;
            fs::create_dir(dir)?;
            let parts = ["auto", "src"].map(|part| source.join(part));
            run(Command::new("cp").args(["-RL", "--no-preserve=mode"]).args(parts).arg(dir))?;
            let mut configure = Command::new("sh");
            configure.arg(source.join(script)).args(flags).current_dir(dir);
            run(configure.stdout(std::io::stderr())).context(
                "cannot configure nginx's headers, which needs those of PCRE2, zlib and OpenSSL; \
                 on Debian or Ubuntu: sudo apt-get install libpcre2-dev zlib1g-dev libssl-dev",
            )
        })?;
        Ok(Self { version, dir })
    }

    pub(super) fn build_dir(&self) -> PathBuf {
        self.dir.join("objs")
    }

    /// Returns the signature of a module that is built with these headers.
    pub(super) fn signature(&self) -> Result<String> {
        let folders = ["objs", "src/core", "src/event", "src/event/quic", "src/os/unix"];
        let mut cc = Command::new("cc");
        cc.current_dir(&self.dir).args(folders.map(|folder| format!("-I{folder}")));
        let text =
            output(cc.args(["-E", "-P"]).arg(crate::root().join("xtask/src/nginx/signature.c")))?;
        let (_, literals) = text.rsplit_once("serin_signature").context("cc printed nothing")?;
        Ok(literals.split('"').skip(1).step_by(2).collect())
    }
}
