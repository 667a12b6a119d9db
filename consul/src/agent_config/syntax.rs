//! HCL 1, as Consul reads it, and so JSON too.
//!
//! Crates for HCL read version 2, which forbids quoted keys, repeated keys and commas between keys.

use serde::de::IgnoredAny;

use crate::JsonMistake;

const MAX_DEPTH: usize = 64;

/// A value that is not a block. Each item of a list is an entry of its own.
pub(super) struct Entry {
    /// The names of the blocks round it and its own, in lower case, with dots between.
    pub(super) key: String,
    pub(super) line: usize,
    pub(super) listed: bool,
    /// Consul converts between text, numbers and booleans. `None` if an escape cannot be read,
    /// which matters only in a key that is used.
    pub(super) text: Option<String>,
}

/// It never quotes the file, which holds secrets.
#[derive(Debug)]
pub(super) struct Mistake {
    pub(super) line: usize,
    pub(super) problem: String,
}

pub(super) fn parse(text: &str, is_json: bool) -> Result<Vec<Entry>, Mistake> {
    // Otherwise, where lines end in a bare CR, the first comment would hide the whole file.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let rest = text.trim_start_matches('\u{feff}');
    let mut parser = Parser { rest, line: 1, is_json, entries: Vec::new() };
    parser.skip_blanks()?;
    if is_json && !parser.rest.is_empty() {
        serde_json::from_str::<IgnoredAny>(rest).map_err(|error| {
            let JsonMistake { line, column, cause, is_comment } = JsonMistake::new(rest, &error);
            let hint = if is_comment { ", or use a .hcl file" } else { "" };
            Mistake { line, problem: format!("not valid JSON at column {column}: {cause}{hint}") }
        })?;
    }
    if parser.eat("{") {
        parser.block("", 0)?;
    } else {
        parser.members("", 0)?;
    }
    parser.skip_blanks()?;
    if !parser.rest.is_empty() {
        return Err(parser.mistake("expected the end of the file"));
    }
    Ok(parser.entries)
}

struct Parser<'a> {
    rest: &'a str,
    line: usize,
    is_json: bool,
    entries: Vec<Entry>,
}

impl<'a> Parser<'a> {
    fn members(&mut self, parent: &str, depth: usize) -> Result<(), Mistake> {
        self.skip_blanks()?;
        while !self.rest.is_empty() && !self.rest.starts_with('}') {
            let mut key = self.name(parent)?;
            let line = self.line;
            self.skip_blanks()?;
            if !self.eat("=") && !self.eat(":") {
                // `tls "defaults" {` is a block in a block.
                while !self.rest.starts_with('{') {
                    let problem = "expected = or { after the key".into();
                    key = self.name(&key).map_err(|_| Mistake { line, problem })?;
                    self.skip_blanks()?;
                }
            }
            self.value(&key, false, depth)?;
            self.skip_blanks()?;
            self.eat(",");
            self.skip_blanks()?;
        }
        Ok(())
    }

    fn block(&mut self, key: &str, depth: usize) -> Result<(), Mistake> {
        let line = self.line;
        self.members(key, depth)?;
        self.eat("}").then_some(()).ok_or(Mistake { line, problem: "a { is never closed".into() })
    }

    fn list(&mut self, key: &str, depth: usize) -> Result<(), Mistake> {
        self.skip_blanks()?;
        while !self.eat("]") {
            self.value(key, true, depth)?;
            self.skip_blanks()?;
            if !self.eat(",") && !self.rest.starts_with(']') {
                return Err(self.mistake("expected , or ] in the list"));
            }
            self.skip_blanks()?;
        }
        Ok(())
    }

    fn value(&mut self, key: &str, listed: bool, depth: usize) -> Result<(), Mistake> {
        self.skip_blanks()?;
        let line = self.line;
        let text = if depth > MAX_DEPTH {
            return Err(self.mistake("blocks and lists are nested too deeply"));
        } else if self.eat("{") {
            return self.block(key, depth + 1);
        } else if self.eat("[") {
            return self.list(key, depth + 1);
        } else if self.eat("<<") {
            Some(self.heredoc()?)
        } else if self.rest.starts_with('"') {
            self.quoted()?
        } else {
            let word = self.word().to_ascii_lowercase();
            let is_number = word.starts_with("0x") || word.parse::<f64>().is_ok();
            match word.as_str() {
                "null" => return Ok(()),
                "true" | "false" => Some(word),
                _ if is_number => Some(word),
                _ => return Err(self.mistake("expected a value; text needs double quotes")),
            }
        };
        self.entries.push(Entry { key: key.to_owned(), line, listed, text });
        Ok(())
    }

    fn name(&mut self, parent: &str) -> Result<String, Mistake> {
        let name = if self.rest.starts_with('"') {
            self.quoted()?
        } else {
            Some(self.word().to_owned()).filter(|word| !word.is_empty())
        };
        let name = name.ok_or_else(|| self.mistake("expected a key"))?.trim().to_lowercase();
        Ok(if parent.is_empty() { name } else { format!("{parent}.{name}") })
    }

    fn word(&mut self) -> &'a str {
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && !"_-+.".contains(c));
        self.take(end.unwrap_or(self.rest.len()))
    }

    fn quoted(&mut self) -> Result<Option<String>, Mistake> {
        let bytes = self.rest.as_bytes();
        // In HCL a quote inside ${ } does not end the text.
        let (mut at, mut braces) = (1, 0_usize);
        loop {
            match (bytes.get(at), braces) {
                (None, _) | (Some(b'\n'), 0) => return Err(self.mistake("a \" is never closed")),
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

    fn heredoc(&mut self) -> Result<String, Mistake> {
        let unclosed = self.mistake("a << text is never closed");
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

    fn skip_blanks(&mut self) -> Result<(), Mistake> {
        loop {
            self.take(self.rest.len() - self.rest.trim_start().len());
            if self.eat("#") || self.eat("//") {
                self.take_line();
            } else if self.eat("/*") {
                let end =
                    self.rest.find("*/").ok_or_else(|| self.mistake("a /* is never closed"))?;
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

    fn mistake(&self, problem: &str) -> Mistake {
        Mistake { line: self.line, problem: problem.into() }
    }
}
