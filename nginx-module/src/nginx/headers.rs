//! Reads and changes the headers of a request and of its response.

use std::ptr::NonNull;

use ngx::ffi::*;

use super::{OK, Request, Text};

/// Holds a request's own headers, while it has an edited list in their place.
pub(crate) struct HeaderList(ngx_list_t);

impl Request {
    /// Keeps request headers out of the `$http_*` variables. `proxy_pass` still sends them.
    pub(crate) fn hide_from_variables(self, is_hidden: fn(&[u8]) -> bool) {
        for mut field in entries(&self.raw().headers_in.headers) {
            // SAFETY: this is an entry of the request's header list, and nothing else is reading
            // it.
            let field = unsafe { field.as_mut() };
            if is_hidden(field.key.as_bytes()) {
                field.hash = 0;
            }
        }
    }

    /// Gives the request a list in which these headers replace those of their lower-case names, or
    /// remove them if they are empty. nginx cannot remove a header from the list that it has.
    pub(crate) fn replace_headers(self, edits: &[(Text, Text)]) -> Option<HeaderList> {
        let (pool, own) = (self.pool()?, self.raw().headers_in.headers);
        let is_kept = |field: &ngx_table_elt_t| {
            !edits
                .iter()
                .any(|(name, _)| name.as_bytes().eq_ignore_ascii_case(field.key.as_bytes()))
        };
        // SAFETY: the entries are plain data in the request's pool.
        let kept = entries(&own).map(|field| unsafe { field.read() }).filter(is_kept);
        let added = edits.iter().filter(|(_, value)| !value.as_bytes().is_empty());
        let room = entries(&own).count() + edits.len();
        // SAFETY: the list is the request's own, and the pool is alive. With this much room, no
        // push fails.
        unsafe {
            let list = &raw mut (*self.as_ptr()).headers_in.headers;
            if ngx_list_init(list, pool.0, room, size_of::<ngx_table_elt_t>()) != OK {
                self.restore_headers(HeaderList(own));
                return None;
            }
            for field in kept.chain(added.map(|(name, value)| entry(*name, *value))) {
                ngx_list_push(list).cast::<ngx_table_elt_t>().write(field);
            }
        }
        Some(HeaderList(own))
    }

    pub(crate) fn restore_headers(self, own: HeaderList) {
        self.change(|raw| raw.headers_in.headers = own.0);
    }

    pub(crate) fn add_response_header(self, name: Text, value: Text) -> Option<()> {
        // SAFETY: the list is the request's own.
        let place = unsafe { ngx_list_push(&raw mut (*self.as_ptr()).headers_out.headers) };
        // SAFETY: the list has just made room for one entry.
        unsafe { NonNull::new(place)?.cast().write(entry(name, value)) };
        Some(())
    }

    pub(crate) fn remove_response_header(self, name: &[u8]) {
        for mut field in entries(&self.raw().headers_out.headers) {
            // SAFETY: this is an entry of the response's header list, and nothing else is reading it.
            let field = unsafe { field.as_mut() };
            if field.key.as_bytes().eq_ignore_ascii_case(name) {
                field.hash = 0;
            }
        }
    }
}

/// `proxy_pass` finds the hash and the lower-case name of a request's header in its own table.
fn entry(name: Text, value: Text) -> ngx_table_elt_t {
    let (key, value) = (name.raw(), value.raw());
    // SAFETY: an entry is plain data, and nginx only reads the name.
    unsafe {
        let hash = ngx_hash_key(key.data, key.len).max(1);
        // Later versions of nginx have more fields.
        let mut entry: ngx_table_elt_t = std::mem::zeroed();
        (entry.hash, entry.key, entry.value, entry.lowcase_key) = (hash, key, value, key.data);
        entry
    }
}

/// Returns the names and values in one of a request's header lists.
pub(crate) fn fields(list: &ngx_list_t) -> impl Iterator<Item = (&[u8], &[u8])> {
    // SAFETY: the entries live as long as the list.
    let fields = entries(list).map(|field| unsafe { field.as_ref() });
    fields
        .filter(|field| field.hash != 0)
        .map(|field| (field.key.as_bytes(), field.value.as_bytes()))
}

fn entries(list: &ngx_list_t) -> impl Iterator<Item = NonNull<ngx_table_elt_t>> {
    // SAFETY: the parts are in the same pool as the list.
    let parts = std::iter::successors(Some(&list.part), |part| unsafe { part.next.as_ref() });
    parts.flat_map(|part| {
        let first = part.elts.cast::<ngx_table_elt_t>();
        (0..part.nelts).filter_map(move |index| NonNull::new(first.wrapping_add(index)))
    })
}
