//! Stores the data that all instances of a plugin share.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Mutex;

use crate::lock;

/// Stores values with compare-and-swap. A proxy whose workers are processes provides its own
/// implementation.
pub trait SharedData: Send + Sync {
    /// Appends the key's value to `value`, and returns the number that changes with each write.
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Option<NonZeroU32>;

    /// Stores a value. If the key exists and `cas` is given, `cas` must be the number that
    /// [`Self::get`] returns.
    fn set(&self, key: &[u8], value: &[u8], cas: Option<NonZeroU32>) -> Result<(), NotStored>;
}

/// Says why a value was not stored. The old value is still there.
#[derive(Debug, PartialEq, Eq)]
pub enum NotStored {
    /// Another write came first.
    Changed,
    /// There is no room.
    Full,
}

/// Stores up to 256 MiB of shared data for workers that are threads.
#[derive(Default)]
pub struct LocalSharedData(Mutex<Values>);

#[derive(Default)]
struct Values {
    by_key: HashMap<Vec<u8>, (Vec<u8>, NonZeroU32)>,
    bytes: usize,
}

const MAX_BYTES: usize = 256 << 20;

/// An entry takes about this much memory besides its bytes, so empty entries count too.
pub(crate) const ENTRY_BYTES: usize = 128;

impl SharedData for LocalSharedData {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Option<NonZeroU32> {
        let values = lock(&self.0);
        let (stored, cas) = values.by_key.get(key)?;
        value.extend_from_slice(stored);
        Some(*cas)
    }

    fn set(&self, key: &[u8], value: &[u8], cas: Option<NonZeroU32>) -> Result<(), NotStored> {
        let mut values = lock(&self.0);
        let size = |value: &[u8]| ENTRY_BYTES + key.len() + value.len();
        let (freed, next) = match values.by_key.get(key) {
            Some((_, current)) if cas.is_some_and(|cas| cas != *current) => {
                return Err(NotStored::Changed);
            }
            Some((old, current)) => (size(old), current.checked_add(1)),
            None => (0, None),
        };
        let bytes = values.bytes - freed + size(value);
        if bytes > MAX_BYTES {
            return Err(NotStored::Full);
        }
        values.bytes = bytes;
        values.by_key.insert(key.to_vec(), (value.to_vec(), next.unwrap_or(NonZeroU32::MIN)));
        Ok(())
    }
}
