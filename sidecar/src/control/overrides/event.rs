//! An override as a signed gossip event. The payload is an HMAC-SHA256, and then the JSON it signs.

use std::time::{Duration, SystemTime};

use ring::hmac;
use serde::{Deserialize, Serialize};
use serin_consul::UserEvent;

use super::book::Entry;
use crate::control::{Unreadable, decode};
use crate::net::Tokens;

/// The format version. Raise it only for a change that an older reader would misread.
const FORMAT: u32 = 1;

const NAME: &str = "serin:override";
const SIGNATURE_BYTES: usize = 32;

/// An event is accepted for this long before and after its time, which allows for clock skew.
const VALID_FOR: Duration = Duration::from_secs(60);

/// The sidecars that an event is for. Other fleets may share the secret or the gossip pool.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scope {
    pub(crate) datacenter: String,
    pub(crate) prefix: String,
}

#[derive(Serialize, Deserialize)]
struct Message {
    format: u32,
    #[serde(flatten)]
    scope: Scope,
    #[serde(with = "serin_routing::rfc3339")]
    sent_at: SystemTime,
    app: String,
    #[serde(flatten)]
    entry: Entry,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Ignored {
    #[error("it is for other programs or other sidecars")]
    NotOurs,
    #[error("it is not signed with this sidecar's fleet secret")]
    BadSignature,
    #[error("it cannot be read: {0}")]
    Unreadable(#[from] Unreadable),
    #[error("it is a replay, or its sender's clock is wrong")]
    NotFresh,
}

fn key(secret: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())
}

/// Returns `None` if the override is too large for an event.
pub(super) fn seal(
    secrets: &Tokens,
    scope: &Scope,
    app: &str,
    entry: &Entry,
    now: SystemTime,
) -> Option<UserEvent> {
    let (scope, app, entry) = (scope.clone(), app.to_owned(), entry.clone());
    let json =
        serde_json::to_vec(&Message { format: FORMAT, scope, sent_at: now, app, entry }).ok()?;
    UserEvent::new(NAME, &[hmac::sign(&key(secrets.first()), &json).as_ref(), &json].concat())
}

/// Returns the app and the entry of a genuine event.
///
/// A sidecar may have forgotten what it heard before it `started`, so it ignores an older event.
pub(super) fn open(
    secrets: &Tokens,
    scope: &Scope,
    event: &UserEvent,
    started: SystemTime,
    now: SystemTime,
) -> Result<(String, Entry), Ignored> {
    if event.name != NAME {
        return Err(Ignored::NotOurs);
    }
    let (signature, json) =
        event.payload.split_at_checked(SIGNATURE_BYTES).ok_or(Ignored::BadSignature)?;
    if !secrets.all().any(|secret| hmac::verify(&key(secret), json, signature).is_ok()) {
        return Err(Ignored::BadSignature);
    }
    let message: Message = decode(json, FORMAT)?;
    if message.scope != *scope {
        return Err(Ignored::NotOurs);
    }
    if !(started.max(now - VALID_FOR)..now + VALID_FOR).contains(&message.sent_at) {
        return Err(Ignored::NotFresh);
    }
    Ok((message.app, message.entry))
}
