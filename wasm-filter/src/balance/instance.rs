//! Holds what a worker knows of one instance, and which instances one request may try.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use serin_routemap::Endpoint;
use serin_routemap::feed::EjectionKind;
use serin_routemap::host::{self, MAX_ATTEMPTS};
use xxhash_rust::xxh64::xxh64;

use super::health::{Health, Standing};
use super::watch::Sighting;
use crate::Ticks;

pub(crate) struct Instance {
    pub(crate) endpoint: Arc<Endpoint>,
    /// This is the instance as a field of an encoded plan.
    pub(crate) encoded: Box<[u8]>,
    pub(super) seed: u64,
    /// This is `None` for an instance that the version had when it was first used.
    pub(super) added_at: Option<Ticks>,
    pub(super) in_flight: Cell<u32>,
    pub(super) health: RefCell<Health>,
    pub(super) sighting: Cell<Sighting>,
}

/// Lists the instances on which one request may be tried, in order.
#[derive(Default)]
pub(crate) struct Tries {
    all: [Option<Rc<Instance>>; MAX_ATTEMPTS],
    length: usize,
}

impl Instance {
    pub(super) fn new(
        endpoint: &Arc<Endpoint>,
        added_at: Option<Ticks>,
        sighting: Sighting,
    ) -> Self {
        let mut encoded = Vec::new();
        host::Instance::parse(&endpoint.address, endpoint.host())
            .inspect(|instance| instance.append_to(&mut encoded));
        Self {
            endpoint: endpoint.clone(),
            encoded: encoded.into(),
            seed: xxh64(endpoint.address.as_bytes(), 0),
            added_at,
            in_flight: Cell::new(0),
            health: RefCell::default(),
            sighting: Cell::new(sighting),
        }
    }

    pub(super) fn standing(&self) -> Standing {
        self.health.borrow().standing
    }

    pub(super) fn ejection(&self) -> Option<EjectionKind> {
        match self.standing() {
            Standing::Ejected(_) => Some(EjectionKind::ByFilter),
            Standing::Stalled(_) => Some(EjectionKind::Stalled),
            Standing::Serving => self.sighting.get().is_absent.then_some(EjectionKind::ByEnvoy),
        }
    }
}

impl Tries {
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Instance> {
        self.all[..self.length].iter().flatten().map(|instance| &**instance)
    }

    /// Returns the instance of the last of this many attempts. Hosts repeat the last instance.
    pub(super) fn last_of(&self, attempts: u8) -> Option<&Instance> {
        self.all[usize::from(attempts).min(self.length).checked_sub(1)?].as_deref()
    }

    pub(super) fn push(&mut self, instance: Rc<Instance>) {
        self.all[self.length] = Some(instance);
        self.length += 1;
    }
}
