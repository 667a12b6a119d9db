//! Distinguishes a guest that has no HTTP context from one that is broken.
//!
//! The ABI gives a guest no way to say that it has none, and SDKs trap when asked for one. A trap
//! alone proves nothing, and skipping a broken filter could skip authentication. So only an SDK's
//! own log message counts, and only from a guest that has never made a context.

/// The SDKs for Rust and Go log these messages just before that trap.
const MESSAGES: [&str; 2] =
    ["missing ContextType on root_context", "invalid context id on proxy_on_context_create"];

/// Says whether a guest makes contexts for requests.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum HttpContexts {
    /// The guest has not been asked yet, or has only trapped.
    #[default]
    Unknown,
    Present,
    Absent,
}

impl HttpContexts {
    /// Takes an error that the guest logged in a callback for a request.
    pub(crate) fn note_error(&mut self, line: &[u8]) {
        let says = |message: &&str| String::from_utf8_lossy(line).contains(message);
        if *self == Self::Unknown && MESSAGES.iter().any(says) {
            *self = Self::Absent;
        }
    }
}
