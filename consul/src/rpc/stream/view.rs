//! A service's instances, as the events of its stream have described them so far.

use std::collections::BTreeMap;

use crate::records::Registration;
use crate::wire::events::Event;

/// A node's name, and an instance's ID on it.
type Key = (String, String);

#[derive(Default)]
pub(super) struct View {
    /// These are in the order of a query's reply.
    instances: BTreeMap<Key, Registration>,
    /// The key in `instances` for each key in lower case, since Consul ignores case.
    spellings: BTreeMap<Key, Key>,
    without_port: usize,
    /// The index of the last event. It is `None` while a snapshot is incomplete.
    pub(super) index: Option<u64>,
}

impl View {
    pub(super) fn apply(&mut self, event: Event) {
        if event.announces_snapshot {
            *self = Self::default();
            return;
        }
        if event.ends_snapshot || self.index.is_some() {
            self.index = Some(event.index);
        }
        let batch = event.batch.into_iter().flat_map(|batch| batch.events);
        for update in event.update.into_iter().chain(batch.filter_map(|event| event.update)) {
            let key = update.key();
            let old = self.spellings.remove(&key).and_then(|it| self.instances.remove(&it));
            self.without_port -= usize::from(old.is_some_and(|it| it.instance.port == 0));
            match update.into_registration() {
                Some(Ok(registration)) => self.insert(key, registration),
                Some(Err(first)) => {
                    tracing::warn!(%first, "ignoring unusable instances; correct their registrations");
                }
                None => {}
            }
        }
    }

    fn insert(&mut self, key: Key, registration: Registration) {
        let spelling = (registration.instance.node.clone(), registration.instance.id.clone());
        self.without_port += usize::from(registration.instance.port == 0);
        self.spellings.insert(key, spelling.clone());
        self.instances.insert(spelling, registration);
    }

    pub(super) fn registrations(&self) -> Vec<Registration> {
        self.instances.values().cloned().collect()
    }

    /// Consul 1.22 gives a service with named ports the port 0. Those ports are not decoded from
    /// events, so such a service needs a query.
    pub(super) fn lacks_a_port(&self) -> bool {
        self.without_port > 0
    }
}
