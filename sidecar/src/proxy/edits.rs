//! Carries out a plan's edits of headers.

use serin_host::Headers;
use serin_routemap::host::{Extras, Place, sets_cookie};

use super::head::{RequestHead, ResponseHead};

pub(super) fn of_request(extras: Extras, head: &mut RequestHead) {
    extras.edits(Place::Request).for_each(|edit| replace(head, edit));
}

pub(super) fn of_response(extras: Extras, head: &mut ResponseHead) {
    extras.edits(Place::Response).for_each(|edit| replace(head, edit));
    for (name, value) in extras.edits(Place::Cookie) {
        if !head.fields.iter().any(|(own, text)| sets_cookie((own.as_ref(), text.as_ref()), name)) {
            head.add(b"set-cookie", value);
        }
    }
}

fn replace(head: &mut impl Headers, (name, value): (&str, &[u8])) {
    head.remove(name.as_bytes());
    if !value.is_empty() {
        head.add(name.as_bytes(), value);
    }
}
