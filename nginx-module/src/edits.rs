//! Carries out a plan's edits of headers.

use serin_routemap::host::{Place, sets_cookie};

use crate::decision::Decision;
use crate::nginx::{HeaderList, Text, fields};

/// Returns the request's own headers, if they have been replaced.
pub(crate) fn of_request(decision: &Decision) -> Option<HeaderList> {
    let edits = decision
        .plan()
        .extras
        .edits(Place::Request)
        .map(|edit| texts(decision, edit))
        .collect::<Vec<_>>();
    (!edits.is_empty()).then(|| decision.request.replace_headers(&edits))?
}

pub(crate) fn of_response(decision: &Decision) {
    let (request, plan) = (decision.request, decision.plan());
    for (name, value) in plan.extras.edits(Place::Response).map(|edit| texts(decision, edit)) {
        request.remove_response_header(name.as_bytes());
        request.add_response_header(name, value);
    }
    for (name, value) in plan.extras.edits(Place::Cookie) {
        if !fields(&request.raw().headers_out.headers).any(|header| sets_cookie(header, name)) {
            request
                .add_response_header(Text::from_static("Set-Cookie"), decision.copy_to_pool(value));
        }
    }
}

fn texts(decision: &Decision, (name, value): (&str, &[u8])) -> (Text, Text) {
    (decision.copy_to_pool(name.as_bytes()), decision.copy_to_pool(value))
}
