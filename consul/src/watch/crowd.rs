//! Many watches on few connections.

/// What the watches of one HTTP client share.
#[derive(Default)]
pub(crate) struct Crowd {}
