//! Reads the file again whenever it may have changed.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use super::changes::Changes;
use super::{Contents, Error};

const MAX_BYTES: u64 = 64 << 20;

/// How often the file is read without an event, since a network file system sends none.
const RECHECK: Duration = Duration::from_secs(5);

/// How long to wait before reporting a bad file, since one saved in place is briefly invalid.
const GRACE: Duration = Duration::from_millis(100);

/// A watch of one file. Its methods block.
pub(crate) struct Watch {
    path: PathBuf,
    prefix: String,
    changes: Option<Changes>,
    warned: bool,
    hasher: RandomState,
    /// The last result reported: a digest of the bytes, or why they could not be read.
    seen: Option<Result<u64, String>>,
    /// Whether the path is a pipe or similar and has been read. A pipe can be read only once.
    spent: bool,
}

impl Watch {
    pub(crate) fn new(path: PathBuf, prefix: String) -> Self {
        let hasher = RandomState::new();
        Self { path, prefix, changes: None, warned: false, hasher, seen: None, spent: false }
    }

    /// Returns the contents at once on the first call, and afterwards when they change. Returns
    /// `None` after a few seconds without a change, so that the caller can stop.
    pub(crate) fn next(&mut self) -> Option<Result<Contents, Error>> {
        if self.seen.is_some() {
            self.wait(RECHECK);
        }
        if self.spent {
            return None;
        }
        loop {
            self.arm();
            let bytes = self.read();
            let digest = bytes.as_ref().map(|bytes| self.hasher.hash_one(bytes));
            let seen = Some(digest.map_err(Error::to_string));
            if seen == self.seen {
                return None;
            }
            let contents = bytes.and_then(|bytes| Contents::parse(&bytes, &self.prefix));
            if contents.is_ok() || self.seen.is_none() || self.spent || !self.wait(GRACE) {
                self.seen = seen;
                return Some(contents);
            }
        }
    }

    fn arm(&mut self) {
        let armed = match &mut self.changes {
            Some(changes) => changes.arm(),
            None => Changes::new(&self.path).and_then(|new| self.changes.insert(new).arm()),
        };
        if let Err(error) = armed
            && !std::mem::replace(&mut self.warned, true)
        {
            let (file, seconds) = (self.path.display(), RECHECK.as_secs());
            tracing::warn!(%file, %error, "cannot watch the file; reading it every {seconds} s");
        }
    }

    fn wait(&self, limit: Duration) -> bool {
        let Some(changes) = &self.changes else {
            thread::sleep(limit);
            return false;
        };
        changes.wait(limit)
    }

    fn read(&mut self) -> Result<Vec<u8>, Error> {
        let kind = fs::metadata(&self.path)?;
        self.spent = !kind.is_file() && !kind.is_dir();
        let mut bytes = Vec::new();
        File::open(&self.path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_BYTES { Err(Error::TooLarge(MAX_BYTES)) } else { Ok(bytes) }
    }
}
