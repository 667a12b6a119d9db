//! What is wrong with an app's keys, kept short enough to log and to show.

use super::Finding;

const MAX_LISTED: usize = 100;

/// The number of bytes kept at each end of a long key or cause.
const KEPT_BYTES: usize = 200;

pub(super) struct Findings {
    folder: String,
    listed: Vec<Finding>,
    unlisted: usize,
}

impl Findings {
    pub(super) fn new(folder: String) -> Self {
        Self { folder, listed: Vec::new(), unlisted: 0 }
    }

    /// Adds a finding. `cause` is called only if the finding will be listed.
    pub(super) fn add(&mut self, key: &str, cause: impl FnOnce() -> String) {
        if self.listed.len() < MAX_LISTED {
            let key = format!("{}{}", self.folder, shorten(key));
            self.listed.push(Finding { key, cause: shorten(&cause()) });
        } else {
            self.unlisted += 1;
        }
    }

    pub(super) fn finish(mut self) -> Vec<Finding> {
        if self.unlisted > 0 {
            let cause = format!("{} more are not listed", self.unlisted);
            self.listed.push(Finding { key: self.folder, cause });
        }
        self.listed
    }
}

/// Cuts out the middle of long text, since a cause quotes the value first and explains it last.
fn shorten(text: &str) -> String {
    if text.len() <= 3 * KEPT_BYTES {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(KEPT_BYTES)];
    let end = &text[text.ceil_char_boundary(text.len() - KEPT_BYTES)..];
    format!("{start}...{end}")
}
