//! Keeps the filter's shared data in shared memory, which survives a reload.

use std::cell::Cell;
use std::ffi::c_void;
use std::num::NonZeroU32;
use std::ptr::{NonNull, null_mut};

use ngx::ffi::*;
use ngx::http::HttpModule;
use serin_host::{NotStored, SharedData};

use crate::module::Serin;
use crate::nginx::{self, OK};

/// The filter has only a few keys, so they form a linked list. It starts at the allocator's `data`
/// field.
pub(crate) struct Zone(NonNull<ngx_shm_zone_t>);

// SAFETY: the zone's description is not written after start-up, and its memory only under its lock.
unsafe impl Send for Zone {}
// SAFETY: the reason for `Send` holds here too.
unsafe impl Sync for Zone {}

thread_local! {
    /// This is true if the last write found no room. It keeps each later map from logging the same
    /// error.
    static IS_FULL: Cell<bool> = const { Cell::new(false) };
}

/// In memory, an entry is followed by the key's bytes and then by the value's.
#[repr(C)]
#[derive(Clone, Copy)]
struct Entry {
    next: *mut Entry,
    cas: NonZeroU32,
    key_bytes: usize,
    value_bytes: usize,
}

/// Holds the lock on the zone's allocator. If a worker dies with the lock, the master releases it.
struct LockedZone(*mut ngx_slab_pool_t);

impl Zone {
    /// nginx keeps the memory across a reload as long as its name and size stay the same.
    pub(crate) fn add(conf: &mut ngx_conf_t, bytes: usize) -> Option<Self> {
        let mut name = ngx::ngx_string!("serin_shared_data");
        let owner = std::ptr::from_ref(Serin::module()).cast_mut().cast();
        // SAFETY: the name is static, and the zone that nginx gives is ours to fill.
        let zone = unsafe { ngx_shared_memory_add(conf, &mut name, bytes, owner).as_mut() }?;
        zone.init = Some(init);
        Some(Self(zone.into()))
    }

    /// Returns `None` while the configuration is being checked, because the zone has no memory yet.
    fn lock(&self) -> Option<LockedZone> {
        // SAFETY: the zone is in the same configuration as the plugin that holds this.
        let pool =
            NonNull::new(unsafe { self.0.as_ref() }.shm.addr)?.cast::<ngx_slab_pool_t>().as_ptr();
        // SAFETY: nginx puts an allocator at the start of every zone.
        unsafe { ngx_shmtx_lock(&raw mut (*pool).mutex) };
        Some(LockedZone(pool))
    }

    fn log_no_room(&self, value_bytes: usize) {
        // SAFETY: the zone is in the same configuration as the plugin that holds this.
        let zone_bytes = unsafe { self.0.as_ref() }.shm.size;
        // The zone needs room for two copies, and a third for the gaps that maps of different sizes
        // leave.
        let advised = (3 * value_bytes).max(2 * zone_bytes).div_ceil(1 << 20);
        let message = format!(
            "serin: no room to save a map of {value_bytes} bytes in the serin_zone_size of \
             {zone_bytes} bytes; routing goes on, but a reload while the sidecar is down would \
             start from an older map or none; write \"serin_zone_size {advised}m;\""
        );
        nginx::log(NGX_LOG_ERR, &message);
    }
}

/// New memory is zero, which is the empty list.
unsafe extern "C" fn init(zone: *mut ngx_shm_zone_t, _: *mut c_void) -> ngx_int_t {
    // nginx's own message for a full zone names neither the zone nor the effect.
    // SAFETY: nginx passes a valid zone, whose memory starts with its allocator.
    unsafe { (*(*zone).shm.addr.cast::<ngx_slab_pool_t>()).set_log_nomem(0) };
    OK
}

