//! Finds the app that serves a host and path.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::sync::Arc;

use crate::Request;
use crate::case_insensitive::CaseInsensitiveMap;
use crate::path::{is_under, normalise_path, split_target, start_of};
use crate::router::LiveApp;

/// DNS allows no longer name. The limit also bounds the search for a wildcard.
const MAX_HOST_BYTES: usize = 253;

pub(crate) struct PrefixRoute {
    prefix: String,
    /// This is an index into the router's apps.
    pub(crate) app: usize,
}

/// Each list of routes has the longest prefix first.
#[derive(Default)]
pub(crate) struct HostTable {
    exact: CaseInsensitiveMap<Vec<PrefixRoute>>,
    /// The key is the text after the `*`, so `*` alone has the empty key.
    suffixes: CaseInsensitiveMap<Vec<PrefixRoute>>,
    first_labels: CaseInsensitiveMap<Vec<PrefixRoute>>,
}

impl HostTable {
    pub(crate) fn new(apps: &[Arc<LiveApp>]) -> Self {
        let mut host_table = Self::default();
        for (app, live) in apps.iter().enumerate() {
            for host in &live.settings.hosts {
                let (table, key) = match (host.strip_prefix('*'), host.strip_suffix(".*")) {
                    (Some(suffix), _) => (&mut host_table.suffixes, suffix),
                    (_, Some(label)) => (&mut host_table.first_labels, label),
                    _ => (&mut host_table.exact, host.as_str()),
                };
                let list = table.get_or_insert(key.as_bytes(), Vec::new());
                for prefix in &live.settings.paths {
                    let at = list.partition_point(|route| rank(&route.prefix) >= rank(prefix));
                    list.insert(at, PrefixRoute { prefix: prefix.clone(), app });
                }
            }
        }
        host_table
    }

    /// Tries the exact host, wildcards from the longest, the first label and then `*`.
    pub(crate) fn find(&self, request: &impl Request, domains: &[String]) -> Option<&PrefixRoute> {
        let authority = request.header(":authority").unwrap_or_default();
        let host = Some(host_of(&authority)).filter(|host| host.len() <= MAX_HOST_BYTES)?;
        // Most apps have no path prefixes, so the path is read only when it is needed.
        let path = LazyCell::new(|| normal_path(request));
        let dots = || (1..host.len()).filter(|&at| host[at] == b'.');
        let is_in_a_domain = |_: &usize| {
            let ends_in = |domain: &String| {
                dots().any(|at| host[at + 1..].eq_ignore_ascii_case(domain.as_bytes()))
            };
            domains.is_empty() || domains.iter().any(ends_in)
        };

        std::iter::once((&self.exact, host))
            .chain(dots().map(|at| (&self.suffixes, &host[at..])))
            .chain(
                dots().take(1).filter(is_in_a_domain).map(|at| (&self.first_labels, &host[..at])),
            )
            .chain([(&self.suffixes, &[][..])])
            .filter_map(|(table, key)| table.get(key))
            .flatten()
            .find(|route| route.prefix.is_empty() || is_under(&path, &route.prefix))
    }
}

/// The longest prefix is tried first, and `/api` before `/api*`.
fn rank(prefix: &str) -> (usize, bool) {
    (start_of(prefix).len(), !prefix.ends_with('*'))
}

fn normal_path(request: &impl Request) -> Cow<'_, [u8]> {
    match request.header(":path").unwrap_or_default() {
        Cow::Borrowed(target) => normalise_path(split_target(target).0),
        Cow::Owned(target) => normalise_path(split_target(&target).0).into_owned().into(),
    }
}

/// Returns the authority without its port and final dot.
pub(crate) fn host_of(authority: &[u8]) -> &[u8] {
    let end = match authority {
        [b'[', ..] => authority.iter().position(|&byte| byte == b']').map(|at| at + 1),
        _ => authority.iter().position(|&byte| byte == b':'),
    };
    let host = &authority[..end.unwrap_or(authority.len())];
    host.strip_suffix(b".").unwrap_or(host)
}
