//! Reads a profile from `~/.aws/config` and `~/.aws/credentials`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::discover::DiscoverError;
use crate::discover::environment::{Environment, read};

pub(super) struct Profile {
    pub(super) name: String,
    /// This is `None` until a file has the profile's section.
    values: Option<BTreeMap<String, String>>,
}

impl Profile {
    pub(super) fn load(env: &Environment) -> Result<Self, DiscoverError> {
        let chosen = env.get("AWS_PROFILE").or(env.get("AWS_DEFAULT_PROFILE"));
        let mut profile = Self { name: chosen.unwrap_or("default").to_owned(), values: None };
        for (variable, default) in [
            ("AWS_CONFIG_FILE", ".aws/config"),
            ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
        ] {
            let path = env.get(variable).map(PathBuf::from).or_else(|| env.in_home(default));
            if let Some(path) = path.filter(|path| path.exists()) {
                profile.merge(&read(&path)?);
            }
        }
        if profile.name != "default" && profile.values.is_none() {
            let name = profile.name;
            return Err(DiscoverError::Setup(format!("no AWS file has the profile {name:?}")));
        }
        Ok(profile)
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.values.as_ref()?.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn merge(&mut self, file: &str) {
        let mut is_ours = false;
        // A key with no value opens a block of more deeply indented settings for one service.
        let mut block = None;
        for line in file.lines() {
            let indent = line.len() - line.trim_start().len();
            let line = without_comment(line).trim();
            if let Some((section, _)) = line.strip_prefix('[').and_then(|line| line.split_once(']'))
            {
                let section = section.trim();
                is_ours = section.strip_prefix("profile ").unwrap_or(section).trim() == self.name;
                block = None;
                if is_ours {
                    self.values.get_or_insert_default();
                }
            } else if let Some((key, value)) = line.split_once('=')
                && is_ours
                && block.is_none_or(|outer| indent <= outer)
            {
                block = value.is_empty().then_some(indent);
                let value = value.trim().trim_matches('"').to_owned();
                self.values.get_or_insert_default().insert(key.trim().to_ascii_lowercase(), value);
            }
        }
    }
}

/// Removes a comment. A `#` or `;` inside a word does not start one.
fn without_comment(line: &str) -> &str {
    let mut marks = line.match_indices(['#', ';']).map(|(at, _)| &line[..at]);
    marks.find(|before| before.is_empty() || before.ends_with(char::is_whitespace)).unwrap_or(line)
}
