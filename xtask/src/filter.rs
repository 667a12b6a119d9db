//! The built filter that is checked in, and the digest that says what it was built from.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use xxhash_rust::xxh64::xxh64;

use crate::{root, wasm};

/// The SDK exports every callback, and a host calls each exported one for every request.
const UNUSED_CALLBACKS: [&str; 4] = ["request_trailers", "response_body", "done", "log"];

/// The filter's package.
pub const PACKAGE: &str = "serin-filter";
/// The checked-in module, from the workspace root.
pub const MODULE: &str = "sidecar/filter/filter.wasm";
const DIGEST: &str = "sidecar/filter/sources.digest";
const CRATES: [&str; 3] = ["routemap", "util", "wasm-filter"];

/// Builds the filter from the current source.
pub fn build() -> Result<Vec<u8>> {
    let mut module = fs::read(wasm::build(PACKAGE)?)?;
    for callback in UNUSED_CALLBACKS {
        // Renaming in place keeps every offset. An export is encoded as length, name and kind.
        let name = format!("proxy_on_{callback}");
        let export = [&[name.len() as u8], name.as_bytes(), &[0]].concat();
        let places = module.windows(export.len()).enumerate().filter(|(_, bytes)| *bytes == export);
        let [at] = Vec::from_iter(places.map(|(at, _)| at + 1))[..] else {
            bail!("the module does not name {name} exactly once");
        };
        module[at..at + 5].copy_from_slice(b"spare");
    }
    Ok(module)
}

/// Rebuilds the checked-in module and its digest.
pub fn update() -> Result<()> {
    // The digest is taken first, so that an edit during the build leaves the result stale.
    let digest = digest()?;
    let module = build()?;
    let text = String::from_utf8_lossy(&module);
    for (path, _) in wasm::local_paths() {
        let path = format!("{}/", path.display());
        // A short path such as /src/ also occurs inside relative ones.
        let is_distinctive = path.matches('/').count() > 2;
        ensure!(!(is_distinctive && text.contains(&path)), "the module contains the path {path}");
    }
    fs::create_dir_all(root().join("sidecar/filter"))?;
    fs::write(root().join(MODULE), &module)?;
    fs::write(root().join(DIGEST), format!("{digest}\n"))?;
    eprintln!("wrote {MODULE} ({} bytes)", module.len());
    Ok(())
}

/// Fails if the checked-in module was built from other sources than the present ones.
pub fn check() -> Result<()> {
    let recorded = fs::read_to_string(root().join(DIGEST)).unwrap_or_default();
    ensure!(
        recorded.trim() == digest()?,
        "{MODULE} is stale: run `cargo xtask filter` and commit the result"
    );
    Ok(())
}

/// Hashes the sources and not the module, whose bytes differ between compilers.
fn digest() -> Result<String> {
    let mut files = Vec::new();
    for name in CRATES {
        files.push(Path::new(name).join("Cargo.toml"));
        list_files(&Path::new(name).join("src"), &mut files)?;
    }
    files.sort();

    let mut parts = wasm::dependencies(PACKAGE)?;
    parts.extend(profile(&read(Path::new("Cargo.toml"))?).map(str::to_owned));
    for file in files {
        parts.push(file.to_string_lossy().replace('\\', "/"));
        parts.push(read(&file)?);
    }
    Ok(format!("{:016x}", xxh64(parts.join("\0").as_bytes(), 0)))
}

/// Returns the settings of the `filter` profile and of `release`, which it inherits.
fn profile(manifest: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    manifest.lines().map(str::trim).filter(move |line| {
        if line.starts_with('[') {
            inside = line.starts_with("[profile.filter") || line.starts_with("[profile.release");
        }
        inside && !line.is_empty() && !line.starts_with('#')
    })
}

fn list_files(dir: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(root().join(dir))? {
        let entry = entry?;
        let path = dir.join(entry.file_name());
        // Editors leave swap and backup files.
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') || name.ends_with('~') {
            continue;
        }
        if entry.file_type()?.is_dir() {
            list_files(&path, files)?;
        } else {
            files.push(path);
        }
    }
    Ok(())
}

/// Reads a file with CRLF turned into LF, since line ends depend on git's settings.
fn read(file: &Path) -> Result<String> {
    let bytes =
        fs::read(root().join(file)).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_filters_profiles_count() {
        let manifest =
            "[profile.dev]\na = 1\n\n# Why.\n[profile.filter]\nb = 2\n# Why.\n[other]\nc = 3";
        assert_eq!(super::profile(manifest).collect::<Vec<_>>(), ["[profile.filter]", "b = 2"]);
    }
}
