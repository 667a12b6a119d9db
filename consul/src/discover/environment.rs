//! The variables and files that providers take their credentials from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use super::DiscoverError;
use super::fetch::{URL_RULE, Url};

#[derive(Clone)]
pub(super) struct Environment(pub(super) BTreeMap<String, String>);

impl Environment {
    pub(super) fn of_process() -> Self {
        let mut variables: BTreeMap<_, _> = env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect();
        // systemd sets no HOME for root's services, but the user database has one.
        variables.extend(env::home_dir().map(|home| ("HOME".into(), home.display().to_string())));
        Self(variables)
    }

    /// An empty variable counts as unset.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(super) fn url(&self, name: &str) -> Result<Option<Url>, DiscoverError> {
        let bad = || DiscoverError::Setup(format!("{name} {URL_RULE}"));
        self.get(name).map(|text| Url::parse(text).ok_or_else(bad)).transpose()
    }

    pub(super) fn in_home(&self, path: &str) -> Option<PathBuf> {
        Some(Path::new(self.get("HOME")?).join(path))
    }
}

pub(super) fn read(path: &Path) -> Result<String, DiscoverError> {
    serin_util::text::read(path).map_err(|error| bad_file(path, error))
}

pub(super) fn read_token(path: &Path) -> Result<String, DiscoverError> {
    match read(path)?.trim() {
        "" => Err(bad_file(path, "it is empty")),
        token => Ok(token.to_owned()),
    }
}

pub(super) fn bad_file(path: &Path, problem: impl fmt::Display) -> DiscoverError {
    DiscoverError::File { path: path.to_owned(), problem: problem.to_string() }
}
