//! JSON values that know their line, and keep numbers as they were written.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serin_consul::JsonMistake;
use serin_routing::text::did_you_mean;

use super::Error;

/// The prefix that marks an object member as a comment, since JSON has no comments.
const COMMENT: &str = "//";

#[derive(Clone, Copy)]
pub(super) struct Json<'a> {
    document: &'a str,
    /// The value's text, which is a slice of `document`.
    raw: &'a str,
}

impl<'a> Json<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let text = str::from_utf8(bytes).map_err(|error| Error::Invalid {
            line: line_at(bytes, error.valid_up_to()),
            cause: "this is not UTF-8 text; save the file as UTF-8".into(),
        })?;
        let document = serin_util::text::without_bom(text);
        if document.trim().is_empty() {
            return Err(Error::Empty);
        }
        let whole = Self { document, raw: document };
        Ok(whole.child(whole.decode()?))
    }

    pub(super) fn is_array(self) -> bool {
        self.raw.starts_with('[')
    }

    pub(super) fn is_object(self) -> bool {
        self.raw.starts_with('{')
    }

    pub(super) fn error(self, cause: impl Into<String>) -> Error {
        Error::Invalid { line: self.line(), cause: cause.into() }
    }

    pub(super) fn line(self) -> usize {
        line_at(self.document.as_bytes(), self.raw.as_ptr().addr() - self.document.as_ptr().addr())
    }

    /// Returns a string, number or boolean as text, since Consul does not distinguish them.
    pub(super) fn text(self) -> Result<String, Error> {
        if self.is_array() || self.is_object() || self.is_null() {
            return Err(self.error("expected text, a number or a boolean"));
        }
        if self.raw.starts_with('"') { self.decode() } else { Ok(self.raw.to_owned()) }
    }

    /// Returns the text without surrounding spaces.
    pub(super) fn word(self) -> Result<String, Error> {
        Ok(self.text()?.trim().to_owned())
    }

    /// Returns the items of an array. Any other value counts as a list of one.
    pub(super) fn items(self) -> Result<Vec<Self>, Error> {
        if !self.is_array() {
            return Ok(vec![self]);
        }
        Ok(self.decode::<Vec<_>>()?.into_iter().map(|raw| self.child(raw)).collect())
    }

    /// Returns an object's members, including repeated names but not comments or nulls.
    pub(super) fn members(self) -> Result<Vec<(String, Self)>, Error> {
        if !self.is_object() {
            return Err(self.error("expected an object, in { and }"));
        }
        let Members(members) = self.decode()?;
        let members =
            members.into_iter().map(|(name, raw)| (name.trim().to_owned(), self.child(raw)));
        Ok(members.filter(|(name, value)| !name.starts_with(COMMENT) && !value.is_null()).collect())
    }

    /// Returns the members with these names, ignoring case. Any other member is an error.
    pub(super) fn fields<const N: usize>(
        self,
        known: [&str; N],
    ) -> Result<[Option<Self>; N], Error> {
        let mut fields = [None; N];
        for (name, value) in self.members()? {
            let Some(at) = known.iter().position(|known| known.eq_ignore_ascii_case(&name)) else {
                let hint = did_you_mean(&name, known);
                return Err(value.error(format!("unknown field {name:?}{hint}")));
            };
            if let Some(first) = fields[at].replace(value) {
                return Err(value.repeats(&name, first));
            }
        }
        Ok(fields)
    }

    pub(super) fn repeats(self, name: &str, first: Self) -> Error {
        self.error(format!("{name:?} is also on line {}; keep one", first.line()))
    }

    fn is_null(self) -> bool {
        self.raw == "null"
    }

    fn child(self, raw: &'a RawValue) -> Self {
        Self { raw: raw.get(), ..self }
    }

    fn decode<T: Deserialize<'a>>(self) -> Result<T, Error> {
        serde_json::from_str(self.raw).map_err(|error| {
            let JsonMistake { line, column, mut cause, is_comment } =
                JsonMistake::new(self.raw, &error);
            if is_comment {
                cause += &format!(", or write it as a member: {COMMENT:?}: \"text\"");
            }
            if !error.is_eof() {
                cause = format!("not valid JSON at column {column}: {cause}");
            }
            Error::Invalid { line: self.line() + line - 1, cause }
        })
    }
}

fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

/// An object's members. Unlike a map, this keeps every occurrence of a repeated name.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
