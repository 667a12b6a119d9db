//! Implements the host calls for properties, shared data, queues and metrics.

use std::collections::btree_map::Entry;
use std::num::NonZeroU32;

use serin_routemap::host::property::attribute;

use super::call::{Call, KEPT_BYTE_COST, Outcome, Status};
use crate::metrics::{KINDS, MetricCell, Metrics, OVER_LIMIT};
use crate::queues::QueueError;
use crate::shared::ENTRY_BYTES;
use crate::{LogLevel, NotStored, Stream, lock};

const MAX_ROOT_PROPERTIES: usize = 256;
const MAX_ROOT_PROPERTY_BYTES: usize = 64 << 10;

/// Finding a queue by name is a search through all of them.
const SEARCH_COST: usize = 10_000;

impl From<QueueError> for Status {
    fn from(error: QueueError) -> Self {
        match error {
            QueueError::Unknown => Self::NotFound,
            QueueError::Empty => Self::Empty,
            QueueError::Full => Self::InternalFailure,
        }
    }
}

/// Some SDKs end a path with NUL too.
fn without_final_nul(path: &[u8]) -> &[u8] {
    path.strip_suffix(b"\0").unwrap_or(path)
}

impl<S: Stream> Call<'_, S> {
    pub(super) fn proxy_get_property(
        &mut self,
        path: u32,
        path_size: u32,
        value_out: u32,
        size_out: u32,
    ) -> Outcome {
        self.return_bytes(value_out, size_out, |memory, state, bytes| {
            let path = without_final_nul(memory.read(path, path_size)?);
            let own =
                state.persistent.stream(state.effective).and_then(|stream| stream.property(path));
            bytes.extend_from_slice(match (&own, path) {
                (Some(value), _) => value,
                (None, attribute::PLUGIN_NAME | attribute::PLUGIN_VM_ID) => {
                    state.plugin_state.config.name.as_bytes()
                }
                (None, attribute::PLUGIN_ROOT_ID) => b"",
                (None, _) => {
                    let mut fixed = state.plugin_state.config.properties.iter();
                    let fixed = fixed.find(|(known, _)| known == path).map(|(_, value)| value);
                    fixed.or_else(|| state.root_properties.get(path)).ok_or(Status::NotFound)?
                }
            });
            Ok(())
        })
    }

    pub(super) fn proxy_set_property(
        &mut self,
        path: u32,
        path_size: u32,
        value: u32,
        size: u32,
    ) -> Outcome {
        let (memory, state) = self.parts();
        let (path, value) =
            (without_final_nul(memory.read(path, path_size)?), memory.read(value, size)?);
        let (size, root) = (path.len() + value.len(), &mut state.root_properties);
        match state.persistent.stream(state.effective) {
            Some(stream) => stream.set_property(path, value),
            None if size <= MAX_ROOT_PROPERTY_BYTES
                && (root.len() < MAX_ROOT_PROPERTIES || root.contains_key(path)) =>
            {
                root.insert(path.to_vec(), value.to_vec());
            }
            None => return Err(Status::InternalFailure),
        }
        state.spend((ENTRY_BYTES + size) * KEPT_BYTE_COST);
        Ok(())
    }

    pub(super) fn proxy_get_shared_data(
        &mut self,
        key: u32,
        key_size: u32,
        value_out: u32,
        size_out: u32,
        cas_out: u32,
    ) -> Outcome {
        let cas = self.return_bytes(value_out, size_out, |memory, state, bytes| {
            state
                .plugin_state
                .config
                .shared_data
                .get(memory.read(key, key_size)?, bytes)
                .ok_or(Status::NotFound)
        })?;
        self.write_u32(cas_out, cas.get())
    }

    pub(super) fn proxy_set_shared_data(
        &mut self,
        key: u32,
        key_size: u32,
        value: u32,
        size: u32,
        cas: u32,
    ) -> Outcome {
        let (memory, state) = self.parts();
        let (key, value) = (memory.read(key, key_size)?, memory.read(value, size)?);
        let outcome = state.plugin_state.config.shared_data.set(key, value, NonZeroU32::new(cas));
        if outcome == Err(NotStored::Full) {
            let message =
                format!("the filter's shared data has no room for a value of {size} bytes");
            state.log(LogLevel::Error, &message);
        }
        // This is the only failure that SDKs expect here. They trap on any other.
        outcome.map_err(|_| Status::CasMismatch)
    }

    pub(super) fn proxy_register_shared_queue(
        &mut self,
        name: u32,
        name_size: u32,
        id_out: u32,
    ) -> Outcome {
        let (memory, state) = self.parts();
        state.spend(SEARCH_COST);
        let id = lock(&state.plugin_state.queues)
            .register(memory.read(name, name_size)?, &state.inbox)?;
        self.write_u32(id_out, id)
    }

    pub(super) fn proxy_resolve_shared_queue(
        &mut self,
        vm: u32,
        vm_size: u32,
        name: u32,
        name_size: u32,
        id_out: u32,
    ) -> Outcome {
        let (memory, state) = self.parts();
        state.spend(SEARCH_COST);
        let (vm, name) = (memory.read(vm, vm_size)?, memory.read(name, name_size)?);
        let ours = vm.is_empty() || vm == state.plugin_state.config.name.as_bytes();
        let id = lock(&state.plugin_state.queues).resolve(name).filter(|_| ours);
        self.write_u32(id_out, id.ok_or(Status::NotFound)?)
    }

    pub(super) fn proxy_enqueue_shared_queue(&mut self, id: u32, item: u32, size: u32) -> Outcome {
        let (memory, state) = self.parts();
        let outcome = lock(&state.plugin_state.queues).push(id, memory.read(item, size)?);
        if matches!(outcome, Err(QueueError::Full)) {
            state.warn_once("the filter's queues are full; items are refused until it takes some");
        }
        // This is the only failure that SDKs expect here. They trap on any other.
        outcome.map_err(|_| Status::NotFound)
    }

    pub(super) fn proxy_dequeue_shared_queue(
        &mut self,
        id: u32,
        item_out: u32,
        size_out: u32,
    ) -> Outcome {
        self.return_bytes(item_out, size_out, |_, state, bytes| {
            *bytes = lock(&state.plugin_state.queues).pop(id)?;
            Ok(())
        })
    }

    pub(super) fn proxy_define_metric(
        &mut self,
        kind: u32,
        name: u32,
        name_size: u32,
        id_out: u32,
    ) -> Outcome {
        let kind = *KINDS.get(kind as usize).ok_or(Status::BadArgument)?;
        let (memory, state) = self.parts();
        let name = String::from_utf8_lossy(memory.read(name, name_size)?);
        let id = lock(&state.plugin_state.metrics).define(kind, &name);
        // SDKs trap on any failure here, and a guest may define a metric for each request.
        let id = id.unwrap_or_else(|| {
            state.warn_once(OVER_LIMIT);
            Metrics::discarding(kind)
        });
        self.write_u32(id_out, id)
    }

    pub(super) fn proxy_record_metric(&mut self, id: u32, value: u64) -> Outcome {
        self.metric(id).map(|metric| metric.record(value))
    }

    pub(super) fn proxy_increment_metric(&mut self, id: u32, offset: i64) -> Outcome {
        if self.metric(id)?.increment(offset) { Ok(()) } else { Err(Status::BadArgument) }
    }

    pub(super) fn proxy_get_metric(&mut self, id: u32, value_out: u32) -> Outcome {
        let value = self.metric(id)?.value().ok_or(Status::BadArgument)?;
        self.write(value_out, &value.to_le_bytes())
    }

    fn metric(&mut self, id: u32) -> Outcome<&MetricCell> {
        let state = self.state();
        Ok(match state.metrics.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(lock(&state.plugin_state.metrics).get(id).ok_or(Status::NotFound)?)
            }
        })
    }
}
