//! Detects that a path may now lead to different contents.
//!
//! Watching only the file would miss an editor's rename. Watching only its folder would miss the
//! swap of a link further up, as in a Kubernetes volume. So every step to the file is watched.

use std::collections::BTreeSet;
use std::path::{self, Component, Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, io};

use arc_swap::ArcSwap;
use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

/// The most symbolic links to follow, which is the Linux kernel's limit.
const MAX_LINKS: usize = 40;

pub(super) struct Changes {
    path: PathBuf,
    watcher: RecommendedWatcher,
    watched: BTreeSet<PathBuf>,
    /// The paths on the way to the file. Events for other paths are ignored.
    trail: Arc<ArcSwap<Vec<PathBuf>>>,
    events: mpsc::Receiver<()>,
}

impl Changes {
    pub(super) fn new(path: &Path) -> notify::Result<Self> {
        let trail = Arc::<ArcSwap<Vec<PathBuf>>>::default();
        let (sender, events) = mpsc::sync_channel(1);
        let steps = trail.clone();
        let handler = move |event: notify::Result<Event>| {
            let ours = |path: &PathBuf| steps.load().contains(path);
            if event.ok().is_none_or(|event| event.need_rescan() || event.paths.iter().any(ours)) {
                // One queued event is enough, so a full channel is not an error.
                let _ = sender.try_send(());
            }
        };
        // Without this mask, the sidecar's own reads would cause events.
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = RecommendedWatcher::new(handler, config)?;
        let path = path::absolute(path)?;
        Ok(Self { path, watcher, watched: BTreeSet::new(), trail, events })
    }

    /// Watches each step of the current path to the file. Call it before each read.
    pub(super) fn arm(&mut self) -> notify::Result<()> {
        let steps = trail(&self.path);
        self.trail.store(Arc::new(steps.clone()));
        for path in std::mem::take(&mut self.watched) {
            // This fails harmlessly if the path is gone, since its watch is gone too.
            let _ = self.watcher.unwatch(&path);
        }
        // Watch the file too, because a file mounted alone, as in a container, causes no events in
        // its folder.
        let folders = steps.iter().filter_map(|step| step.parent());
        let wanted: BTreeSet<_> = folders.chain(steps.last().map(PathBuf::as_path)).collect();
        let mut outcome = Ok(());
        for path in wanted {
            match self.watcher.watch(path, RecursiveMode::NonRecursive) {
                Ok(()) => drop(self.watched.insert(path.to_owned())),
                Err(error) if out_of_reach(&error) => {}
                Err(error) => outcome = Err(error),
            }
        }
        // A step that changed before its folder was watched gave no event.
        if trail(&self.path) == steps { outcome } else { self.arm() }
    }

    /// Waits up to `limit` for an event, and returns whether one came.
    pub(super) fn wait(&self, limit: Duration) -> bool {
        self.events.recv_timeout(limit).is_ok()
    }
}

/// Whether the error is expected: the file may be missing, and a folder above it may be searchable
/// but not readable.
fn out_of_reach(error: &notify::Error) -> bool {
    use io::ErrorKind::{NotFound, PermissionDenied};
    match &error.kind {
        notify::ErrorKind::Io(error) => matches!(error.kind(), NotFound | PermissionDenied),
        kind => matches!(kind, notify::ErrorKind::PathNotFound),
    }
}

/// Returns every folder entry that opening `path` looks up, as far as the first missing one.
fn trail(path: &Path) -> Vec<PathBuf> {
    let (mut steps, mut links) = (Vec::new(), 0);
    let (mut here, mut rest) = (PathBuf::new(), path.to_owned());
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else { return steps };
        let mut after = components.as_path().to_owned();
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(here.pop()),
            Component::RootDir | Component::Prefix(_) => here.push(component),
            Component::Normal(name) => {
                let step = here.join(name);
                steps.push(step.clone());
                match fs::read_link(&step) {
                    Ok(target) if links < MAX_LINKS => {
                        links += 1;
                        after = target.join(after);
                    }
                    Err(_) if step.exists() => here = step,
                    _ => return steps,
                }
            }
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// Asserts that `change` causes an event. No timer runs here, so only an event can end the
    /// wait.
    #[track_caller]
    fn assert_heard(path: &Path, change: impl FnOnce() -> io::Result<()>) {
        let mut changes = Changes::new(path).unwrap();
        changes.arm().unwrap();
        changes.arm().unwrap();
        change().unwrap();
        assert!(changes.wait(Duration::from_secs(30)));
    }

    #[test]
    fn every_way_to_replace_a_file_is_an_event() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        let file = at("a/b/routes.json");
        assert_heard(&file, || fs::create_dir_all(at("a/b")));
        assert_heard(&file, || fs::write(&file, "1"));
        assert_heard(&file, || fs::write(&file, ""));
        fs::write(at("draft"), "2").unwrap();
        assert_heard(&file, || fs::rename(at("draft"), &file));
        fs::hard_link(&file, at("twin")).unwrap();
        assert_heard(&file, || fs::write(at("twin"), "3"));
        assert_heard(&file, || fs::remove_file(&file));
        assert_heard(&file, || fs::rename(at("a"), at("old")));
    }

    #[test]
    fn links_are_followed_and_watched() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        for folder in ["one", "two"] {
            fs::create_dir(at(folder)).unwrap();
            fs::write(at(folder).join("file"), folder).unwrap();
        }
        for (target, link) in [("one", "..data"), ("two/../two", "next"), ("..data/file", "file")] {
            symlink(target, at(link)).unwrap();
        }
        assert_heard(&at("file"), || fs::rename(at("next"), at("..data")));
        assert_heard(&at("file"), || fs::write(at("two/file"), "3"));
        symlink("loop", at("loop")).unwrap();
        assert!(trail(&at("loop")).last().unwrap().ends_with("loop"));
    }
}
