//! Replaces a file atomically, so that a reader sees all of the old file or all of the new one.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// Replaces a file that a command writes for a user, and creates its folder if that is missing.
///
/// The temporary file has a random name, because other programs may write to the same folder.
pub fn output_file(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut temporary =
        tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    temporary.write_all(contents)?;
    temporary.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Replaces a file in serin's data folder, and returns once the contents are on disk.
///
/// Only the owner can read the file, or the folder if this creates it. The temporary file is always
/// `PATH.tmp`, so repeated crashes cannot fill the folder.
pub fn state_file(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
    let temporary = path.with_added_extension("tmp");
    let mut file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
    if let Err(error) = write(&mut file).and_then(|()| file.sync_all()) {
        // The disk may be full, so the partial file must not keep its space.
        let _ = file.set_len(0);
        return Err(error);
    }
    fs::rename(temporary, path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode(path: &Path) -> u32 {
        fs::metadata(path).unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn a_failed_write_keeps_the_old_state_and_frees_its_space() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("data/state");
        state_file(&path, |file| file.write_all(b"old")).unwrap();
        let full = io::ErrorKind::StorageFull;
        let failed = state_file(&path, |file| file.write_all(b"new").and(Err(full.into())));
        assert_eq!(failed.unwrap_err().kind(), full);
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read(path.with_added_extension("tmp")).unwrap(), b"");
        assert_eq!((mode(&path), mode(path.parent().unwrap())), (0o600, 0o700));
    }

    #[test]
    fn an_output_file_is_replaced_and_no_other_file_remains() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/file");
        output_file(&path, b"old", 0o666).unwrap();
        output_file(&path, b"new", 0o600).unwrap();
        assert_eq!((fs::read(&path).unwrap(), mode(&path)), (b"new".to_vec(), 0o600));
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }
}
