//! Reads the keys of one block, such as a `service`, which is not merged with others of its name.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use super::merged::Setting;
use super::syntax::{Member, Value};
use super::{AgentConfigError as Error, Place};

pub(super) struct Block<'a> {
    path: &'a Path,
    line: usize,
    /// A member is removed from here once it has been read.
    unread: Vec<&'a Member>,
}

impl<'a> Block<'a> {
    pub(super) fn new(path: &'a Path, line: usize, members: &'a [Member]) -> Self {
        Self { path, line, unread: members.iter().collect() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.unread.is_empty()
    }

    pub(super) fn error(&self, problem: impl Display) -> Error {
        self.error_at(self.line, problem)
    }

    /// Returns the key's value as it is written. An empty one counts as none.
    pub(super) fn one(&mut self, key: &'static str) -> Result<Option<Setting>, Error> {
        let mut members = self.take(key);
        if let Some(member) = members.iter().find(|member| member.listed) {
            return Err(
                self.error_at(member.line, format!("{key}: expected one value, not a list"))
            );
        }
        let last = members.pop().map(|member| self.setting(key, member)).transpose()?;
        Ok(last.filter(|setting| !setting.text.is_empty()))
    }

    pub(super) fn text(&mut self, key: &'static str) -> Result<Option<String>, Error> {
        self.parsed(key, |text| Ok::<_, &str>(text.to_owned()))
    }

    pub(super) fn is_on(&mut self, key: &'static str) -> Result<bool, Error> {
        self.one(key)?.map_or(Ok(false), |setting| setting.is_on())
    }

    /// `parse` gets the value without the white space around it.
    pub(super) fn parsed<T, E: Display>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        self.one(key)?.map(|setting| setting.parse(|text| parse(text.trim()))).transpose()
    }

    pub(super) fn list(&mut self, key: &'static str) -> Result<Vec<String>, Error> {
        self.take(key).into_iter().map(|member| Ok(self.setting(key, member)?.text)).collect()
    }

    pub(super) fn blocks(&mut self, key: &'static str) -> Result<Vec<Self>, Error> {
        self.take(key).into_iter().map(|member| self.block(key, member)).collect()
    }

    /// Returns the names and values in the key's blocks, as for `meta`. A name may come twice.
    pub(super) fn pairs(&mut self, key: &'static str) -> Result<Vec<(String, Setting)>, Error> {
        let members = self.blocks(key)?.into_iter().flat_map(|block| block.unread);
        members.map(|member| Ok((member.name.clone(), self.setting(key, member)?))).collect()
    }

    /// Returns the blocks in the key's blocks by their names, as for `tagged_addresses`.
    pub(super) fn named_blocks(
        &mut self,
        key: &'static str,
    ) -> Result<BTreeMap<String, Self>, Error> {
        let members = self.blocks(key)?.into_iter().flat_map(|block| block.unread);
        members.map(|member| Ok((member.name.clone(), self.block(key, member)?))).collect()
    }

    /// Fails if the block has the key, unless its value is empty.
    pub(super) fn refuse(&mut self, key: &'static str, why: impl Display) -> Result<(), Error> {
        let is_set =
            |member: &&Member| !matches!(&member.value, Value::Text(Some(it)) if it.is_empty());
        let found = self.take(key).into_iter().find(is_set);
        found.map_or(Ok(()), |member| Err(self.error_at(member.line, format!("{key}: {why}"))))
    }

    /// Fails if any key has not been read. `kind` names the block, as in `a service`.
    pub(super) fn finish(self, kind: &str) -> Result<(), Error> {
        self.unread.first().map_or(Ok(()), |Member { name, line, .. }| {
            Err(self.error_at(
                *line,
                format!(
                    "{:.64}: serin knows no such key in {kind}",
                    name.escape_debug().to_string()
                ),
            ))
        })
    }

    /// Consul also takes a key in the spelling of its API, such as `TLSSkipVerify`.
    fn take(&mut self, key: &str) -> Vec<&'a Member> {
        let plain = |name: &str| name.replace('_', "").to_ascii_lowercase();
        let key = plain(key);
        self.unread.extract_if(.., |member| plain(&member.name) == key).collect()
    }

    fn setting(&self, key: &'static str, member: &Member) -> Result<Setting, Error> {
        let problem = match &member.value {
            Value::Text(Some(text)) => {
                return Ok(Setting { text: text.clone(), place: self.place(member.line), key });
            }
            Value::Text(None) => "the text has an escape that cannot be read",
            Value::Block(_) => "expected a value, not a block",
        };
        Err(self.error_at(member.line, format!("{key}: {problem}")))
    }

    fn block(&self, key: &str, member: &'a Member) -> Result<Self, Error> {
        match &member.value {
            Value::Block(members) => Ok(Self::new(self.path, member.line, members)),
            Value::Text(_) => {
                Err(self.error_at(member.line, format!("{key}: expected a block, in {{ and }}")))
            }
        }
    }

    fn place(&self, line: usize) -> Place {
        Place { path: self.path.into(), line }
    }

    fn error_at(&self, line: usize, problem: impl Display) -> Error {
        Error::Invalid { place: self.place(line), problem: problem.to_string() }
    }
}
