//! What a transaction can do.

use std::collections::BTreeSet;

use crate::Session;

/// One step of a transaction.
// No `Debug`: a value may be anyone's secret.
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
    /// Fails the transaction unless a key is as it was read.
    CheckKey {
        /// The whole key.
        key: String,
        /// Its [`modify_index`](crate::KvEntry::modify_index); `None` for a key that must not exist.
        index: Option<u64>,
    },
    /// [`CheckKey`](Self::CheckKey) and [`SetKey`](Self::SetKey) in one.
    SwapKey {
        /// The whole key.
        key: String,
        /// Its value.
        value: Vec<u8>,
        /// As in `CheckKey`.
        index: Option<u64>,
    },
    /// Sets a key that lasts as long as a session. Fails the transaction if another has it.
    LockKey {
        /// The whole key.
        key: String,
        /// Its value.
        value: Vec<u8>,
        /// Its owner.
        session: Session,
    },
    /// Deletes one key, if it exists.
    DeleteKey {
        /// The whole key.
        key: String,
    },
    /// Deletes every key that starts with a prefix.
    DeleteKeys {
        /// End it with `/` to spare the folder's neighbours.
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
    /// The ACL rights that a transaction needs, for messages.
    pub(crate) fn all_need(operations: &[Self]) -> String {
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
