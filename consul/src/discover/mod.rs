//! Finding members to join: by address, by DNS name, or by asking a provider.

// A build that lacks a provider leaves some of what the providers share unused.
#![allow(dead_code)]

mod error;
mod host;
mod settings;

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

pub use self::error::{DiscoverError, JoinTargetError};
use self::host::Host;
use self::settings::Settings;

/// Consul's LAN gossip port.
const DEFAULT_PORT: u16 = 8301;

/// For one whole lookup, with its credentials and all its pages.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// One entry of Consul's `retry_join`: `HOST[:PORT]`, or `provider=NAME key=value...`.
///
/// It is shown without its secrets.
#[derive(Clone)]
pub struct JoinTarget {
    shown: String,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Host(Host),
}

impl JoinTarget {
    /// Looks the target up afresh. It gives at least one address, and none twice.
    pub async fn resolve(&self) -> Result<Vec<SocketAddr>, DiscoverError> {
        let mut found = tokio::time::timeout(TIME_LIMIT, Box::pin(self.source.find()))
            .await
            .map_err(|_| DiscoverError::Timeout(TIME_LIMIT))??;
        found.sort_unstable();
        found.dedup();
        if found.is_empty() { Err(DiscoverError::Nobody) } else { Ok(found) }
    }
}

impl Source {
    fn provider(mut settings: Settings) -> Result<Self, JoinTargetError> {
        match settings.require("provider")?.to_ascii_lowercase().as_str() {
            "aws" => Err(JoinTargetError::NotBuilt("aws")),
            "k8s" => Err(JoinTargetError::NotBuilt("k8s")),
            other => Err(JoinTargetError::Provider(other.to_owned())),
        }
    }

    async fn find(&self) -> Result<Vec<SocketAddr>, DiscoverError> {
        match self {
            Self::Host(host) => host.find().await,
        }
    }
}

impl FromStr for JoinTarget {
    type Err = JoinTargetError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.contains('=') {
            let settings: Settings = text.parse()?;
            Ok(Self { shown: settings.to_string(), source: Source::provider(settings)? })
        } else {
            Ok(Self { shown: text.to_owned(), source: Source::Host(text.parse()?) })
        }
    }
}

impl fmt::Display for JoinTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Debug for JoinTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinTarget").field(&self.shown).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_is_looked_up_on_any_thread() {
        let target: JoinTarget = " localhost\r\n".parse().unwrap();
        let found = tokio::spawn(async move { target.resolve().await }).await.unwrap().unwrap();
        assert!(found.iter().all(|address| address.ip().is_loopback() && address.port() == 8301));
    }
}
