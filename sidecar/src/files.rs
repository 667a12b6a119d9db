//! Writing the files that commands hand to people and proxies.

use std::path::Path;
use std::{fs, io};

use anyhow::Context;

/// Writes the file whole or not at all, since a proxy may read it at any moment.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    try_replace(path, contents).with_context(|| format!("cannot write {}", path.display()))
}

fn try_replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    // A rename would replace a link, or a device such as /dev/stdout, with a plain file.
    if fs::symlink_metadata(path).is_ok_and(|file| !file.is_file()) {
        return fs::write(path, contents);
    }
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let draft = path.with_added_extension(format!("{}.tmp", std::process::id()));
    fs::write(&draft, contents).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| {
        let _ = fs::remove_file(&draft);
    })
}
