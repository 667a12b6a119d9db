//! Merges the keys of several files as Consul does: a later value replaces an earlier one, lists
//! are joined, and blocks are merged key by key.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::block::Block;
use super::syntax::{self, Entry, Member};
use super::{AgentConfigError as Error, Place};

pub(super) struct Merged<'a> {
    files: Vec<(&'a Path, Vec<Entry>)>,
    /// These are the same files, with their blocks kept apart.
    trees: Vec<(&'a Path, Vec<Member>)>,
    asked: Vec<&'static str>,
}

/// The value of a key, trimmed, and where it was written.
pub(super) struct Setting {
    pub(super) text: String,
    pub(super) place: Place,
    pub(super) key: &'static str,
}

impl Setting {
    pub(super) fn error(&self, problem: impl Display) -> Error {
        Error::Invalid { place: self.place.clone(), problem: format!("{}: {problem}", self.key) }
    }

    pub(super) fn parse<T, E: Display>(
        self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Error> {
        parse(&self.text).map_err(|problem| self.error(problem))
    }

    pub(super) fn is_on(&self) -> Result<bool, Error> {
        match self.text.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => Ok(true),
            "false" | "f" | "0" => Ok(false),
            _ => Err(self.error("expected true or false")),
        }
    }
}

impl<'a> Merged<'a> {
    pub(super) fn new(texts: &'a [(PathBuf, String)]) -> Result<Self, Error> {
        let (mut files, mut trees) = (Vec::new(), Vec::new());
        for (path, text) in texts {
            let is_json = path.extension().is_some_and(|extension| extension == "json");
            let members = syntax::parse(text, is_json).map_err(|error| Error::Invalid {
                place: Place { path: path.clone(), line: error.line },
                problem: error.problem,
            })?;
            files.push((path.as_path(), syntax::flatten(&members)));
            trees.push((path.as_path(), members));
        }
        Ok(Self { files, trees, asked: Vec::new() })
    }

    /// Returns each file as a block, for the keys whose blocks are not merged.
    pub(super) fn each_file(&self) -> impl Iterator<Item = Block<'_>> {
        self.trees.iter().map(|(path, members)| Block::new(path, 1, members))
    }

    /// Returns a single value. Within one file, the first of the `aliases` wins. Empty text unsets
    /// the value.
    pub(super) fn one(&mut self, aliases: &[&'static str]) -> Result<Option<Setting>, Error> {
        let mut found = Vec::new();
        for (rank, key) in aliases.iter().enumerate() {
            let settings = self.find(key, false)?.into_iter();
            found.extend(settings.map(|(file, setting)| ((file, Reverse(rank)), setting)));
        }
        let last = found.into_iter().max_by_key(|(order, _)| *order);
        Ok(last.map(|(_, setting)| setting).filter(|setting| !setting.text.is_empty()))
    }

    pub(super) fn text(&mut self, aliases: &[&'static str]) -> Result<Option<String>, Error> {
        Ok(self.one(aliases)?.map(|setting| setting.text))
    }

    pub(super) fn boolean(&mut self, aliases: &[&'static str]) -> Result<Option<bool>, Error> {
        self.one(aliases)?.map(|setting| setting.is_on()).transpose()
    }

    pub(super) fn parsed<T, E: Display>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        self.one(&[key])?.map(|setting| setting.parse(parse)).transpose()
    }

    pub(super) fn list(&mut self, key: &'static str) -> Result<Vec<Setting>, Error> {
        let settings = self.find(key, true)?.into_iter().map(|(_, setting)| setting);
        Ok(settings.filter(|setting| !setting.text.is_empty()).collect())
    }

    /// Returns the first place that sets a key in one of these blocks.
    pub(super) fn first_in(&self, blocks: &[&str]) -> Option<Place> {
        self.files.iter().find_map(|(path, entries)| {
            let is_inside = |entry: &&Entry| blocks.iter().any(|it| is_within(&entry.key, it));
            Some(Place { path: path.into(), line: entries.iter().find(is_inside)?.line })
        })
    }

    /// Returns whether any file sets the key, or a key in its block.
    pub(super) fn has(&self, key: &str) -> bool {
        let mut entries = self.files.iter().flat_map(|(_, entries)| entries);
        entries.any(|entry| entry.key == key || is_within(&entry.key, key))
    }

    /// Returns the keys that were never read. A block with only such keys is named as a whole.
    pub(super) fn unused(&self) -> Vec<String> {
        let is_unused =
            |name: &&str| !self.asked.iter().any(|asked| asked == name || is_within(asked, name));
        let entries = self.files.iter().flat_map(|(_, entries)| entries);
        let names = entries.filter_map(|Entry { key, .. }| {
            let blocks = key.match_indices('.').map(|(end, _)| &key[..end]);
            blocks.chain([key.as_str()]).find(is_unused)
        });
        names.collect::<BTreeSet<_>>().iter().map(|name| name.escape_debug().to_string()).collect()
    }

    /// Returns each value of a key, with the position of its file.
    fn find(&mut self, key: &'static str, is_list: bool) -> Result<Vec<(usize, Setting)>, Error> {
        self.asked.push(key);
        let mut found = Vec::new();
        for (file, (path, entries)) in self.files.iter().enumerate() {
            for entry in entries {
                let place = || Place { path: path.into(), line: entry.line };
                let problem = if is_within(key, &entry.key) {
                    format!("{}: expected a block, in {{ and }}", entry.key)
                } else if is_within(&entry.key, key) {
                    format!("{key}: expected a value, not a block")
                } else if entry.key != key {
                    continue;
                } else if entry.listed && !is_list {
                    format!("{key}: expected one value, not a list")
                } else if let Some(text) = &entry.text {
                    found.push((file, Setting { text: text.trim().into(), place: place(), key }));
                    continue;
                } else {
                    format!("{key}: the text has an escape that cannot be read")
                };
                return Err(Error::Invalid { place: place(), problem });
            }
        }
        Ok(found)
    }
}

fn is_within(key: &str, block: &str) -> bool {
    key.strip_prefix(block).is_some_and(|rest| rest.starts_with('.'))
}
