//! The value of `groups`: a list of nginx `map` keys.

use std::collections::HashMap;
use std::sync::Arc;

use serin_routemap::Groups;

use super::values::BadValue;
use super::{limits, pattern};

/// A parsed list of groups whose regexes are known to compile.
#[derive(Clone, Debug)]
pub(super) struct GroupList {
    pub(super) written: Arc<[String]>,
    pub(super) groups: Arc<Groups>,
    pub(super) default: bool,
    /// The memory that the list's regexes take in a filter.
    pub(super) compiled_bytes: usize,
}

/// The outcome of [`parse`] for each of an app's lists, by its text.
pub(super) type ParsedLists = HashMap<String, Result<GroupList, BadValue>>;

#[derive(Default)]
struct Items {
    written: Vec<String>,
    groups: Groups,
    default: bool,
}

pub(super) fn parse(mut rest: &str) -> Result<GroupList, BadValue> {
    let (mut list, mut regexes) = (Items::default(), Vec::new());
    loop {
        rest = rest.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
        if rest.is_empty() {
            break;
        }
        let (written, after) = split_item(rest)?;
        limits::GROUPS.check(list.written.len() + 1)?;
        list.add(written)?;
        regexes.resize(list.groups.patterns.len(), written);
        rest = after;
    }
    let Items { written, groups, default } = list;
    let compiled_bytes = match regexes[..] {
        [] => 0,
        _ => pattern::check(&groups.patterns, |at, cause| bad_regex(regexes[at], cause))?,
    };
    Ok(GroupList { written: written.into(), groups: Arc::new(groups), default, compiled_bytes })
}

/// Returns a value for the key `groups` that parses back to these groups.
pub fn write(groups: &Groups, default: bool) -> String {
    let quoted = |start: &str, key: &str| {
        format!("\"{start}{}\"", key.replace('\\', r"\\").replace('"', "\\\""))
    };
    // Parsing removes one backslash from the start of an exact key.
    let exact = groups.exact.iter().map(|key| {
        let needs_mark = key.starts_with(['~', '\\']) || key == "default";
        quoted(if needs_mark { "\\" } else { "" }, key)
    });
    let patterns = groups.patterns.iter().map(|pattern| quoted("~", pattern));
    Vec::from_iter(exact.chain(patterns).chain(default.then(|| "default".to_owned()))).join(",")
}

/// Whether an item of a list is the group `default`.
pub(super) fn is_default(written: &str) -> bool {
    key_of(written) == "default"
}

fn key_of(written: &str) -> &str {
    if is_quoted(written) { &written[1..written.len() - 1] } else { written }
}

fn is_quoted(written: &str) -> bool {
    written.starts_with(['"', '\''])
}

fn bad_regex(written: &str, mut cause: String) -> BadValue {
    if !is_quoted(written) && written.contains('{') && !written.contains('}') {
        cause.push_str("; put quotes round a regex that has a comma");
    }
    BadValue::Pattern(written.to_owned(), cause)
}

impl Items {
    fn add(&mut self, written: &str) -> Result<(), BadValue> {
        let key = key_of(written);
        if let Some(regex) = key.strip_prefix('~') {
            limits::REGEX_BYTES.check(regex.len())?;
            let pattern = pattern::translate(&unescape(regex));
            self.groups.patterns.push(pattern.map_err(|cause| bad_regex(written, cause))?);
        } else if key == "default" {
            self.default = true;
        } else {
            self.groups.exact.push(unescape(key.strip_prefix('\\').unwrap_or(key)));
        }
        self.written.push(written.to_owned());
        Ok(())
    }
}

/// Splits the text into its first item, including any quotes, and the rest.
fn split_item(text: &str) -> Result<(&str, &str), BadValue> {
    let item_end = |text: &str| text.find([',', '\n']).unwrap_or(text.len());
    let Some(quote) = text.chars().next().filter(|first| matches!(first, '"' | '\'')) else {
        let (item, rest) = text.split_at(item_end(text));
        return Ok((item.trim_end(), rest));
    };
    let mut escaped = false;
    let close = text.char_indices().skip(1).find(|&(_, c)| {
        let closes = c == quote && !escaped;
        escaped = c == '\\' && !escaped;
        closes
    });
    close
        .map(|(at, _)| text.split_at(at + 1))
        .filter(|(_, rest)| rest[..item_end(rest)].trim().is_empty())
        .ok_or_else(|| BadValue::Quote(text[..item_end(text)].to_owned()))
}

/// Unescapes `\\`, `\"` and `\'`, as nginx does in its configuration.
fn unescape(text: &str) -> String {
    let mut chars = text.chars().peekable();
    std::iter::from_fn(|| match chars.next()? {
        '\\' => chars.next_if(|next| matches!(next, '\\' | '"' | '\'')).or(Some('\\')),
        other => Some(other),
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_read_as_nginx_map_keys() {
        let list =
            parse(r#" a b ,, "c,d" ,'',\default,\~x, "e\"f", ~^\\d+, "~*x{1,2}", "default","#)
                .unwrap();
        assert_eq!(list.groups.exact, ["a b", "c,d", "", "default", "~x", "e\"f"]);
        assert_eq!(list.groups.patterns, [r"^\d+", "(?i)x{1,2}"]);
        assert!(list.default);
        assert_eq!(parse("a\r\nb").unwrap().groups.exact, ["a", "b"]);
    }

    #[test]
    fn a_list_that_is_written_reads_the_same() {
        let text = r#"a b,"c,d",'',\default,\~x,'"e',\\\f,g\\,~^\\d+\Q.\E[]é],"~*x{1,2}",default"#;
        let list = parse(text).unwrap();
        let again = parse(&write(&list.groups, list.default)).unwrap();
        assert_eq!((again.groups, again.default), (list.groups, true));
    }

    #[test]
    fn a_broken_item_is_named() {
        for (text, cause) in [
            ("a,\"b", "not closed"),
            ("'a'b", "text after it"),
            ("\"", "not closed"),
            ("~a{1,2}", "put quotes round"),
            ("~(?!a)", "look-around"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
