//! A service's instances, as the events of its stream have described them so far.

use std::collections::BTreeMap;

use crate::records::Registration;
use crate::wire::{self, events::Event};

#[derive(Default)]
pub(super) struct View {
    instances: BTreeMap<(String, String), Registration>,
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
            self.instances.remove(&key);
            match update.into_registration() {
                Some(Ok(registration)) => _ = self.instances.insert(key, registration),
                Some(Err(first)) => {
                    tracing::warn!(%first, "ignoring unusable instances; correct their registrations");
                }
                None => {}
            }
        }
    }

    pub(super) fn registrations(&self) -> Vec<Registration> {
        wire::sorted(self.instances.values().cloned().collect())
    }

    /// Consul 1.22 gives a service with named ports the port 0. Those ports are not decoded from
    /// events, so such a service needs a query.
    pub(super) fn lacks_a_port(&self) -> bool {
        self.instances.values().any(|registration| registration.instance.port == 0)
    }
}