impl LockedZone {
    /// Returns the link that points to the key's entry, or else the null link at the end.
    fn link_to(&self, key: &[u8]) -> *mut *mut Entry {
        // SAFETY: under the lock, each link is null or points to a whole entry.
        unsafe {
            let mut link = (&raw mut (*self.0).data).cast::<*mut Entry>();
            while self.read(link).is_some_and(|(_, known, _)| known != key) {
                link = &raw mut (**link).next;
            }
            link
        }
    }

    /// Returns the key's entry and its value.
    fn find(&self, key: &[u8]) -> Option<(Entry, &[u8])> {
        // SAFETY: the link is one of this list's.
        unsafe { self.read(self.link_to(key)) }.map(|(entry, _, value)| (entry, value))
    }

    /// Returns the entry that a link points to, with its key and value.
    ///
    /// # Safety
    /// `link` must be a link of this list, found while this lock was held.
    unsafe fn read(&self, link: *mut *mut Entry) -> Option<(Entry, &[u8], &[u8])> {
        // SAFETY: such a link is null or points to a whole entry, whose bytes follow it.
        let (entry, bytes) = unsafe {
            let start = NonNull::new(*link)?;
            let entry = start.read();
            let length = entry.key_bytes + entry.value_bytes;
            (entry, std::slice::from_raw_parts(start.add(1).as_ptr().cast(), length))
        };
        let (key, value) = bytes.split_at(entry.key_bytes);
        Some((entry, key, value))
    }

    fn allocate(&self, entry: Entry, key: &[u8], value: &[u8]) -> Option<*mut Entry> {
        // SAFETY: the lock is held.
        let start =
            unsafe { ngx_slab_alloc_locked(self.0, size_of::<Entry>() + key.len() + value.len()) };
        let start = NonNull::new(start)?.cast::<Entry>().as_ptr();
        // SAFETY: the memory is new, aligned, and of just this size.
        unsafe {
            start.write(entry);
            let bytes = start.add(1).cast::<u8>();
            bytes.copy_from_nonoverlapping(key.as_ptr(), key.len());
            bytes.add(key.len()).copy_from_nonoverlapping(value.as_ptr(), value.len());
        }
        Some(start)
    }
}

impl Drop for LockedZone {
    fn drop(&mut self) {
        // SAFETY: this holds the lock.
        unsafe { ngx_shmtx_unlock(&raw mut (*self.0).mutex) };
    }
}

impl SharedData for Zone {
    fn get(&self, key: &[u8], value: &mut Vec<u8>) -> Option<NonZeroU32> {
        let zone = self.lock()?;
        let (entry, stored) = zone.find(key)?;
        value.extend_from_slice(stored);
        Some(entry.cas)
    }

    fn set(&self, key: &[u8], value: &[u8], cas: Option<NonZeroU32>) -> Result<(), NotStored> {
        let zone = self.lock().ok_or(NotStored::Full)?;
        let old = zone.find(key).map(|(entry, _)| entry);
        if old.zip(cas).is_some_and(|(old, cas)| old.cas != cas) {
            return Err(NotStored::Changed);
        }
        let entry = Entry {
            next: old.map_or(null_mut(), |old| old.next),
            cas: old.and_then(|old| old.cas.checked_add(1)).unwrap_or(NonZeroU32::MIN),
            key_bytes: key.len(),
            value_bytes: value.len(),
        };
        // The entry is written completely before it is linked, so a worker that is killed here
        // leaves the old value.
        let new = zone.allocate(entry, key, value);
        let was_full = IS_FULL.replace(new.is_none());
        let Some(new) = new else {
            drop(zone);
            if !was_full {
                self.log_no_room(value.len());
            }
            return Err(NotStored::Full);
        };
        // SAFETY: the lock is held, and once the link is replaced nothing points to the old entry.
        unsafe {
            if let Some(old) = NonNull::new(zone.link_to(key).replace(new)) {
                ngx_slab_free_locked(zone.0, old.as_ptr().cast());
            }
        }
        Ok(())
    }
}
