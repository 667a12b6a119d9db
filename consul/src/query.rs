//! The queries that a transport takes, and its replies.

use std::time::Duration;

use crate::error::Error;

/// This is enough for about 100,000 instances of one service.
pub(crate) const MAX_REPLY_BYTES: usize = 256 << 20;

/// A larger reply is decoded on another thread, so that it delays no other watch.
const INLINE_DECODE_BYTES: usize = 256 << 10;

/// Something that can be read and watched.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Query {
    Keys {
        prefix: String,
    },
    /// Returns the names under a prefix up to their next `/`, and the index of all keys under it.
    Folders {
        prefix: String,
    },
    /// With no datacenter, it reads the client's own.
    Service {
        name: String,
        datacenter: Option<String>,
    },
    /// Returns no rows, and the index of a service.
    ServiceIndex {
        name: String,
        datacenter: Option<String>,
        /// Whether an agent may answer from its cache, which it keeps current by itself.
        is_cached: bool,
    },
    Catalog,
    /// The client uses this internally, to notice changes anywhere in the catalog.
    Table {
        table: Table,
        datacenter: Option<String>,
    },
}

/// A view of the whole catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Table {
    /// Returns no rows, and the higher of the indexes of services and nodes.
    ServicesIndex,
    /// Returns no rows, and the index of checks.
    ChecksIndex,
}

/// No node or metadata has this name, so a query for it is cheap and returns only an index.
pub(crate) const UNUSED_NAME: &str = "serin-probe";

/// This expression matches no instance.
pub(crate) const NO_INSTANCE: &str = r#"Service.ID == "serin-probe""#;

/// The data of a query that is made only for its index.
#[derive(Default, Hash)]
pub(crate) struct NoRows;

/// By default, a server's answer is accepted if it heard from its leader at most this long ago.
pub(crate) const DEFAULT_MAX_STALE: Duration = Duration::from_secs(5);

/// Deleting a parent folder may not wake a watch on a prefix, so such a watch waits only this long.
pub(crate) const SHORT_WAIT: Duration = Duration::from_millis(4500);
pub(crate) const LONG_WAIT: Duration = Duration::from_secs(60);

/// The longest wait over HTTP. A proxy in front of Consul commonly gives up on a response after
/// 60 s, and some do after 30 s. Consul's jitter makes this at most 26.6 s.
pub(crate) const MAX_HTTP_WAIT: Duration = Duration::from_secs(25);

impl Query {
    /// Returns `None` for the client's own datacenter.
    pub(crate) fn datacenter(&self) -> Option<&str> {
        match self {
            Self::Service { datacenter, .. }
            | Self::ServiceIndex { datacenter, .. }
            | Self::Table { datacenter, .. } => datacenter.as_deref(),
            Self::Keys { .. } | Self::Folders { .. } | Self::Catalog => None,
        }
    }

    /// Returns the queries for the indexes of services and of checks. Every change of the catalog
    /// raises one of the two.
    pub(crate) fn catalog_indexes(datacenter: Option<&str>) -> [Self; 2] {
        [Table::ServicesIndex, Table::ChecksIndex]
            .map(|table| Self::Table { table, datacenter: datacenter.map(str::to_owned) })
    }

    pub(crate) fn is_of_keys(&self) -> bool {
        matches!(self, Self::Keys { .. } | Self::Folders { .. })
    }

    /// Returns the query for a service's index alone, if this is a query of a service.
    pub(crate) fn index_only(&self, is_cached: bool) -> Option<Self> {
        let Self::Service { name, datacenter } = self.clone() else { return None };
        Some(Self::ServiceIndex { name, datacenter, is_cached })
    }

    /// Returns how long a blocking query waits. This limits how stale the data gets when Consul
    /// fails to wake a watch. A short wait costs one full reply each time it runs out.
    pub(crate) fn wait(&self) -> Duration {
        if matches!(self, Self::Keys { .. }) { SHORT_WAIT } else { LONG_WAIT }
    }

    /// Returns the ACL permissions that the query needs, for error messages.
    pub(crate) fn needs(&self) -> String {
        match self {
            Self::Keys { prefix } | Self::Folders { prefix } => {
                format!("key:read on the prefix {prefix:?}")
            }
            Self::Service { name, .. } | Self::ServiceIndex { name, .. } => {
                format!("service:read on {name:?} and node:read")
            }
            Self::Catalog => "service:read".to_owned(),
            Self::Table { .. } => "service:read and node:read".to_owned(),
        }
    }
}

/// Asks Consul to hold its reply until the index exceeds `index` or `wait` has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub(crate) index: u64,
    pub(crate) wait: Duration,
}

impl Block {
    /// Asks for a reply at once. A follower may give it, unless its index is lower than `index`.
    pub(crate) fn at_least(index: u64) -> Self {
        Self { index, wait: Duration::ZERO }
    }

    pub(crate) fn waits(self) -> bool {
        !self.wait.is_zero()
    }

    /// Consul adds up to a sixteenth of the wait as jitter.
    pub(crate) fn longest(self) -> Duration {
        self.wait + self.wait / 16
    }
}

/// Returns how long a transport waits for a reply before it reports a timeout.
pub(crate) fn time_limit(block: Option<Block>) -> Duration {
    // This is longer than the 7 s after which Consul itself reports that it has no leader.
    const GRACE: Duration = Duration::from_secs(10);
    block.map_or(Duration::ZERO, Block::longest) + GRACE
}

pub(crate) struct Reply<T> {
    pub(crate) data: T,
    pub(crate) index: u64,
    /// Whether Consul says that ACLs hid some of the data. Old versions never say so.
    pub(crate) filtered: bool,
}

pub(crate) async fn decode<T: Send + 'static>(
    body: Vec<u8>,
    parse: fn(&[u8]) -> Result<T, Error>,
) -> Result<T, Error> {
    if body.len() <= INLINE_DECODE_BYTES {
        return parse(&body);
    }
    tokio::task::spawn_blocking(move || parse(&body))
        .await
        .map_err(|error| Error::Unexpected(format!("decoding stopped: {error}")))?
}
