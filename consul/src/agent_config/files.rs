//! Finds and reads an agent's files.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::AgentConfigError as Error;
use crate::gossip::Key;

/// Returns the paths and texts in the order in which they are merged. A folder contributes its
/// `.hcl` and `.json` files, sorted by name, and not those in its subfolders.
pub(super) fn read(paths: &[PathBuf]) -> Result<Vec<(PathBuf, String)>, Error> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            files.extend(list(path).map_err(|error| unusable(path, error))?);
        } else {
            files.push(path.clone());
        }
    }
    files.into_iter().map(|path| text(&path).map(|text| (path, text))).collect()
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.extension().is_some_and(|it| it == "hcl" || it == "json") && !file.is_dir()
    });
    if files.is_empty() {
        return Err(io::Error::other("it holds no .hcl or .json file"));
    }
    files.sort();
    Ok(files)
}

fn text(path: &Path) -> Result<String, Error> {
    serin_util::text::read(path).map_err(|error| match error.kind() {
        ErrorKind::InvalidData => unusable(path, "it is not UTF-8 text; save it as UTF-8"),
        _ => unusable(path, error),
    })
}

/// Returns the ID that an agent keeps in its data folder.
pub(super) fn node_id(data_dir: &Path) -> Result<Option<String>, Error> {
    stored(&data_dir.join("node-id"), "it does not hold a UUID", super::parse_node_id)
}

/// Returns the keys that an agent keeps in its data folder, the primary one first.
pub(super) fn keyring(data_dir: &Path) -> Result<Option<Vec<Key>>, Error> {
    stored(&data_dir.join("serf/local.keyring"), "it is not a JSON array of gossip keys", |text| {
        let keys: Vec<String> = serde_json::from_str(text).ok()?;
        keys.iter().map(|key| key.parse().ok()).collect()
    })
}

fn stored<T>(
    path: &Path,
    problem: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, Error> {
    match serin_util::text::read(path) {
        Ok(text) => parse(text.trim()).map(Some).ok_or_else(|| unusable(path, problem)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unusable(path, error)),
    }
}

fn unusable(path: &Path, problem: impl ToString) -> Error {
    Error::File { path: path.into(), problem: problem.to_string() }
}
