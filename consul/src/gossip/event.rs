//! Serf's user events.

/// A message to every member of the pool. It needs no leader, and nothing confirms its delivery.
///
/// Consul's agents pass it on, and ignore it unless its name starts with `consul:`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserEvent {
    /// The event's name.
    pub name: String,
    /// Any member can send any bytes here.
    pub payload: Vec<u8>,
}

impl UserEvent {
    /// The most bytes that the name and the payload may have together, so that they fit a datagram.
    pub const MAX_BYTES: usize = 1200;

    /// Returns `None` if the event would be over [`Self::MAX_BYTES`].
    pub fn new(name: &str, payload: &[u8]) -> Option<Self> {
        (name.len() + payload.len() <= Self::MAX_BYTES)
            .then(|| Self { name: name.to_owned(), payload: payload.to_owned() })
    }
}
