//! Exchanges a bearer token for an ACL token, by one of Consul's auth methods.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_bytes::ByteBuf;
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::error::ConfigError;
use crate::secret;

const SETTING: &str = "the bearer token setting";

/// How to get an ACL token from an auth method.
///
/// The client logs in again before the token expires, and when Consul no longer knows it. Call
/// [`Client::log_out`](crate::Client::log_out) before exiting, or the token stays in Consul.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Login {
    /// The auth method's name.
    pub method: String,
    /// A file that holds the bearer token. It is read again for each login.
    pub bearer_token_file: PathBuf,
    /// Consul puts these in the token's description.
    pub meta: BTreeMap<String, String>,
}

/// One login, with the bearer token as it was just read.
pub(crate) struct Attempt<'l> {
    login: &'l Login,
    pub(crate) bearer_token: String,
}

/// Consul's reply to a login.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Token {
    #[serde(rename = "SecretID")]
    pub(crate) secret: String,
    create_time: Option<ByteBuf>,
    expiration_time: Option<ByteBuf>,
}

impl Login {
    /// A login with no metadata.
    pub fn new(method: String, bearer_token_file: PathBuf) -> Self {
        Self { method, bearer_token_file, meta: BTreeMap::new() }
    }

    pub(crate) fn read_bearer_token(&self) -> Result<String, ConfigError> {
        let path = self.bearer_token_file.clone();
        let token = secret::read_token(SETTING, Some(&path))?;
        token.ok_or(ConfigError::File { variable: SETTING, path, problem: "it is empty".into() })
    }

    pub(crate) fn attempt(&self, bearer_token: String) -> Attempt<'_> {
        Attempt { login: self, bearer_token }
    }
}

impl Attempt<'_> {
    pub(crate) fn parameters(&self) -> Value {
        let Login { method, meta, .. } = self.login;
        json!({"AuthMethod": method, "BearerToken": self.bearer_token, "Meta": meta})
    }

    /// Removes the bearer token from Consul's error text.
    pub(crate) fn hide(&self, text: &str) -> String {
        secret::excerpt(text, std::slice::from_ref(&self.bearer_token))
    }

    pub(crate) fn needs() -> String {
        "a binding rule of the auth method".to_owned()
    }
}

impl Token {
    /// Returns `None` if the token does not expire. Both times are Consul's, so a wrong clock on
    /// this machine does no harm.
    pub(crate) fn lifetime(&self) -> Option<Duration> {
        let [from, until] =
            [&self.create_time, &self.expiration_time].map(|it| seconds(it.as_ref()?));
        Some(Duration::from_secs(until?.checked_sub(from?)?.try_into().ok()?))
    }
}

/// RPC sends a time in Go's binary form: a version, and then seconds. HTTP sends RFC 3339.
fn seconds(time: &[u8]) -> Option<i64> {
    match time {
        [1 | 2, rest @ ..] => Some(i64::from_be_bytes(*rest.first_chunk()?)),
        text => {
            Some(OffsetDateTime::parse(str::from_utf8(text).ok()?, &Rfc3339).ok()?.unix_timestamp())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lifetime(from: &[u8], until: Option<&[u8]>) -> Option<u64> {
        let (create_time, expiration_time) = (Some(ByteBuf::from(from)), until.map(ByteBuf::from));
        Some(Token { secret: String::new(), create_time, expiration_time }.lifetime()?.as_secs())
    }

    #[test]
    fn the_lifetime_is_read_from_either_form_of_time() {
        let from = b"2026-03-01T10:00:00.5+01:00";
        assert_eq!(lifetime(from, Some(b"2026-03-01T09:10:00.5Z")), Some(600));
        assert_eq!(lifetime(from, None), None);
        let binary = |seconds: i64| [&[1][..], &seconds.to_be_bytes(), &[0; 6]].concat();
        assert_eq!(lifetime(&binary(1000), Some(&binary(1060))), Some(60));
        assert_eq!(lifetime(&binary(i64::MIN), Some(&binary(i64::MAX))), None);
        assert_eq!(lifetime(&[1, 2], Some(&[])), None);
    }
}
