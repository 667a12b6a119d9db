//! Sessions, which tie keys to the life of a process.

use std::time::Duration;

use serde_json::{Value, json};

/// The shortest that Consul allows by default. It may wait twice this long before it ends one.
const TTL: Duration = Duration::from_secs(10);

/// A lease. When it ends, Consul deletes the keys that it has locked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Session(pub(crate) String);

impl Session {
    /// How often to renew one, so that it outlives a renewal that is lost.
    pub const RENEW_EVERY: Duration = Duration::from_secs(4);

    /// With no checks: only silence ends it, and its locks are free at once.
    pub(crate) fn describe(name: &str) -> Value {
        let ttl = format!("{}s", TTL.as_secs());
        json!({"Name": name, "TTL": ttl, "Behavior": "delete", "Checks": [], "NodeChecks": []})
    }

    pub(crate) fn needs() -> String {
        "session:write on this node".to_owned()
    }
}

/// What can be done with a session.
#[derive(Clone, Copy)]
pub(crate) enum SessionCall<'a> {
    Open { name: &'a str },
    Renew(&'a Session),
    Close(&'a Session),
}
