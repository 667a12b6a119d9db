//! Carries out a plan's edits of headers in Envoy.

use proxy_wasm::hostcalls::{add_map_value_bytes, set_map_value_bytes};
use proxy_wasm::types::MapType::{HttpRequestHeaders, HttpResponseHeaders};
use serin_routemap::host::{Extras, Place, sets_cookie};

use crate::pairs::pairs;
use crate::raw;

pub(super) fn of_request(extras: Extras) {
    for (name, value) in extras.edits(Place::Request) {
        let value = Some(value).filter(|value| !value.is_empty());
        let _ = set_map_value_bytes(HttpRequestHeaders, name, value);
    }
}

pub(super) fn of_response(extras: Extras) {
    for (name, value) in extras.edits(Place::Response) {
        let _ = set_map_value_bytes(HttpResponseHeaders, name, Some(value));
    }
    for (name, value) in extras.edits(Place::Cookie) {
        let headers = raw::header_map(HttpResponseHeaders).unwrap_or_default();
        if !pairs(&headers).any(|header| sets_cookie(header, name)) {
            let _ = add_map_value_bytes(HttpResponseHeaders, "set-cookie", value);
        }
    }
}
