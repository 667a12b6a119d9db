//! Messages that follow a [`Poll`](super::Poll), [`Update`](super::Update) or
//! [`Report`](super::Report) in the same body.
//!
//! Their tags start at 16, so a reader decodes the body once for each message and sees only that
//! message's fields. A reader that knows none of them ignores them.

use std::collections::BTreeMap;

use crate::Refusal;

/// What a filter can do. It follows a poll.
#[derive(Clone, Copy, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct Abilities {
    /// Whether it posts its map to [`MAP_PATH`](super::MAP_PATH) when the sidecar asks for it.
    #[prost(bool, tag = "16")]
    pub returns_map: bool,
    /// The [`Features`](super::Features) that it understands.
    #[prost(uint64, optional, tag = "17")]
    pub features: Option<u64>,
    /// Whether it wants a full map, because its own was saved by a filter that understands less.
    #[prost(bool, tag = "18")]
    pub wants_full_map: bool,
}

/// Says how much of a map its saved copy has. It follows the copy, and is never sent by a sidecar.
///
/// A filter drops what it does not understand, and yet saves the map under the same id.
#[derive(Clone, Copy, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct SavedBy {
    /// The [`Features`](super::Features) of the filter that received the map.
    #[prost(uint64, optional, tag = "31")]
    pub features: Option<u64>,
}

/// What a sidecar needs besides a map to take it over after a restart. It follows an update.
///
/// A filter does not read notes. It keeps them, and returns them with its map.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct Notes {
    /// By the name of the app, or under the empty name for the whole map.
    #[prost(btree_map = "string, bytes", tag = "16")]
    pub by_app: BTreeMap<String, Vec<u8>>,
}

impl Notes {
    /// Applies the notes of an update that has a base. An empty note removes the app's note.
    pub fn apply(&mut self, changes: Self) {
        for (app, note) in changes.by_app {
            if note.is_empty() {
                self.by_app.remove(&app);
            } else {
                self.by_app.insert(app, note);
            }
        }
    }
}

/// The requests that a filter has answered itself since it started. It follows a report.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct Refusals {
    /// Each app and reason is listed once.
    #[prost(message, repeated, tag = "16")]
    pub totals: Vec<RefusalCount>,
}

/// How many requests for one app were refused for one reason.
#[derive(Clone, PartialEq, prost::Message)]
#[non_exhaustive]
pub struct RefusalCount {
    /// Empty if the request's app is not known.
    #[prost(string, tag = "1")]
    pub app: String,
    /// A [`Reason`].
    #[prost(enumeration = "Reason", tag = "2")]
    pub reason: i32,
    /// The total.
    #[prost(uint64, tag = "3")]
    pub requests: u64,
}

impl RefusalCount {
    /// The total for this app and reason.
    pub fn new(app: String, reason: Reason, requests: u64) -> Self {
        Self { app, reason: reason.into(), requests }
    }
}

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
#[non_exhaustive]
pub enum Reason {
    /// A reason from a later release.
    Other = 0,
    /// See [`Refusal::UnknownApp`].
    UnknownApp = 1,
    /// See [`Refusal::Disabled`].
    Disabled = 2,
    /// See [`Refusal::NothingUp`].
    NoVersionUp = 3,
    /// See [`Refusal::NoWeight`].
    NoWeight = 4,
    /// The filter had no map yet.
    NoMap = 5,
    /// The proxy did not take the address that the filter chose.
    NotSteered = 6,
    /// A filter trapped. Only its proxy can count this.
    FilterFailed = 7,
    /// The proxy had no room for the connection. Only the proxy can count this.
    TooManyConnections = 8,
    /// The app had as many requests in flight as its `maxRequests` allows.
    TooManyRequests = 9,
    /// The app asks for TLS, and the proxy is not set up to speak it.
    NoTls = 10,
}

impl From<Refusal> for Reason {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::UnknownApp => Self::UnknownApp,
            Refusal::Disabled => Self::Disabled,
            Refusal::NothingUp => Self::NoVersionUp,
            Refusal::NoWeight => Self::NoWeight,
        }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::feed::{MapId, Update};

    #[test]
    fn an_update_and_its_notes_are_read_apart_from_one_body() {
        let notes = |app: &str, note: &[u8]| Notes { by_app: [(app.into(), note.into())].into() };
        let update = Update::new(None, MapId { epoch: 1, sequence: 2 }, Vec::new());
        let body = [update.encode_to_vec(), notes("web", b"x").encode_to_vec()].concat();
        assert_eq!(Update::decode(&*body), Ok(update));

        let mut kept = Notes::decode(&*body).unwrap();
        kept.apply(notes("shop", b"y"));
        kept.apply(Notes::decode(&*notes("web", b"").encode_to_vec()).unwrap());
        assert_eq!(kept, notes("shop", b"y"));
    }
}
