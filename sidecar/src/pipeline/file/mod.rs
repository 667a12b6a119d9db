//! A file of keys and instances, in place of Consul.

mod changes;
mod instances;
mod json;
mod keys;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::BTreeMap;
use std::io;

use serin_consul::{Instance, KvEntry};

use json::Json;
pub(crate) use watch::Watch;

/// Why the file cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is empty")]
    Empty,
    #[error("it is larger than {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("line {line}: {cause}")]
    Invalid { line: usize, cause: String },
}

/// The file's keys and instances, in the form that Consul would return them.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Contents {
    pub(crate) keys: Vec<KvEntry>,
    /// The services, by name in lower case because Consul ignores the case of a service's name.
    services: BTreeMap<String, (String, Vec<Instance>)>,
}

impl Contents {
    fn parse(bytes: &[u8], prefix: &str) -> Result<Self, Error> {
        let document = Json::parse(bytes)?;
        if document.is_array() {
            return Ok(Self { keys: keys::read(document, prefix)?, ..Self::default() });
        }
        let [keys, instances] = document.fields(["keys", "instances"])?;
        Ok(Self {
            keys: keys.map(|keys| keys::read(keys, prefix)).transpose()?.unwrap_or_default(),
            services: instances.map(instances::read).transpose()?.unwrap_or_default(),
        })
    }

    pub(crate) fn instances(&self, service: &str) -> Vec<Instance> {
        self.services.get(&service.to_lowercase()).map(|(_, list)| list.clone()).unwrap_or_default()
    }

    /// Returns the tags of every service.
    pub(crate) fn catalog(&self) -> BTreeMap<String, Vec<String>> {
        let tags = |list: &[Instance]| list.iter().flat_map(|it| it.tags.clone()).collect();
        self.services.values().map(|(name, list)| (name.clone(), tags(list))).collect()
    }
}
