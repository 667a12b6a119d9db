//! Which apps Consul defines, and by what.

use std::collections::BTreeMap;
use std::sync::Arc;

use serin_consul::KvEntry;

use super::Options;
use crate::routes::Origin;
use crate::rules::Keys;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Definition {
    pub(super) keys: Arc<Keys>,
    /// Whether it carries the tag that exposes it.
    pub(super) exposed: bool,
}

impl Definition {
    pub(super) fn origin(&self) -> Origin {
        if self.keys.is_empty() { Origin::Tag } else { Origin::Keys }
    }
}

/// The last that Consul said. Each part is `None` until it has.
pub(super) struct Definitions {
    keyed: Option<BTreeMap<String, Arc<Keys>>>,
    /// Every service, and whether it is exposed.
    services: Option<BTreeMap<String, bool>>,
}

impl Definitions {
    pub(super) fn new(options: &Options) -> Self {
        Self { keyed: None, services: options.expose_tag.is_none().then(BTreeMap::new) }
    }

    pub(super) fn set_keys(&mut self, entries: Vec<KvEntry>, options: &Options) {
        let mut apps = BTreeMap::<String, Keys>::new();
        for entry in entries {
            let path = entry.key.strip_prefix(&options.prefix).filter(|path| !path.ends_with('/'));
            if let Some((app, key)) = path.and_then(|path| path.split_once('/')) {
                apps.entry(app.to_owned()).or_default().insert(key.to_owned(), entry.value);
            }
        }
        let mut old = self.keyed.take().unwrap_or_default();
        let wanted = apps.into_iter().filter(|(name, _)| options.routes(name));
        let shared = wanted.map(|(name, keys)| {
            let same = old.remove(&name).filter(|old| **old == keys);
            (name, same.unwrap_or_else(|| Arc::new(keys)))
        });
        self.keyed = Some(shared.collect());
    }

    pub(super) fn set_catalog(&mut self, tags: BTreeMap<String, Vec<String>>, options: &Options) {
        let Some(tag) = &options.expose_tag else { return };
        let wanted = tags.into_iter().filter(|(name, _)| options.routes(name));
        self.services = Some(wanted.map(|(name, tags)| (name, tags.contains(tag))).collect());
    }

    pub(super) fn are_known(&self) -> bool {
        self.keyed.is_some() && self.services.is_some()
    }

    /// Whether what defined an app is gone. Taking a tag off a service is not that: it is deliberate.
    pub(super) fn has_lost(&self, name: &str, origin: Origin) -> bool {
        let keyed = self.keyed.as_ref().is_some_and(|apps| apps.contains_key(name));
        let listed = self.services.as_ref().is_some_and(|services| services.contains_key(name));
        !keyed && (origin == Origin::Keys || !listed)
    }

    pub(super) fn by_app(&self) -> BTreeMap<&String, Definition> {
        let keyed = self.keyed.iter().flatten();
        let mut apps: BTreeMap<_, _> = keyed
            .map(|(name, keys)| (name, Definition { keys: keys.clone(), exposed: false }))
            .collect();
        for (name, _) in self.services.iter().flatten().filter(|(_, exposed)| **exposed) {
            apps.entry(name).or_default().exposed = true;
        }
        apps
    }
}

/// Whether one change that removes `removed` of `all` apps is more likely a fault than a wish.
pub(super) fn is_mass_removal(removed: usize, all: usize) -> bool {
    removed == all || (all >= 4 && removed * 2 > all)
}
