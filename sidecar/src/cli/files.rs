//! Writes the files that commands produce for people and proxies.

use std::fs;
use std::path::Path;

use anyhow::Context;
use serin_util::replace::output_file;

/// Replaces a regular file atomically, since a proxy may read it at any moment.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    // A rename would replace a link, or a device such as /dev/stdout, with a plain file.
    let is_special = fs::symlink_metadata(path).is_ok_and(|file| !file.is_file());
    if is_special { fs::write(path, contents) } else { output_file(path, contents, 0o666) }
        .with_context(|| cannot_write(path))
}

/// Replaces the file atomically with one that only its owner can read at any point.
pub(crate) fn replace_privately(path: &Path, text: &str) -> anyhow::Result<()> {
    output_file(path, text.as_bytes(), 0o600).with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
