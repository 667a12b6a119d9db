//! Finds the versions to which a request may be copied.

use std::time::Duration;

use crate::host::direct::is_grpc;
use crate::{Decision, Request, Rule};

/// A copy has this header, with the value `1`.
pub const MIRROR_HEADER: &str = "x-serin-mirror";

/// A mirror with this part gets a copy of every request.
pub const WHOLE_MIRROR: u32 = 1_000_000;

/// A worker has at most this many copies in flight to one version, so that a slow one costs little.
pub const MAX_COPIES: usize = 128;

/// A request with a larger body is not copied.
pub const MAX_COPY_BYTES: usize = 256 << 10;

/// A copy is given up after this long.
pub const MAX_COPY_TIME: Duration = Duration::from_secs(10);

impl Decision<'_> {
    /// Returns a decision for each version that takes copies of such requests, with its part out of
    /// [`WHOLE_MIRROR`]. WebSockets and gRPC calls may never end, and are not copied.
    pub fn mirrors(&self, request: &impl Request) -> impl Iterator<Item = (Self, u32)> {
        let targeting = self.app.targeting().filter(|targeting| {
            let is_listed =
                |own: &[u8]| targeting.mirror_methods.iter().any(|it| it.as_bytes() == own);
            !targeting.mirrors.is_empty()
                && request.header(":method").is_some_and(|method| is_listed(&method))
                && request.header("upgrade").is_none_or(|offer| !is_websocket(&offer))
                && request.header("content-type").is_none_or(|kind| !is_grpc(&kind))
        });
        targeting.into_iter().flat_map(|it| &it.mirrors).filter_map(|(id, part)| {
            let version = self.app.if_up(id).filter(|_| *id != self.version.id)?;
            Some((Self { version, rule: Rule::Mirror, new_key: None, ..*self }, *part))
        })
    }
}

fn is_websocket(offer: &[u8]) -> bool {
    offer.eq_ignore_ascii_case(b"websocket")
}
