//! What changes routes on purpose: rollouts, overrides, their history, and the sidecars' reports.

mod apps;
pub(crate) mod fleet;
pub(crate) mod history;
mod layout;
pub(crate) mod overrides;
pub(crate) mod rollout;

use serde::Deserialize;
use serde::de::DeserializeOwned;

pub(crate) use layout::{KvLayout, Prefixes, SessionNode};

/// Why a stored JSON document cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error("it is in format {0}")]
    Format(u32),
}

/// Decodes a JSON document whose field `format` must have this value.
fn decode<T: DeserializeOwned>(bytes: &[u8], expected: u32) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    match serde_json::from_slice(bytes)? {
        Versioned { format } if format == expected => Ok(serde_json::from_slice(bytes)?),
        Versioned { format } => Err(Unreadable::Format(format)),
    }
}
