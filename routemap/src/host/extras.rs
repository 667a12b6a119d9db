//! Defines the part of a plan that few requests have: edits of headers, and copies for mirrors.

use super::fields;

/// An instance learns from this header what was removed from the start of the path.
pub const PREFIX_HEADER: &str = "x-forwarded-prefix";

const COPY: u8 = 16;

/// Holds encoded edits and copies, which are fields like those of a plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extras<'a>(pub &'a [u8]);

/// Says what an edit changes. Its value is the field's tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// The value replaces the request's headers of that name. An empty one only removes them.
    Request = 1,
    /// The value replaces the response's headers of that name.
    Response = 2,
    /// The value is one more `Set-Cookie`, unless the response [sets](sets_cookie) the named cookie.
    Cookie = 3,
}

impl<'a> Extras<'a> {
    /// Appends an edit. The name is in lower case, and `write` appends the value.
    pub fn append_edit(
        bytes: &mut Vec<u8>,
        place: Place,
        name: &str,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        fields::put_with(bytes, place as u8, |bytes| {
            bytes.extend(name.bytes().chain([0]));
            write(bytes);
        });
    }

    /// Appends a copy, with its ticket and its own encoded plan.
    pub fn append_copy(bytes: &mut Vec<u8>, ticket: u32, plan: &[u8]) {
        fields::put(bytes, COPY, &[&ticket.to_le_bytes(), plan]);
    }

    /// Returns whether there is nothing to do.
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Returns the name and the value of each edit of this place.
    pub fn edits(self, place: Place) -> impl Iterator<Item = (&'a str, &'a [u8])> + Clone {
        fields::all(self.0).filter(move |(tag, _)| *tag == place as u8).filter_map(|(_, edit)| {
            let (name, rest) = edit.split_at(edit.iter().position(|&byte| byte == 0)?);
            Some((str::from_utf8(name).ok()?, &rest[1..]))
        })
    }

    /// Returns the ticket and the encoded plan of each copy. The host applies that plan's edits to
    /// the edited request. It must end each ticket, with no attempts if it did not send the copy.
    pub fn copies(self) -> impl Iterator<Item = (u32, &'a [u8])> {
        let copies = fields::all(self.0).filter(|(tag, _)| *tag == COPY);
        let parts = copies.filter_map(|(_, copy)| copy.split_first_chunk());
        parts.map(|(ticket, plan)| (u32::from_le_bytes(*ticket), plan))
    }
}

/// Returns whether a response's header sets the cookie with this name.
pub fn sets_cookie((header, value): (&[u8], &[u8]), name: &str) -> bool {
    let own = value.split(|&byte| byte == b'=').next().unwrap_or_default().trim_ascii();
    header.eq_ignore_ascii_case(b"set-cookie") && own.eq_ignore_ascii_case(name.as_bytes())
}
