//! Building the nginx module. nginx loads only one that was built for its own version and options.

mod binary;
mod headers;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::command::{self, find, run, target_dir};
use crate::programs::{Program, apt_install};
use binary::Binary;
use headers::Headers;

/// The file name that cargo gives the module.
const LIBRARY: &str = "libngx_http_serin_module.so";
const INSTALLED: &str = "target/nginx-module/ngx_http_serin_module.so";
const FEATURE: [&str; 2] = ["--features", "serin-nginx/module"];

/// The arguments of `cargo xtask nginx-module`.
#[derive(Debug, Default, PartialEq)]
pub struct Options {
    source: Option<PathBuf>,
    nginx: Option<PathBuf>,
    dev: bool,
}

impl Options {
    /// Reads `[--source DIR] [--nginx PATH] [--dev]`.
    pub fn parse(args: &[&str]) -> Result<Self> {
        let mut options = Self::default();
        let mut args = args.iter().copied();
        while let Some(arg) = args.next() {
            let (flag, value) =
                arg.split_once('=').map_or((arg, None), |(flag, value)| (flag, Some(value)));
            let mut path = || {
                let path = value.or_else(|| args.next()).filter(|path| !path.is_empty());
                path.map(PathBuf::from).with_context(|| format!("{flag} needs a path"))
            };
            match flag {
                "--source" => options.source = Some(path()?),
                "--nginx" => options.nginx = Some(path()?),
                "--dev" if value.is_none() => options.dev = true,
                _ => bail!("unknown argument {arg:?}"),
            }
        }
        Ok(options)
    }
}

/// Runs `cargo xtask nginx-module`.
pub fn install(options: &Options) -> Result<()> {
    let mut nginx = match options.nginx.clone().or_else(|| find("nginx")) {
        Some(path) => Some(Binary::inspect(&path)?),
        None => None,
    };
    // A source tree alone may be meant for another machine's nginx.
    if let (Some(source), None, Some(local)) = (&options.source, &options.nginx, &nginx)
        && let Err(mismatch) = local.check_version(&headers::version(source)?)
    {
        eprintln!("warning: {mismatch}\nBuilding for another nginx that has --with-compat.");
        nginx = None;
    }
    let build = Build::prepare(nginx.as_ref(), options.source.as_deref())?;
    let library = if options.dev { build.unoptimised()? } else { build.release()? };

    let module = crate::root().join(INSTALLED);
    replace(&library, &module).with_context(|| format!("cannot write {}", module.display()))?;
    println!("Built {} for nginx {}", module.display(), build.headers.version);
    Ok(())
}

/// Returns the path at which [`Build::release`] puts the module.
pub fn optimised() -> PathBuf {
    target_dir().join("module").join(LIBRARY)
}

/// Replaces a file by renaming, since writing into a library crashes an nginx that has it loaded.
fn replace(from: &Path, to: &Path) -> std::io::Result<()> {
    let draft = to.with_extension("tmp");
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::copy(from, &draft)?;
    fs::rename(draft, to)
}

/// All that a build of the module needs, checked against the nginx that is to load it.
pub struct Build {
    headers: Headers,
}

impl Build {
    /// Prepares a build for the nginx that the tests run.
    pub fn for_tests() -> Result<Self> {
        let source = env::var_os("SERIN_TEST_NGINX_SOURCE").map(|dir| crate::root().join(dir));
        Self::prepare(Some(&Binary::inspect(&Program::Nginx.path()?)?), source.as_deref())
            .context("cannot build for the tests' nginx (SERIN_TEST_NGINX_SOURCE names its source)")
    }

    fn prepare(nginx: Option<&Binary>, source: Option<&Path>) -> Result<Self> {
        let source = match (source, nginx) {
            (Some(source), _) => source,
            (None, Some(nginx)) => headers::packaged(nginx)?,
            (None, None) => bail!("nginx is not on PATH; give --nginx PATH or --source DIR"),
        };
        if let Some(nginx) = nginx {
            nginx.check_version(&headers::version(source)?)?;
        }
        ensure!(find("cc").is_some(), "install a C compiler; on Debian or Ubuntu: build-essential");
        // Elsewhere libclang may be anywhere, and bindgen says so if it finds none.
        if find("apt-get").is_some() && !has_libclang() {
            apt_install("libclang-dev")?;
        }
        let flags = nginx.map_or(binary::COMPAT.to_vec(), Binary::flags);
        let headers = Headers::configure(source, &flags)?;
        if let Some(nginx) = nginx {
            nginx.check_signature(&headers.signature()?)?;
        }
        Ok(Self { headers })
    }

    fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = command::cargo();
        cargo.args([subcommand, "--locked"]);
        cargo.env("NGINX_BUILD_DIR", self.headers.build_dir()).env_remove("NGINX_SOURCE_DIR");
        cargo
    }

    /// Returns a cargo subcommand for the whole workspace, the module included.
    pub fn workspace(&self, subcommand: &str) -> Command {
        let mut cargo = self.cargo(subcommand);
        cargo.arg("--workspace").args(FEATURE);
        cargo
    }

    /// Has `run` build the module that the tests load, and returns its path.
    pub fn dev(&self, run: impl FnOnce(&mut Command) -> Result<()>) -> Result<PathBuf> {
        run(&mut self.debug_build())?;
        Ok(target_dir().join("debug").join(LIBRARY))
    }

    /// Like [`dev`](Self::dev), without the tests' feature that loads machine code from a folder.
    fn unoptimised(&self) -> Result<PathBuf> {
        // Excluding the tests drops only their dev-dependencies, since the benchmark uses them too.
        run(self.debug_build().args(["--exclude", "serin-tests"]))?;
        Ok(target_dir().join("debug").join(LIBRARY))
    }

    fn debug_build(&self) -> Command {
        // Any test target turns on the features of dev-dependencies, as `cargo test` does.
        // With other features, cargo would build wasmtime a second time.
        let mut cargo = self.workspace("build");
        cargo.args(["--lib", "--test", "hostile", "--target-dir"]).arg(target_dir());
        cargo
    }

    /// Builds the module that users install, and returns its path.
    pub fn release(&self) -> Result<PathBuf> {
        let mut cargo = self.cargo("build");
        cargo.args(["--profile", "module", "--package", "serin-nginx"]).args(FEATURE);
        run(cargo.arg("--target-dir").arg(target_dir()))?;
        Ok(optimised())
    }
}

/// Looks for libclang where Debian and Ubuntu keep it.
fn has_libclang() -> bool {
    let mut folders = fs::read_dir("/usr/lib").into_iter().flatten().flatten();
    env::var_os("LIBCLANG_PATH").is_some()
        || folders.any(|folder| folder.path().join("lib/libclang.so").exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_read_in_both_spellings() -> Result<()> {
        assert_eq!(
            Options::parse(&["--source", "a=b", "--dev", "--nginx=c"])?,
            Options { source: Some("a=b".into()), nginx: Some("c".into()), dev: true }
        );
        for bad in ["--source", "--nginx=", "--dev=no", "release"] {
            assert!(Options::parse(&[bad]).is_err(), "{bad}");
        }
        Ok(())
    }
}
