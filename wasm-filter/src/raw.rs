//! Makes the most frequent host calls directly, because the SDK would copy each path and each
//! header.

#![allow(unsafe_code, reason = "these are the ABI's own functions")]

use std::ptr::null_mut;

use proxy_wasm::types::MapType;

const OK: u32 = 0;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_get_property(path: *const u8, len: usize, out: *mut *mut u8, size: *mut usize) -> u32;
    fn proxy_set_property(path: *const u8, len: usize, value: *const u8, size: usize) -> u32;
    fn proxy_get_header_map_pairs(map: MapType, out: *mut *mut u8, size: *mut usize) -> u32;
}

/// The segments of `path` are joined with NUL.
pub(crate) fn property(path: &[u8]) -> Option<Vec<u8>> {
    // SAFETY: the host reads the path, and hands its bytes over as `received` expects.
    unsafe { received(|out, size| proxy_get_property(path.as_ptr(), path.len(), out, size)) }
}

pub(crate) fn set_property(path: &[u8], value: &[u8]) {
    // SAFETY: the host only reads the two slices.
    unsafe { proxy_set_property(path.as_ptr(), path.len(), value.as_ptr(), value.len()) };
}

/// Returns the map in the form that [`pairs`](crate::pairs::pairs) reads.
pub(crate) fn header_map(map: MapType) -> Option<Vec<u8>> {
    // SAFETY: the host hands its bytes over as `received` expects.
    unsafe { received(|out, size| proxy_get_header_map_pairs(map, out, size)) }
}

/// # Safety
/// On success, `call` must give null, or all of a new allocation from this module's `malloc`.
unsafe fn received(call: impl FnOnce(*mut *mut u8, *mut usize) -> u32) -> Option<Vec<u8>> {
    let (mut bytes, mut size) = (null_mut(), 0);
    let given = call(&raw mut bytes, &raw mut size) == OK && !bytes.is_null();
    // SAFETY: the caller promises that the bytes are a whole allocation.
    given.then(|| unsafe { Vec::from_raw_parts(bytes, size, size) })
}
