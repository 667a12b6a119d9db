//! Parses HCL 1 as Consul reads it, which includes JSON.
//!
//! The crates for HCL read version 2, which forbids quoted keys, repeated keys and commas between
//! keys.

use serde::de::IgnoredAny;

use crate::json_mistake::JsonMistake;

const MAX_DEPTH: usize = 64;

/// A key with its value. Each item of a list is a member of its own.
pub(super) struct Member {
    /// The key, in the case in which it is written.
    pub(super) name: String,
    pub(super) line: usize,
    pub(super) listed: bool,
    pub(super) value: Value,
}

pub(super) enum Value {
    /// See [`Entry::text`].
    Text(Option<String>),
    Block(Vec<Member>),
}

/// A value that is not a block. Each item of a list is an entry of its own.
pub(super) struct Entry {
    /// The names of the enclosing blocks and of the key, in lower case and joined by dots.
    pub(super) key: String,
    pub(super) line: usize,
    pub(super) listed: bool,
    /// The value as text, since Consul converts between text, numbers and booleans. It is `None` if
    /// an escape cannot be read, which is an error only if the key is used.
    pub(super) text: Option<String>,
}

/// A syntax error. It never quotes the file, which contains secrets.
#[derive(Debug)]
pub(super) struct SyntaxError {
    pub(super) line: usize,
    pub(super) problem: String,
}

/// Returns the values in all blocks.
pub(super) fn flatten(members: &[Member]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for Member { name, line, listed, value } in members {
        let key = name.to_lowercase();
        match value {
            Value::Text(text) => {
                entries.push(Entry { key, line: *line, listed: *listed, text: text.clone() })
            }
            Value::Block(inner) => entries.extend(
                flatten(inner)
                    .into_iter()
                    .map(|it| Entry { key: format!("{key}.{}", it.key), ..it }),
            ),
        }
    }
    entries
}

pub(super) fn parse(text: &str, is_json: bool) -> Result<Vec<Member>, SyntaxError> {
    // Otherwise, where lines end in a bare CR, the first comment would hide the whole file.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let rest = serin_util::text::without_bom(&text);
    let mut parser = Parser { rest, line: 1, is_json };
    parser.skip_blanks()?;
    if is_json && !parser.rest.is_empty() {
        serde_json::from_str::<IgnoredAny>(rest).map_err(|error| {
            let JsonMistake { line, column, cause, is_comment } = JsonMistake::new(rest, &error);
            let hint = if is_comment { ", or use a .hcl file" } else { "" };
            SyntaxError {
                line,
                problem: format!("not valid JSON at column {column}: {cause}{hint}"),
            }
        })?;
    }
    let members = if parser.eat("{") { parser.block(0)? } else { parser.members(0)? };
    parser.skip_blanks()?;
    if !parser.rest.is_empty() {
        return Err(parser.error("expected the end of the file"));
    }
    Ok(members)
}

struct Parser<'a> {
    rest: &'a str,
    line: usize,
    is_json: bool,
}

impl<'a> Parser<'a> {
    fn members(&mut self, depth: usize) -> Result<Vec<Member>, SyntaxError> {
        let mut members = Vec::new();
        self.skip_blanks()?;
        while !self.rest.is_empty() && !self.rest.starts_with('}') {
            let (mut name, mut outer) = (self.name()?, Vec::new());
            let line = self.line;
            self.skip_blanks()?;
            if !self.eat("=") && !self.eat(":") {
                // `tls "defaults" {` is a block in a block.
                while !self.rest.starts_with('{') && outer.len() <= MAX_DEPTH {
                    let problem = "expected = or { after the key".into();
                    let label = self.name().map_err(|_| SyntaxError { line, problem })?;
                    outer.push(std::mem::replace(&mut name, label));
                    self.skip_blanks()?;
                }
            }
            let inner = self.value(&name, false, depth + outer.len())?;
            let wrap = |inner, name| {
                vec![Member { name, line, listed: false, value: Value::Block(inner) }]
            };
            members.extend(outer.into_iter().rfold(inner, wrap));
            self.skip_blanks()?;
            self.eat(",");
            self.skip_blanks()?;
        }
        Ok(members)
    }

    fn block(&mut self, depth: usize) -> Result<Vec<Member>, SyntaxError> {
        let (line, members) = (self.line, self.members(depth)?);
        self.eat("}")
            .then_some(members)
            .ok_or(SyntaxError { line, problem: "a { is never closed".into() })
    }

