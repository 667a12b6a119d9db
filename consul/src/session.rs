//! Sessions, which tie keys to the life of a process.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

/// A lease. When it ends, Consul deletes the keys that it has locked.
#[derive(Clone, Debug, Hash, PartialEq, Eq)]
pub struct Session(pub(crate) String);

impl Session {
    /// The usual TTL, which is the shortest that Consul allows by default.
    pub const TTL: Duration = Duration::from_secs(10);

    /// How often to renew a session, so that it survives one lost renewal.
    pub const RENEW_EVERY: Duration = Duration::from_secs(4);

    /// Returns the definition of a new session. It has no health checks, so it ends only when it is
    /// closed or not renewed.
    pub(crate) fn describe(name: &str, ttl: Duration) -> Value {
        let ttl = format!("{}s", ttl.as_secs());
        json!({"Name": name, "TTL": ttl, "Behavior": "delete", "Checks": [], "NodeChecks": []})
    }

    pub(crate) fn needs() -> String {
        "session:write on this node".to_owned()
    }
}

/// What can be done with a session.
#[derive(Clone, Copy)]
pub(crate) enum SessionCall<'a> {
    /// With no `node`, the session belongs to the client's own node.
    Open {
        name: &'a str,
        node: Option<&'a str>,
        ttl: Duration,
    },
    Renew(&'a Session),
    Close(&'a Session),
}

/// The keys under a prefix, each with the session that has locked it, if one has.
#[derive(Default, Hash)]
pub(crate) struct Locks(pub(crate) BTreeMap<String, Option<Session>>);

impl FromIterator<(String, Option<String>)> for Locks {
    fn from_iter<I: IntoIterator<Item = (String, Option<String>)>>(keys: I) -> Self {
        let session = |id: Option<String>| id.filter(|id| !id.is_empty()).map(Session);
        Self(keys.into_iter().map(|(key, id)| (key, session(id))).collect())
    }
}
