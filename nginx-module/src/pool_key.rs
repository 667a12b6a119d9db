//! Decides which pooled connections an attempt may use.
//!
//! nginx's `keepalive` gives an attempt any connection with the same socket address, whatever its
//! protocol and whichever name its certificate was checked for. It compares the addresses as
//! bytes, and Linux ignores the bytes that follow an address. So a digest of all else that must
//! match is put there.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::net::SocketAddr;

use ngx::ffi::*;
use serin_routemap::host::Instance;

use crate::decision::Decision;
use crate::nginx::{ComplexValue, Text};

thread_local! {
    /// The seed is secret, because a client may choose a TLS name and must not find two names with
    /// the same digest.
    static SEED: RandomState = RandomState::new();
}

const DIGEST_BYTES: usize = size_of::<u64>();

const KEY_BYTES: usize = size_of::<sockaddr_in6>() + DIGEST_BYTES;

// `keepalive` copies the whole key into one of these.
const _: () = assert!(KEY_BYTES <= size_of::<ngx_sockaddr_t>());

/// Holds what nginx needs to know of one attempt's peer.
#[repr(C)]
struct Peer {
    name: ngx_str_t,
    /// This is the socket address, followed by the digest.
    key: [u8; KEY_BYTES],
}

/// Returns the key, its length and the peer's name, which are in the request's pool.
pub(crate) fn for_attempt(
    decision: &Decision,
    instance: &Instance,
) -> Option<(*mut sockaddr, socklen_t, *mut ngx_str_t)> {
    // Linux lays both kinds of address out as a family, a port, and then the address.
    let mut key = [0; KEY_BYTES];
    let (family, length) = match instance.socket {
        SocketAddr::V4(socket) => {
            key[4..8].copy_from_slice(&socket.ip().octets());
            (libc::AF_INET, size_of::<sockaddr_in>())
        }
        SocketAddr::V6(socket) => {
            key[8..24].copy_from_slice(&socket.ip().octets());
            (libc::AF_INET6, size_of::<sockaddr_in6>())
        }
    };
    key[..2].copy_from_slice(&(family as libc::sa_family_t).to_ne_bytes());
    key[2..4].copy_from_slice(&instance.socket.port().to_be_bytes());
    key[length..length + DIGEST_BYTES].copy_from_slice(&digest(decision)?.to_ne_bytes());
    let name =
        ngx_str_t { len: instance.address.len(), data: instance.address.as_ptr().cast_mut() };
    let peer = decision.request.pool()?.place(Peer { name, key })?.as_ptr();
    // SAFETY: the peer has just been placed.
    let (key, name) = unsafe { (&raw mut (*peer).key, &raw mut (*peer).name) };
    Some((key.cast(), (length + DIGEST_BYTES) as socklen_t, name))
}

fn digest(decision: &Decision) -> Option<u64> {
    let (request, upstream) = (decision.request, decision.request.upstream()?);
    // The tag is the module that speaks the protocol, such as the one of `grpc_pass`.
    let protocol = upstream.output.tag.addr();
    if upstream.ssl() == 0 {
        return Some(protocol as u64);
    }
    let mut hasher = SEED.with(RandomState::build_hasher);
    // Each location has its own authorities, and may check no certificate at all.
    let settings = decision.limits.settings(upstream);
    (protocol, settings).hash(&mut hasher);
    // SAFETY: the location's settings outlive the request.
    let settings = unsafe { settings.as_ref() }?;
    for value in [settings.ssl_name, settings.ssl_certificate] {
        // SAFETY: nginx has compiled each of these into the configuration, or left it null.
        let value = unsafe { ComplexValue::new(value) };
        let text = value.map_or(Some(Text::default()), |value| request.evaluate(value))?;
        text.as_bytes().hash(&mut hasher);
    }
    Some(hasher.finish())
}
