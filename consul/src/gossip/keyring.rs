//! The keys that gossip is encrypted with.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};

/// A gossip key. It parses from base64, like Consul's `encrypt` setting. `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(Vec<u8>);

/// The reason why a key cannot be used, or a keyring cannot be changed.
#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The text is not base64.
    #[error("a gossip key must be base64, as `consul keygen` prints it")]
    NotBase64,
    /// The key has the wrong length, which is given in bytes.
    #[error("a gossip key must have 16, 24 or 32 bytes, not {0}")]
    Length(usize),
    /// A key must be installed before it is used.
    #[error("the key is not in the keyring")]
    Unknown,
    /// The primary key cannot be removed.
    #[error("the primary key cannot be removed")]
    Primary,
}

impl Key {
    pub(super) fn new(bytes: &[u8]) -> Result<Self, KeyError> {
        match bytes.len() {
            16 | 24 | 32 => Ok(Self(bytes.to_vec())),
            length => Err(KeyError::Length(length)),
        }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.0)
    }
}

impl FromStr for Key {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let text = serin_util::text::trim(text);
        Self::new(&BASE64_STANDARD.decode(text).map_err(|_| KeyError::NotBase64)?)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// A keyring is never empty. The first key is the primary one, which encrypts outgoing messages.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Keyring(Vec<Key>);

impl Keyring {
    pub(super) fn new(primary: Key) -> Self {
        Self(vec![primary])
    }

    pub(super) fn primary(&self) -> &Key {
        &self.0[0]
    }

    pub(super) fn keys(&self) -> &[Key] {
        &self.0
    }

    pub(super) fn install(&mut self, key: Key) {
        if !self.0.contains(&key) {
            self.0.push(key);
        }
    }

    pub(super) fn make_primary(&mut self, key: &Key) -> Result<(), KeyError> {
        let at = self.0.iter().position(|known| known == key).ok_or(KeyError::Unknown)?;
        self.0[..=at].rotate_right(1);
        Ok(())
    }

    pub(super) fn remove(&mut self, key: &Key) -> Result<(), KeyError> {
        if self.0[0] == *key {
            return Err(KeyError::Primary);
        }
        self.0.retain(|known| known != key);
        Ok(())
    }
}
