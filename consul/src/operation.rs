//! The operations that a transaction can contain.

use std::collections::BTreeSet;

use crate::session::Session;

/// One step of a transaction.
// This has no `Debug`, because a value may be a secret.
#[derive(Clone)]
#[non_exhaustive]
pub enum Operation {
    /// Creates or replaces a key.
    SetKey {
        /// The whole key.
        key: String,
        /// Its value.
        value: Vec<u8>,
    },
    /// Fails the transaction if a key has changed since it was read.
    CheckKey {
        /// The whole key.
        key: String,
        /// Its [`modify_index`](crate::records::KvEntry::modify_index); `None` for a key that must not exist.
        index: Option<u64>,
    },
    /// Does [`CheckKey`](Self::CheckKey) and [`SetKey`](Self::SetKey) in one operation.
    SwapKey {
        /// The whole key.
        key: String,
        /// Its value.
        value: Vec<u8>,
        /// The index that the key must have, as in `CheckKey`.
        index: Option<u64>,
    },
    /// Sets a key that lasts as long as a session. Fails the transaction if another session holds
    /// the key.
    LockKey {
        /// The whole key.
        key: String,
        /// Its value.
        value: Vec<u8>,
        /// The session that holds the key.
        session: Session,
    },
    /// Deletes one key, if it exists.
    DeleteKey {
        /// The whole key.
        key: String,
    },
    /// Deletes every key that starts with a prefix.
    DeleteKeys {
        /// The prefix. End it with `/`, or deleting `app` also deletes `apple`.
        prefix: String,
    },
    /// Puts a node that has no agent in the catalog.
    SetNode {
        /// Its name.
        node: String,
        /// Its IP address or host name.
        address: String,
    },
    /// Removes a node from the catalog, with its services and checks.
    DeleteNode {
        /// Its name.
        node: String,
    },
    /// Registers an instance, at its node's address.
    SetService {
        /// A node that is in the catalog.
        node: String,
        /// The service's name.
        service: String,
        /// The instance's ID on the node.
        id: String,
        /// Its port.
        port: u16,
    },
}

impl Operation {
    /// Returns the ACL permissions that a transaction needs, for error messages.
    pub(crate) fn permissions_for(operations: &[Self]) -> String {
        Vec::from_iter(operations.iter().map(Self::needs).collect::<BTreeSet<_>>()).join(" and ")
    }

    fn needs(&self) -> &'static str {
        match self {
            Self::CheckKey { .. } => "key:read",
            Self::SetKey { .. }
            | Self::SwapKey { .. }
            | Self::LockKey { .. }
            | Self::DeleteKey { .. }
            | Self::DeleteKeys { .. } => "key:write",
            Self::SetNode { .. } | Self::DeleteNode { .. } => "node:write",
            Self::SetService { .. } => "service:write",
        }
    }
}
