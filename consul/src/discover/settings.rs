//! Parses go-discover's syntax: `key=value key="a \"quoted\" value"`.

use std::fmt;
use std::str::FromStr;

use super::JoinTargetError;

const SECRET: [&str; 3] = ["access_key_id", "secret_access_key", "session_token"];

pub(super) struct Settings {
    pairs: Vec<(String, String)>,
    asked: Vec<&'static str>,
}

impl Settings {
    /// Returns a setting's value. An empty value counts as unset.
    pub(super) fn get(&mut self, key: &'static str) -> Option<String> {
        self.asked.push(key);
        let (_, value) = self.pairs.iter().find(|(name, _)| name == key)?;
        (!value.is_empty()).then(|| value.clone())
    }

    pub(super) fn require(&mut self, key: &'static str) -> Result<String, JoinTargetError> {
        self.get(key).ok_or(JoinTargetError::Setting { key, problem: "is missing" })
    }

    /// Parses a setting with `read`. If that fails, `problem` is the error message.
    pub(super) fn read<T>(
        &mut self,
        key: &'static str,
        problem: &'static str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, JoinTargetError> {
        let value = self.get(key);
        value.map(|value| read(&value).ok_or(JoinTargetError::Setting { key, problem })).transpose()
    }

    /// Rejects any key that was never read, because a misspelt selector would match everything.
    pub(super) fn finish(self) -> Result<(), JoinTargetError> {
        match self.pairs.into_iter().find(|(key, _)| !self.asked.contains(&key.as_str())) {
            Some((key, _)) => Err(JoinTargetError::Unknown { key, known: self.asked.join(", ") }),
            None => Ok(()),
        }
    }
}

impl FromStr for Settings {
    type Err = JoinTargetError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut pairs: Vec<(String, String)> = Vec::new();
        let mut rest = text.trim();
        while !rest.is_empty() {
            let bad = |problem| JoinTargetError::Syntax { position: pairs.len() + 1, problem };
            let (key, value) = pair(&mut rest).map_err(bad)?;
            if pairs.iter().any(|(earlier, _)| *earlier == key) {
                return Err(bad("repeats an earlier key"));
            }
            pairs.push((key, value));
            rest = rest.trim_start();
        }
        Ok(Self { pairs, asked: Vec::new() })
    }
}

fn pair(rest: &mut &str) -> Result<(String, String), &'static str> {
    let key = word(rest, |c| c == '=' || c.is_whitespace())?.to_ascii_lowercase();
    let after = rest.trim_start().strip_prefix('=');
    let after = after.ok_or("has no `=`; put a value with spaces in double quotes")?;
    *rest = after.trim_start();
    let (is_bare, is_apart) = (!rest.starts_with('"'), rest.len() < after.len());
    let value = word(rest, char::is_whitespace)?;
    // In `region= secret_access_key=...`, what follows is the next setting.
    if is_bare && (value.is_empty() || is_apart && value.contains('=')) {
        return Err("has no value");
    }
    Ok((key, value))
}

/// Takes a quoted string, or else everything up to the first character for which `ends` is true.
fn word(rest: &mut &str, ends: impl Fn(char) -> bool) -> Result<String, &'static str> {
    let Some(quoted) = rest.strip_prefix('"') else {
        let (word, after) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
        *rest = after;
        return Ok(word.to_owned());
    };
    let mut chars = quoted.chars();
    let mut word = String::new();
    loop {
        word.push(match chars.next().ok_or("has no closing quote")? {
            '"' => break,
            '\\' => match chars.next() {
                Some(c @ ('"' | '\\')) => c,
                Some('t') => '\t',
                Some('n') => '\n',
                _ => return Err(r#"has an escape other than \", \\, \t and \n"#),
            },
            c => c,
        });
    }
    *rest = chars.as_str();
    Ok(word)
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = |c: char| c.is_ascii_graphic() && !r#""\="#.contains(c);
        let shown = self.pairs.iter().map(|(key, value)| match value {
            _ if SECRET.contains(&key.as_str()) => format!("{key}=<hidden>"),
            _ if value.chars().all(is_plain) => format!("{key}={value}"),
            _ => format!("{key}={value:?}"),
        });
        f.write_str(&shown.collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_read_and_shown_without_secrets() {
        for (text, shown) in [
            ("A = b\t\"c\"=\"d\"\r\n", "a=b c=d"),
            (r#"a="x=1, \"y\\" b=app=consul"#, r#"a="x=1, \"y\\" b="app=consul""#),
            ("secret_access_key=a/b+c== d=e", "secret_access_key=<hidden> d=e"),
        ] {
            assert_eq!(text.parse::<Settings>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_syntax_error_says_where() {
        for (text, cause) in [
            ("a=b c", "has no `=`"),
            ("a=b c=", "has no value"),
            ("a=b c= d=e", "has no value"),
            ("a=b c=\"d", "has no closing quote"),
            (r#"a=b c="\d""#, "has an escape"),
            ("a=b a=c", "repeats"),
        ] {
            let error = text.parse::<Settings>().err().unwrap().to_string();
            assert!(error.starts_with(&format!("setting 2 of the join target {cause}")), "{error}");
        }
    }
}
