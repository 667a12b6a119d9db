//! Works out how the headers of a request and of its response must change.

use std::io::Write;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::feed::Targeting;
use crate::host::{Extras, PREFIX_HEADER, Place};
use crate::lane::{BAGGAGE, append_baggage};
use crate::{Decision, MIRROR_HEADER, Request, Rule};

/// A version's id may be any text. Bytes beyond ASCII are escaped too.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

impl Decision<'_> {
    /// Appends the edits to `bytes`, in the form that [`Extras`] reads.
    pub fn append_edits(&self, request: &impl Request, bytes: &mut Vec<u8>) {
        if let Some(prefix) = self.forwarded_prefix(request) {
            Extras::append_edit(bytes, Place::Request, PREFIX_HEADER, |it| {
                it.extend(prefix.bytes())
            });
        }
        let lanes = self.app.targeting().map(|it| &it.lanes).filter(|lanes| !lanes.is_empty());
        let lane = lanes.and_then(|lanes| lanes.get(self.version())).map(String::as_str);
        let keeps_named = lane.is_none() && !self.has_untrusted_lane;
        // A copy starts from the edited request, which may carry another version's lane.
        if !keeps_named || (self.rule == Rule::Mirror && lanes.is_some()) {
            let write = |bytes: &mut Vec<u8>| append_baggage(request, lane, keeps_named, bytes);
            Extras::append_edit(bytes, Place::Request, BAGGAGE, write);
        }
        self.app.targeting().inspect(|targeting| self.append_marks(targeting, request, bytes));
    }

    fn append_marks(&self, targeting: &Targeting, request: &impl Request, bytes: &mut Vec<u8>) {
        if let Some(name) = &targeting.version_header {
            let id = || utf8_percent_encode(self.version(), ESCAPED).flat_map(str::bytes);
            for place in [Place::Request, Place::Response] {
                Extras::append_edit(bytes, place, name, |bytes| bytes.extend(id()));
            }
        }
        if self.rule == Rule::Mirror {
            Extras::append_edit(bytes, Place::Request, MIRROR_HEADER, |bytes| bytes.push(b'1'));
        } else if !targeting.mirrors.is_empty() && request.header(MIRROR_HEADER).is_some() {
            // A client must not pass a real request off as a copy.
            Extras::append_edit(bytes, Place::Request, MIRROR_HEADER, |_| {});
        }
        if let Some(key) = &self.new_key {
            let (name, seconds) = (&self.settings().key.name, targeting.cookie_seconds);
            let secure = if is_over_tls(request) { "; Secure" } else { "" };
            Extras::append_edit(bytes, Place::Cookie, name, |bytes| {
                bytes.extend(name.bytes().chain(*b"=").chain(*key));
                let _ =
                    write!(bytes, "; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Lax{secure}");
            });
        }
    }
}

/// A client that lies about this harms only its own cookie.
fn is_over_tls(request: &impl Request) -> bool {
    let says_so = |name| {
        let value = request.header(name);
        value.is_some_and(|it| it.get(..5).is_some_and(|it| it.eq_ignore_ascii_case(b"https")))
    };
    says_so("x-forwarded-proto") || says_so(":scheme")
}
