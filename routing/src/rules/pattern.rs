//! Translates the PCRE that nginx reads into the regex syntax that filters read.
//!
//! The two agree on nearly everything. This module rewrites what they would read differently.

use serin_routemap::{PatternError, check_patterns, measure_patterns};

use super::limits;
use super::values::BadValue;

const LONGEST_NAMED_CLASS: usize = "[:^xdigit:]".len();

/// Checks that a filter can match the patterns as one version's, and returns their compiled size.
/// A syntax error is left to `blame`, which is given the pattern's position and the cause.
pub(super) fn check(
    patterns: &[String],
    blame: impl FnOnce(usize, String) -> BadValue,
) -> Result<usize, BadValue> {
    limits::REGEXES.check(patterns.len())?;
    limits::ALL_REGEX_BYTES.check(patterns.iter().map(String::len).sum())?;
    let error = match measure_patterns(patterns) {
        Ok(bytes) => return Ok(bytes),
        Err(error) if is_about_size(&error) => return Err(BadValue::RegexesTooLarge),
        Err(error) => error,
    };
    // Bisect to find the bad pattern, since compiling thousands one by one could take too long.
    let (mut start, mut end) = (0, patterns.len());
    while end - start > 1 {
        let middle = start.midpoint(end);
        match check_patterns(&patterns[start..middle]) {
            Err(error) if !is_about_size(&error) => end = middle,
            _ => start = middle,
        }
    }
    Err(blame(start, error.to_string()))
}

/// Whether the error is about compiled size. Such an error hides no syntax error, because every
/// pattern is parsed before any is compiled.
fn is_about_size(error: &PatternError) -> bool {
    error.to_string().contains("NFA compilation exceeded")
}

/// Translates what follows the `~` of a group, or says why it cannot be matched in linear time.
pub(super) fn translate(regex: &str) -> Result<String, String> {
    let (flags, regex) = regex.strip_prefix('*').map_or(("", regex), |regex| ("(?i)", regex));
    let mut pattern = flags.to_owned();
    let mut rest = regex.as_bytes();
    let mut in_class = false;
    while !rest.is_empty() {
        let length = match rest {
            [b'\\', b'Q', quoted @ ..] => {
                let end = find(quoted, b"\\E").unwrap_or(quoted.len());
                quoted[..end].iter().for_each(|&byte| push_literal(&mut pattern, byte));
                rest.len().min(end + 4)
            }
            [b'\\', letter, ..] => {
                push_escape(&mut pattern, *letter);
                2
            }
            _ if in_class => class_part(rest, &mut pattern, &mut in_class),
            [b'*' | b'+' | b'?' | b'}', b'+', ..] | [b'(', b'?', b'>', ..] => {
                return Err("possessive and atomic matching need backtracking".into());
            }
            [b'{', next, ..] if !next.is_ascii_digit() => literal(rest, &mut pattern),
            [byte, ..] if !byte.is_ascii() => literal(rest, &mut pattern),
            [b'[', b'^', ..] | [b'[', ..] => {
                in_class = true;
                let opening = copy(rest, if rest.starts_with(b"[^") { 2 } else { 1 }, &mut pattern);
                let bracket_first = rest.get(opening) == Some(&b']');
                opening + if bracket_first { literal(&rest[opening..], &mut pattern) } else { 0 }
            }
            _ => copy(rest, 1, &mut pattern),
        };
        rest = &rest[length..];
    }
    Ok(pattern)
}

/// Translates the next part of a character class. PCRE has no nested classes or class operators, so
/// their syntax is escaped.
fn class_part(rest: &[u8], pattern: &mut String, in_class: &mut bool) -> usize {
    match (rest, find(&rest[..rest.len().min(LONGEST_NAMED_CLASS)], b":]")) {
        ([b'[', b':', ..], Some(end)) => copy(rest, end + 2, pattern),
        ([b'[' | b'&' | b'~' | 0x80.., ..] | [b'-', b'-', ..], _) => literal(rest, pattern),
        _ => {
            *in_class = !rest.starts_with(b"]");
            copy(rest, 1, pattern)
        }
    }
}

fn push_escape(pattern: &mut String, letter: u8) {
    match letter {
        b'Z' => pattern.push_str(r"\z"),
        b'h' => pattern.push_str(r"[ \t\xA0]"),
        b'<' | b'>' | 0x80.. => push_literal(pattern, letter),
        _ => pattern.extend(['\\', letter.into()]),
    }
}

fn push_literal(pattern: &mut String, byte: u8) {
    pattern.push_str(&format!("\\x{byte:02X}"));
}

fn literal(rest: &[u8], pattern: &mut String) -> usize {
    push_literal(pattern, rest[0]);
    1
}

fn copy(rest: &[u8], length: usize, pattern: &mut String) -> usize {
    pattern.push_str(&String::from_utf8_lossy(&rest[..length]));
    length
}

fn find(text: &[u8], pair: &[u8; 2]) -> Option<usize> {
    text.windows(2).position(|window| window == pair)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_syntaxes_read_differently_is_rewritten() {
        for (regex, pattern) in [
            (r"^(?<id>\d{2})[a-f]+?\.$", r"^(?<id>\d{2})[a-f]+?\.$"),
            (r"*\<a\>\Z", r"(?i)\x3Ca\x3E\z"),
            (r"[][&&[:digit:]]", r"[\x5D\x5B\x26\x26[:digit:]]"),
            (r"[^]+]+", r"[^\x5D+]+"),
            (r"\Q.+\E\++", r"\x2E\x2B\++"),
            ("{a}é", r"\x7Ba}\xC3\xA9"),
        ] {
            assert_eq!(translate(regex).as_deref(), Ok(pattern));
        }
    }

    #[test]
    fn what_needs_backtracking_is_refused() {
        for regex in ["a++b", "(?>a)", r"(a)\1", "(?<=a)b", "a\\", "["] {
            assert!(crate::rules::groups::parse(&format!("~{regex}")).is_err(), "{regex}");
        }
    }
}
