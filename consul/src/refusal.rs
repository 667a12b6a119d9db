//! Turns Consul's error text into a type.
//!
//! Consul's RPC has no error codes, and its HTTP API uses one status for several causes. This is the
//! only place that looks at the text.

use crate::error::Error;

/// The reason why Consul refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    PermissionDenied,
    UnknownToken,
    /// This server is over its rate limit, but another may not be.
    ServerRateLimit,
    /// The call is over a rate limit that every server shares, such as the leader's.
    SharedRateLimit,
    UnknownDatacenter,
    /// The server is too old to have the RPC method.
    UnknownMethod,
    /// ACLs are off, or in the legacy mode that cannot answer questions about permissions.
    AclsDisabled,
    /// A write names a service or a check that the catalog does not have.
    NotRegistered,
    Other,
}

impl Refusal {
    pub(crate) fn classify(text: &str) -> Self {
        // A follower that forwards a call adds a prefix to the leader's text.
        let has = |phrase| text.contains(phrase);
        if has("Permission denied") {
            Self::PermissionDenied
        } else if has("ACL not found") {
            Self::UnknownToken
        } else if has("rate limit") && has("different server") {
            Self::ServerRateLimit
        } else if has("rate limit") {
            Self::SharedRateLimit
        } else if has("No path to datacenter") {
            Self::UnknownDatacenter
        } else if has("can't find") {
            Self::UnknownMethod
        } else if has("ACL support disabled") || has("legacy mode") {
            Self::AclsDisabled
        } else if ["Unknown service", "Unknown check", "Missing service"].into_iter().any(has) {
            Self::NotRegistered
        } else {
            Self::Other
        }
    }

    pub(crate) fn is_rate_limit(self) -> bool {
        matches!(self, Self::ServerRateLimit | Self::SharedRateLimit)
    }
}

/// Returns the error of a transaction that was rolled back, which may be for a missing permission.
pub(crate) fn rollback_error(message: String, needs: String) -> Error {
    match Refusal::classify(&message) {
        Refusal::PermissionDenied => Error::Denied { message, needs },
        _ => Error::RolledBack(message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_found_with_or_without_a_followers_prefix() {
        for (text, refusal) in [
            ("Permission denied", Refusal::PermissionDenied),
            ("ACL not found", Refusal::UnknownToken),
            (
                "rate limit exceeded, try again later or against a different server",
                Refusal::ServerRateLimit,
            ),
            (
                "rate limit exceeded for operation that can only be performed by the leader",
                Refusal::SharedRateLimit,
            ),
            ("No path to datacenter", Refusal::UnknownDatacenter),
            ("rpc: can't find method ACL.Authorize", Refusal::UnknownMethod),
            ("ACL support disabled", Refusal::AclsDisabled),
            ("Unknown service ID 'web' for check ID 'service:web'", Refusal::NotRegistered),
            ("Unknown check ID 'disk'", Refusal::NotRegistered),
            ("failed inserting check: Missing service registration", Refusal::NotRegistered),
            ("No cluster leader", Refusal::Other),
        ] {
            assert_eq!(Refusal::classify(text), refusal);
            assert_eq!(Refusal::classify(&format!("rpc error making call: {text}")), refusal);
        }
    }
}