    fn list(&mut self, name: &str, depth: usize) -> Result<Vec<Member>, SyntaxError> {
        let mut items = Vec::new();
        self.skip_blanks()?;
        while !self.eat("]") {
            items.extend(self.value(name, true, depth)?);
            self.skip_blanks()?;
            if !self.eat(",") && !self.rest.starts_with(']') {
                return Err(self.error("expected , or ] in the list"));
            }
            self.skip_blanks()?;
        }
        Ok(items)
    }

    fn value(
        &mut self,
        name: &str,
        listed: bool,
        depth: usize,
    ) -> Result<Vec<Member>, SyntaxError> {
        self.skip_blanks()?;
        let line = self.line;
        let value = if depth > MAX_DEPTH {
            return Err(self.error("blocks and lists are nested too deeply"));
        } else if self.eat("{") {
            Value::Block(self.block(depth + 1)?)
        } else if self.eat("[") {
            return self.list(name, depth + 1);
        } else if self.eat("<<") {
            Value::Text(Some(self.heredoc()?))
        } else if self.rest.starts_with('"') {
            Value::Text(self.quoted()?)
        } else {
            let word = self.word().to_ascii_lowercase();
            let is_number = word.starts_with("0x") || word.parse::<f64>().is_ok();
            match word.as_str() {
                "null" => return Ok(Vec::new()),
                "true" | "false" => Value::Text(Some(word)),
                _ if is_number => Value::Text(Some(word)),
                _ => return Err(self.error("expected a value; text needs double quotes")),
            }
        };
        Ok(vec![Member { name: name.to_owned(), line, listed, value }])
    }

    fn name(&mut self) -> Result<String, SyntaxError> {
        let name = if self.rest.starts_with('"') {
            self.quoted()?
        } else {
            Some(self.word().to_owned()).filter(|word| !word.is_empty())
        };
        Ok(name.ok_or_else(|| self.error("expected a key"))?.trim().to_owned())
    }

    fn word(&mut self) -> &'a str {
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && !"_-+.".contains(c));
        self.take(end.unwrap_or(self.rest.len()))
    }

    fn quoted(&mut self) -> Result<Option<String>, SyntaxError> {
        let bytes = self.rest.as_bytes();
        // In HCL a quote inside ${ } does not end the text.
        let (mut at, mut braces) = (1, 0_usize);
        loop {
            match (bytes.get(at), braces) {
                (None, _) | (Some(b'\n'), 0) => return Err(self.error("a \" is never closed")),
                (Some(b'"'), 0) => break,
                (Some(b'\\'), _) => at += 1,
                (Some(b'{'), 0) if !self.is_json && bytes[at - 1] == b'$' => braces = 1,
                (Some(b'{'), 1..) => braces += 1,
                (Some(b'}'), 1..) => braces -= 1,
                _ => {}
            }
            at += 1;
        }
        Ok(serde_json::from_str(&self.take(at + 1).replace('\t', "\\t")).ok())
    }

    fn heredoc(&mut self) -> Result<String, SyntaxError> {
        let unclosed = self.error("a << text is never closed");
        let marker = self.take_line().trim().trim_start_matches('-');
        let mut text = String::new();
        while !self.rest.is_empty() {
            match self.take_line() {
                line if line.trim() == marker => return Ok(text),
                line => text += line,
            }
        }
        Err(unclosed)
    }

    fn skip_blanks(&mut self) -> Result<(), SyntaxError> {
        loop {
            self.take(self.rest.len() - self.rest.trim_start().len());
            if self.eat("#") || self.eat("//") {
                self.take_line();
            } else if self.eat("/*") {
                let end = self.rest.find("*/").ok_or_else(|| self.error("a /* is never closed"))?;
                self.take(end + 2);
            } else {
                return Ok(());
            }
        }
    }

    fn eat(&mut self, mark: &str) -> bool {
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn take_line(&mut self) -> &'a str {
        self.take(self.rest.find('\n').map_or(self.rest.len(), |end| end + 1))
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.line += taken.matches('\n').count();
        self.rest = rest;
        taken
    }

    fn error(&self, problem: &str) -> SyntaxError {
        SyntaxError { line: self.line, problem: problem.into() }
    }
}
