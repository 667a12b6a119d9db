//! The folder that programs are installed into.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::{describe, find, run};

pub(crate) fn conda(dir: &Path, packages: &[String]) -> Command {
    let tool = ["micromamba", "mamba", "conda"].into_iter().find_map(find);
    let mut command = Command::new(tool.unwrap_or_else(|| "micromamba".into()));
    command
        .args(["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge", "-p"])
        .arg(dir)
        .args(packages);
    command
}

/// A folder of the cache that holds one program.
///
/// A conda prefix cannot be renamed into place, so a marker file beside the folder
/// shows that its installation has not finished.
pub(crate) struct Cached {
    pub(crate) dir: PathBuf,
    binary: PathBuf,
    unfinished: PathBuf,
    lock: PathBuf,
}

impl Cached {
    pub(crate) fn new(name: &str, binary: &str) -> Result<Self> {
        let cache = cache()?;
        Ok(Self {
            dir: cache.join(name),
            binary: cache.join(name).join(binary),
            unfinished: cache.join(format!("{name}.unfinished")),
            lock: cache.join(format!("{name}.lock")),
        })
    }

    pub(crate) fn is_installed(&self) -> bool {
        self.binary.is_file() && !self.unfinished.exists()
    }

    /// Returns the binary, first running the installer on the folder if need be.
    pub(crate) fn install(self, installer: impl FnOnce(&Path) -> Command) -> Result<PathBuf> {
        self.fill(|dir| {
            let mut command = installer(dir);
            let tool = command.get_program().to_string_lossy().into_owned();
            ensure!(
                find(&tool).is_some(),
                "install {tool}, which is needed to run `{}`",
                describe(&command)
            );
            run(&mut command)
        })
    }

    /// Like [`Self::install`], for an installer of several steps.
    pub(crate) fn fill(self, installer: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let _lock = lock(&self.lock)?;
        if self.is_installed() {
            return Ok(self.binary);
        }
        File::create(&self.unfinished)?;
        if self.dir.exists() {
            fs::remove_dir_all(&self.dir)?;
        }
        installer(&self.dir)?;
        ensure!(self.binary.is_file(), "the installation lacks {}", self.binary.display());
        fs::remove_file(&self.unfinished)?;
        Ok(self.binary)
    }
}

pub(crate) fn cache() -> Result<PathBuf> {
    let dir = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("set HOME or XDG_CACHE_HOME")?
        .join("serin");
    fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Ok(dir)
}

/// Locks a file against other threads and processes, until the result is dropped.
pub(crate) fn lock(path: &Path) -> Result<File> {
    let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    file.lock()?;
    Ok(file)
}
