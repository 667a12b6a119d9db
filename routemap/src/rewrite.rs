//! Removes or replaces the prefix of a request's path.

use crate::path::{is_under, normalise_path, split_target, start_of};
use crate::{Decision, Request};

impl<'r> Decision<'r> {
    /// Returns the request target that the instance gets, if the app's keys change its path.
    pub fn stripped_target(&self, request: &impl Request) -> Option<Vec<u8>> {
        let target = self.rewrites_path().then(|| request.header(":path"))??;
        let (path, query) = split_target(&target);
        let path = normalise_path(path);
        let (prefix, targeting) = (self.prefix_of(&path)?, self.app.targeting());
        let start = targeting.and_then(|it| it.rewrite_path.as_deref()).unwrap_or_default();
        if prefix.is_empty() && start.is_empty() {
            return None;
        }
        // As in Fabio, a path that `stripPrefix` has emptied is `/` before anything is put in front.
        let is_whole = !start.is_empty() && targeting.is_some_and(|it| it.strip_prefix.is_none());
        let rest = match &path[prefix.len()..] {
            [] if is_whole => [].as_slice().into(),
            // What is left of `/api../x` must not climb out of the new prefix.
            rest => normalise_path(rest),
        };
        Some([start.as_bytes(), &rest, query].concat())
    }

    /// Returns the value of `X-Forwarded-Prefix`, if something is removed from the path.
    pub(crate) fn forwarded_prefix(&self, request: &impl Request) -> Option<&'r str> {
        let target = self.rewrites_path().then(|| request.header(":path"))??;
        let prefix = self.prefix_of(&normalise_path(split_target(&target).0))?;
        Some(prefix.trim_end_matches('/')).filter(|prefix| !prefix.is_empty())
    }

    fn rewrites_path(&self) -> bool {
        let targeting = self.app.targeting();
        self.settings().strip_path
            || targeting.is_some_and(|it| it.rewrite_path.is_some() || it.strip_prefix.is_some())
    }

    /// Returns the start of a normalised path that is to be removed, which may be empty.
    fn prefix_of(&self, path: &[u8]) -> Option<&'r str> {
        if let Some(prefix) = self.app.targeting().and_then(|it| it.strip_prefix.as_deref()) {
            return Some(if path.starts_with(prefix.as_bytes()) { prefix } else { "" });
        }
        let matched = self.settings().paths.iter().filter(|prefix| is_under(path, prefix));
        matched.map(|prefix| start_of(prefix)).max_by_key(|prefix| prefix.len())
    }
}
