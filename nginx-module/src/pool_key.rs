//! Decides which pooled connections an attempt may use.
//!
//! nginx's `keepalive` gives an attempt any connection with the same socket address, whatever its
//! protocol and whichever name its certificate was checked for. It compares the addresses as
//! bytes, and Linux ignores the bytes that follow an address. So a digest of all else that must
//! match is put there.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::ptr::NonNull;

use ngx::ffi::*;

use crate::nginx::{ComplexValue, Request, Text};

thread_local! {
    /// The seed is secret, because a client may choose a TLS name and must not find two names with
    /// the same digest.
    static SEED: RandomState = RandomState::new();
}

const DIGEST_BYTES: usize = size_of::<u64>();

// `keepalive` copies the whole key into one of these.
const _: () = assert!(size_of::<sockaddr_in6>() + DIGEST_BYTES <= size_of::<ngx_sockaddr_t>());

/// Returns the socket address followed by the digest, in the request's pool.
pub(crate) fn for_attempt(
    request: Request,
    address: &ngx_addr_t,
) -> Option<(NonNull<sockaddr>, socklen_t)> {
    let digest = digest(request)?.to_ne_bytes();
    // SAFETY: an address points to that many bytes.
    let socket =
        unsafe { std::slice::from_raw_parts(address.sockaddr.cast(), address.socklen as usize) };
    let length = socket.len() + DIGEST_BYTES;
    // SAFETY: this is plain C data, for which zero is valid.
    let key = request.pool()?.place(unsafe { std::mem::zeroed::<ngx_sockaddr_t>() })?;
    // SAFETY: it has just been placed, and any bytes are valid in it.
    let bytes = unsafe { key.cast::<[u8; size_of::<ngx_sockaddr_t>()]>().as_mut() };
    let (start, end) = bytes.get_mut(..length)?.split_at_mut(socket.len());
    start.copy_from_slice(socket);
    end.copy_from_slice(&digest);
    Some((key.cast(), length as socklen_t))
}

fn digest(request: Request) -> Option<u64> {
    let upstream = request.upstream()?;
    let mut hasher = SEED.with(RandomState::build_hasher);
    // The tag is the module that speaks the protocol, such as the one of `grpc_pass`.
    upstream.output.tag.hash(&mut hasher);
    if upstream.ssl() != 0 {
        // Each location has its own authorities, and may check no certificate at all.
        upstream.conf.hash(&mut hasher);
        // SAFETY: the location's settings outlive the request.
        let settings = unsafe { upstream.conf.as_ref() }?;
        for value in [settings.ssl_name, settings.ssl_certificate] {
            // SAFETY: nginx has compiled each of these into the configuration, or left it null.
            let value = unsafe { ComplexValue::new(value) };
            let text = value.map_or(Some(Text::default()), |value| request.evaluate(value))?;
            text.as_bytes().hash(&mut hasher);
        }
    }
    Some(hasher.finish())
}
