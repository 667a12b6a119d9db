//! Reads a token, and keeps it out of messages.

use std::path::Path;

use crate::error::ConfigError;

/// At most this much of Consul's error text goes into a message.
const EXCERPT_CHARS: usize = 200;

/// Returns the token in a file, if a file is named and it is not empty.
pub(crate) fn read_token(
    variable: &'static str,
    path: Option<&Path>,
) -> Result<Option<String>, ConfigError> {
    let Some(path) = path else { return Ok(None) };
    let text = serin_util::text::read(path).map_err(|error| ConfigError::File {
        variable,
        path: path.to_owned(),
        problem: error.to_string(),
    })?;
    Ok(clean_token(&text))
}

/// Removes what an editor leaves around a token. Returns `None` if nothing remains.
pub(crate) fn clean_token(text: &str) -> Option<String> {
    let token = serin_util::text::trim(text);
    (!token.is_empty()).then(|| token.to_owned())
}

/// Shortens error text to one line for a log, and hides any credentials that it echoes.
pub(crate) fn excerpt(text: &str, secrets: &[String]) -> String {
    let text =
        secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "<hidden>"));
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    text.trim().chars().take(EXCERPT_CHARS).map(printable).collect()
}
