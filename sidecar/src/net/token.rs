//! The tokens of the feed, the admin API and the fleet. No type here can be printed.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use hyper::header::HeaderValue;
use subtle::{Choice, ConstantTimeEq};

use super::Reloading;

const MIN_CHARS: usize = 16;
const MAX_CHARS: usize = 1024;
const MAX_FILE_BYTES: u64 = 64 << 10;

/// The punctuation of a bearer token. It is also safe in a filter's configuration and in YAML.
const PUNCTUATION: &str = "-._~+/=";

/// One or more tokens. A listener accepts any of them, so that clients can rotate gradually.
#[derive(Clone, PartialEq)]
pub(crate) struct Tokens(Vec<String>);

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum TokenError {
    #[error("it holds no token; make one with `openssl rand -hex 32`")]
    Empty,
    #[error(
        "a token has {MIN_CHARS} to {MAX_CHARS} characters; make one with `openssl rand -hex 32`"
    )]
    Length,
    #[error("a token is one line of ASCII letters, digits and {PUNCTUATION}")]
    Character,
}

impl Tokens {
    /// Parses one token from each line that is not blank.
    pub(crate) fn parse(text: &str) -> Result<Self, TokenError> {
        let lines = text.lines().map(serin_util::text::trim);
        let tokens = lines.filter(|line| !line.is_empty()).map(|token| {
            if !token.chars().all(|c| c.is_ascii_alphanumeric() || PUNCTUATION.contains(c)) {
                Err(TokenError::Character)
            } else if !(MIN_CHARS..=MAX_CHARS).contains(&token.len()) {
                Err(TokenError::Length)
            } else {
                Ok(token.to_owned())
            }
        });
        let tokens = tokens.collect::<Result<Vec<_>, _>>()?;
        if tokens.is_empty() { Err(TokenError::Empty) } else { Ok(Self(tokens)) }
    }

    fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let mut text = String::new();
            File::open(path)?.take(MAX_FILE_BYTES).read_to_string(&mut text)?;
            anyhow::Ok(Self::parse(&text)?)
        };
        read().with_context(|| format!("cannot use the token file {}", path.display()))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Returns the token that a client presents.
    pub(crate) fn first(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    /// Returns the value of a client's `Authorization` header.
    pub(crate) fn bearer(&self) -> HeaderValue {
        let value = HeaderValue::try_from(format!("Bearer {}", self.first()));
        let mut value = value.expect("a token has only characters that a header may");
        value.set_sensitive(true);
        value
    }

    /// Returns whether `offered` is one of the tokens. The time taken does not reveal where it
    /// differs.
    pub(super) fn include(&self, offered: &[u8]) -> bool {
        let matches = self.0.iter().map(|token| token.as_bytes().ct_eq(offered));
        matches.fold(Choice::from(0), |any, this| any | this).into()
    }

    pub(crate) fn overlap(&self, other: &Self) -> bool {
        other.0.iter().any(|token| self.include(token.as_bytes()))
    }
}

/// The tokens that were read at startup, and where they came from.
pub(crate) struct TokenSource {
    pub(crate) tokens: Tokens,
    /// The token file, or `None` if the tokens came from an environment variable.
    pub(crate) file: Option<PathBuf>,
}

impl TokenSource {
    /// Reads the file if one is named, or else the variable if it is set.
    pub(crate) fn find(file: Option<&Path>, variable: &str) -> anyhow::Result<Option<Self>> {
        let value = std::env::var_os(variable).filter(|value| !value.is_empty());
        let tokens = match (file, value) {
            (Some(path), _) => Tokens::read(path)?,
            (None, Some(value)) => Tokens::parse(&value.to_string_lossy())
                .with_context(|| format!("invalid value for {variable}"))?,
            (None, None) => return Ok(None),
        };
        if let Some(path) = file.filter(|path| is_world_readable(path)) {
            tracing::warn!(file = %path.display(), "every user can read this token; run chmod o-r on it");
        }
        Ok(Some(Self { tokens, file: file.map(Path::to_owned) }))
    }

    pub(crate) fn follow(self) -> anyhow::Result<Reloading<Tokens>> {
        let Some(path) = self.file else { return Ok(Reloading::fixed(self.tokens)) };
        Ok(Reloading::start(self.tokens, "token", path.clone(), move || Tokens::read(&path))?)
    }
}

fn is_world_readable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.permissions().mode() & 0o004 != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_a_token_and_only_a_whole_one_matches() {
        let tokens =
            Tokens::parse("\u{feff} 0123456789abcdef\r\n\r\nsecond/token+here==\n").unwrap();
        assert_eq!(tokens.bearer(), "Bearer 0123456789abcdef");
        assert!(tokens.include(b"0123456789abcdef") && tokens.include(b"second/token+here=="));
        for wrong in ["", "0123456789abcde", "0123456789abcdeff", "0123456789ABCDEF"] {
            assert!(!tokens.include(wrong.as_bytes()), "{wrong}");
        }
    }

    #[test]
    fn what_is_no_token_is_refused() {
        for (text, error) in [
            (" \n", TokenError::Empty),
            ("0123456789abcdef\nshort", TokenError::Length),
            ("0123456789abcdef app=other", TokenError::Character),
        ] {
            assert_eq!(Tokens::parse(text).err(), Some(error));
        }
    }
}
