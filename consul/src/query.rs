//! What a transport is asked, and what it answers.

use std::time::Duration;

use crate::Error;

/// Room for about 100,000 instances of one service.
pub(crate) const MAX_REPLY_BYTES: usize = 256 << 20;

/// A larger reply is decoded on another thread, so that it delays no other watch.
const INLINE_DECODE_BYTES: usize = 256 << 10;

/// Something that can be read and watched.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Query {
    Keys {
        prefix: String,
    },
    /// With no datacenter, in the client's own.
    Service {
        name: String,
        datacenter: Option<String>,
    },
    Catalog,
    /// For the client's own use.
    Table {
        table: Table,
        datacenter: Option<String>,
    },
}

/// A view of the whole catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Table {
    Services,
    Nodes,
    Checks,
    /// No rows, and the higher of the indexes of services and nodes.
    ServicesIndex,
    /// No rows, and the index of checks.
    ChecksIndex,
}

/// The name of no node and of no node's metadata: asking for it is cheap and yields only an index.
pub(crate) const NOBODY: &str = "serin-probe";

/// How long ago a server may have heard from its leader and still be believed, unless configured.
pub(crate) const DEFAULT_MAX_STALE: Duration = Duration::from_secs(5);

pub(crate) const LONG_WAIT: Duration = Duration::from_secs(60);

/// The longest wait over HTTP. A proxy in front of Consul commonly gives up on a response after
/// 60 s, and some do after 30 s. Consul's jitter makes this at most 26.6 s.
pub(crate) const MAX_HTTP_WAIT: Duration = Duration::from_secs(25);

impl Query {
    /// None for the client's own.
    pub(crate) fn datacenter(&self) -> Option<&str> {
        match self {
            Self::Service { datacenter, .. } | Self::Table { datacenter, .. } => {
                datacenter.as_deref()
            }
            Self::Keys { .. } | Self::Catalog => None,
        }
    }

    /// How long a watch may go without a reply. This bounds staleness where Consul fails to wake
    /// a watch; the price of a short wait is one full reply each time it runs out.
    pub(crate) fn wait(&self) -> Duration {
        match self {
            // Deleting a parent folder may not wake a watch on a prefix.
            Self::Keys { .. } => Duration::from_millis(4500),
            Self::Service { .. } | Self::Catalog | Self::Table { .. } => LONG_WAIT,
        }
    }

    /// The ACL rights that the query needs, for messages.
    pub(crate) fn needs(&self) -> String {
        match self {
            Self::Keys { prefix } => format!("key:read on the prefix {prefix:?}"),
            Self::Service { name, .. } => format!("service:read on {name:?} and node:read"),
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
    /// Consul adds up to a sixteenth of the wait as jitter.
    pub(crate) fn longest(self) -> Duration {
        self.wait + self.wait / 16
    }
}

/// How long a transport gives a call before it counts as lost.
pub(crate) fn time_limit(block: Option<Block>) -> Duration {
    // Longer than the 7 s after which Consul itself reports that it has no leader.
    const GRACE: Duration = Duration::from_secs(10);
    block.map_or(Duration::ZERO, Block::longest) + GRACE
}

pub(crate) struct Reply<T> {
    pub(crate) data: T,
    pub(crate) index: u64,
    /// Whether Consul says that ACLs hid some of it. Old versions never do.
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
