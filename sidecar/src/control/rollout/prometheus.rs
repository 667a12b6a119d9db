//! Runs a team's own checks against Prometheus.

use anyhow::{Context, bail, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::net::Endpoint;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum CheckOutcome {
    Passing,
    /// This check has returned a sample.
    Failing(String),
    /// A check could not be run, for this reason.
    Unknown(String),
}

#[derive(Deserialize)]
struct Answer {
    error: Option<String>,
    data: Option<Data>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    result_type: String,
    result: Vec<IgnoredAny>,
}

/// One check that fails counts even if another cannot be run.
pub(super) async fn run(url: String, checks: Vec<String>) -> CheckOutcome {
    let results =
        futures_util::future::join_all(checks.iter().map(|it| has_samples(&url, it))).await;
    let mut outcome = CheckOutcome::Passing;
    for (check, result) in checks.iter().zip(results) {
        match result {
            Ok(true) => return CheckOutcome::Failing(format!("{check:.300}")),
            Ok(false) => {}
            Err(error) => outcome = CheckOutcome::Unknown(format!("{:.300}", format!("{error:#}"))),
        }
    }
    outcome
}

async fn has_samples(url: &str, query: &str) -> anyhow::Result<bool> {
    let endpoint =
        Endpoint::new("Prometheus", &format!("{}/api/v1/query", url.trim_end_matches('/')))?;
    let form = format!("query={}", utf8_percent_encode(query, NON_ALPHANUMERIC));
    let response = endpoint.post("application/x-www-form-urlencoded", form.into()).await?;
    let (status, body) = (response.status(), Endpoint::body_of(response).await?);
    let answer = serde_json::from_slice(&body).ok();
    match answer.with_context(|| format!("it answered {status}, and not as Prometheus does"))? {
        Answer { error: None, data: Some(Data { result_type, result }) } if status.is_success() => {
            // A scalar always has a value, so it would fail every canary.
            ensure!(
                ["vector", "matrix"].contains(&&*result_type),
                "a check gives a {result_type}, and not a vector"
            );
            Ok(!result.is_empty())
        }
        Answer { error, .. } => bail!("it answered {status}: {}", error.unwrap_or_default()),
    }
}

/// Replaces `$app` and `$version` with quoted text. Inside quotes, it adds no quotes of its own.
pub(super) fn fill_in(check: &str, app: &str, version: &str) -> String {
    let (mut filled, mut rest, mut quote) = (String::new(), check, None);
    while let Some(next) = rest.chars().next() {
        let is_whole = |after: &&str| !after.starts_with(|c: char| c.is_alphanumeric() || c == '_');
        let variable = [("$app", app), ("$version", version)]
            .into_iter()
            .find_map(|(name, value)| Some((rest.strip_prefix(name).filter(is_whole)?, value)));
        // A string in backquotes has no escapes, so nothing can safely be put into one.
        if let Some((after, value)) = variable.filter(|_| quote != Some('`')) {
            let own_quote = if quote.is_none() { "\"" } else { "" };
            filled.extend([own_quote, &escaped(value), own_quote]);
            rest = after;
            continue;
        }
        let mut length = next.len_utf8();
        match (quote, next) {
            (None, '"' | '\'' | '`') => quote = Some(next),
            (Some('"' | '\''), '\\') => {
                length += rest[1..].chars().next().map_or(0, char::len_utf8)
            }
            (Some(open), _) if open == next => quote = None,
            (None, '#') => length = rest.find('\n').unwrap_or(rest.len()),
            _ => {}
        }
        filled.push_str(&rest[..length]);
        rest = &rest[length..];
    }
    filled
}

fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\'' | '\\' | ..' ' => format!("\\x{:02x}", c as u32),
        _ => c.to_string(),
    };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::fill_in;

    #[test]
    fn a_name_stays_text_with_or_without_quotes_round_it() {
        for (check, expected) in [
            ("up{a=$app,v=$version}", r#"up{a="web",v="\x22} or $app \x5c"}"#),
            (r#"up{a="$app",b='\'$app-é'}"#, r#"up{a="web",b='\'web-é'}"#),
            ("up{a=$apple,b=`$app`} # it's\n> $app", "up{a=$apple,b=`$app`} # it's\n> \"web\""),
        ] {
            assert_eq!(fill_in(check, "web", "\"} or $app \\"), expected);
        }
    }
}
