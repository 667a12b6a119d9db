//! Reading a token, and keeping it out of messages.

use std::fs;
use std::path::Path;

use crate::ConfigError;

/// How much of Consul's words goes into a message.
const EXCERPT_CHARS: usize = 200;

/// The token in a file, if one is named and it is not empty.
pub(crate) fn read_token(
    variable: &'static str,
    path: Option<&Path>,
) -> Result<Option<String>, ConfigError> {
    let Some(path) = path else { return Ok(None) };
    let text = fs::read_to_string(path).map_err(|error| ConfigError::File {
        variable,
        path: path.to_owned(),
        problem: error.to_string(),
    })?;
    Ok(tidy(&text))
}

/// A token without what an editor leaves around it. None if nothing remains.
pub(crate) fn tidy(text: &str) -> Option<String> {
    let token = text.trim_start_matches('\u{feff}').trim();
    (!token.is_empty()).then(|| token.to_owned())
}

/// One short line for a log. An error may echo the request's credentials.
pub(crate) fn excerpt(text: &str, secrets: &[String]) -> String {
    let text =
        secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "<hidden>"));
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    text.trim().chars().take(EXCERPT_CHARS).map(printable).collect()
}
