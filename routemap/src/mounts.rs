//! Finding the app for a host and path.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::sync::Arc;

use crate::Request;
use crate::folded::FoldedMap;
use crate::path::{is_under, normalise_path, split_target};
use crate::router::LiveApp;

/// The longest name that DNS allows. It also bounds the search for a wildcard.
const MAX_HOST_BYTES: usize = 253;

pub(crate) struct Mount {
    prefix: String,
    /// An index into the router's apps.
    pub(crate) app: usize,
}

/// Each list of mounts has the longest prefix first.
#[derive(Default)]
pub(crate) struct Mounts {
    exact: FoldedMap<Vec<Mount>>,
    /// Keyed by what follows the `*`, so `*` alone has the empty key.
    suffixes: FoldedMap<Vec<Mount>>,
    first_labels: FoldedMap<Vec<Mount>>,
}

impl Mounts {
    pub(crate) fn new(apps: &[Arc<LiveApp>]) -> Self {
        let mut mounts = Self::default();
        for (app, live) in apps.iter().enumerate() {
            for host in &live.settings.hosts {
                let (table, key) = match (host.strip_prefix('*'), host.strip_suffix(".*")) {
                    (Some(suffix), _) => (&mut mounts.suffixes, suffix),
                    (_, Some(label)) => (&mut mounts.first_labels, label),
                    _ => (&mut mounts.exact, host.as_str()),
                };
                let list = table.get_or_insert(key.as_bytes(), Vec::new());
                for prefix in &live.settings.paths {
                    let at = list.partition_point(|mount| mount.prefix.len() >= prefix.len());
                    list.insert(at, Mount { prefix: prefix.clone(), app });
                }
            }
        }
        mounts
    }

    /// Tries the exact host, wildcards from the longest, the first label and then `*`.
    pub(crate) fn find(&self, request: &impl Request) -> Option<&Mount> {
        let authority = request.header(":authority").unwrap_or_default();
        let host = Some(host_of(&authority)).filter(|host| host.len() <= MAX_HOST_BYTES)?;
        // Most apps have no paths, and so never pay for reading one.
        let path = LazyCell::new(|| normal_path(request));
        let dots = || (1..host.len()).filter(|&at| host[at] == b'.');

        std::iter::once((&self.exact, host))
            .chain(dots().map(|at| (&self.suffixes, &host[at..])))
            .chain(dots().take(1).map(|at| (&self.first_labels, &host[..at])))
            .chain([(&self.suffixes, &[][..])])
            .filter_map(|(table, key)| table.get(key))
            .flatten()
            .find(|mount| mount.prefix.is_empty() || is_under(&path, &mount.prefix))
    }
}

fn normal_path(request: &impl Request) -> Cow<'_, [u8]> {
    match request.header(":path").unwrap_or_default() {
        Cow::Borrowed(target) => normalise_path(split_target(target).0),
        Cow::Owned(target) => normalise_path(split_target(&target).0).into_owned().into(),
    }
}

/// The authority without its port and final dot.
fn host_of(authority: &[u8]) -> &[u8] {
    let end = match authority {
        [b'[', ..] => authority.iter().position(|&byte| byte == b']').map(|at| at + 1),
        _ => authority.iter().position(|&byte| byte == b':'),
    };
    let host = &authority[..end.unwrap_or(authority.len())];
    host.strip_suffix(b".").unwrap_or(host)
}
