//! Writing the files that commands hand to people and proxies.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Context;

/// Writes the file whole or not at all, since a proxy may read it at any moment.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    // A rename would replace a link, or a device such as /dev/stdout, with a plain file.
    let is_special = fs::symlink_metadata(path).is_ok_and(|file| !file.is_file());
    if is_special { fs::write(path, contents) } else { replace_by_rename(path, contents, 0o666) }
        .with_context(|| cannot_write(path))
}

/// Like [`replace`], for a file that only its owner can read, from its first byte on.
pub(crate) fn replace_privately(path: &Path, text: &str) -> anyhow::Result<()> {
    replace_by_rename(path, text.as_bytes(), 0o600).with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn replace_by_rename(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft =
        tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    draft.write_all(contents)?;
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}
