//! Finds members to join: by address, by DNS name, or by asking a provider or a program.

// A build without one of the providers leaves some of their shared code unused.
#![cfg_attr(not(all(feature = "aws", feature = "k8s")), allow(dead_code))]

#[cfg(feature = "aws")]
mod aws;
mod environment;
mod error;
mod exec;
mod fetch;
mod host;
#[cfg(feature = "k8s")]
mod k8s;
#[cfg(test)]
mod mock;
mod settings;

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

pub use self::error::{DiscoverError, JoinTargetError};
use self::exec::Exec;
use self::host::Host;
use self::settings::Settings;

/// Consul's LAN gossip port.
const DEFAULT_PORT: u16 = 8301;

/// This covers one whole lookup, including its credentials and all its pages.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// One entry of Consul's `retry_join`: `HOST[:PORT]`, `provider=NAME key=value...` or `exec=PROGRAM...`.
///
/// `Display` and `Debug` hide its secrets.
#[derive(Clone)]
pub struct JoinTarget {
    shown: String,
    lookup: Lookup,
    default_port: u16,
}

#[derive(Clone)]
enum Lookup {
    Host(Host),
    Exec(Exec),
    #[cfg(feature = "aws")]
    Aws(Box<aws::Search>),
    #[cfg(feature = "k8s")]
    K8s(Box<k8s::Search>),
}

impl JoinTarget {
    /// Sets the port for the addresses that come without one.
    pub fn with_default_port(self, port: Option<u16>) -> Self {
        Self { default_port: port.unwrap_or(self.default_port), ..self }
    }

    /// Looks the target up, with no cache. Returns at least one address, and no duplicates.
    pub async fn resolve(&self) -> Result<Vec<SocketAddr>, DiscoverError> {
        let mut found =
            tokio::time::timeout(TIME_LIMIT, Box::pin(self.lookup.find(self.default_port)))
                .await
                .map_err(|_| DiscoverError::Timeout(TIME_LIMIT))??;
        found.sort_unstable();
        found.dedup();
        if found.is_empty() { Err(DiscoverError::Nobody) } else { Ok(found) }
    }
}

impl Lookup {
    fn provider(mut settings: Settings) -> Result<Self, JoinTargetError> {
        match settings.require("provider")?.to_ascii_lowercase().as_str() {
            #[cfg(feature = "aws")]
            "aws" => Ok(Self::Aws(aws::Search::new(settings)?.into())),
            #[cfg(not(feature = "aws"))]
            "aws" => Err(JoinTargetError::NotBuilt("aws")),
            #[cfg(feature = "k8s")]
            "k8s" => Ok(Self::K8s(k8s::Search::new(settings)?.into())),
            #[cfg(not(feature = "k8s"))]
            "k8s" => Err(JoinTargetError::NotBuilt("k8s")),
            other => Err(JoinTargetError::Provider(other.to_owned())),
        }
    }

    async fn find(&self, default_port: u16) -> Result<Vec<SocketAddr>, DiscoverError> {
        match self {
            Self::Host(host) => host.find(default_port).await,
            Self::Exec(exec) => exec.find(default_port).await,
            #[cfg(feature = "aws")]
            Self::Aws(search) => {
                let found = search.find(&environment::Environment::of_process()).await?;
                Ok(found.iter().map(|it| SocketAddr::new(it.ip(), default_port)).collect())
            }
            #[cfg(feature = "k8s")]
            Self::K8s(search) => search.find(&environment::Environment::of_process()).await,
        }
    }
}

impl FromStr for JoinTarget {
    type Err = JoinTargetError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = serin_util::text::trim(text);
        let (shown, lookup) = if let Some(command) = text.strip_prefix("exec=") {
            let exec: Exec = command.parse()?;
            (format!("exec={}", exec.program), Lookup::Exec(exec))
        } else if text.contains('=') {
            let settings: Settings = text.parse()?;
            (settings.to_string(), Lookup::provider(settings)?)
        } else {
            (text.to_owned(), Lookup::Host(text.parse()?))
        };
        Ok(Self { shown, lookup, default_port: DEFAULT_PORT })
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

    #[test]
    #[cfg(all(feature = "aws", feature = "k8s"))]
    fn a_bad_target_is_refused_with_its_cause_and_no_secret() {
        for (text, cause) in [
            ("provider=azure secret_access_key=hunter2", "provider \"azure\" is not supported"),
            ("tag_key=a", "provider is missing"),
            ("provider=aws tag_key=a", "tag_value is missing"),
            ("provider=aws tag_key=a tag_value=b addr_type=v4", "private_v4"),
            ("provider=aws tag_key=a tag_value=b service=ecs", "must be ec2"),
            ("provider=aws tag_key=a tag_value=b region=a/b", "region must be"),
            ("provider=aws tag_key=a tag_value=b secret_access_key=hunter2", "access_key_id"),
            ("provider=aws tag_key=a tag_value=b endpoint=http://u:hunter2@h", "endpoint must"),
            ("provider=k8s label_selecter=a", "\"label_selecter\""),
            ("provider=k8s host_network=yes", "true or false"),
        ] {
            let error = text.parse::<JoinTarget>().unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{text}: {error}");
        }
    }

    #[test]
    #[cfg(not(feature = "k8s"))]
    fn a_build_without_a_provider_says_so() {
        let error = "provider=k8s".parse::<JoinTarget>().unwrap_err();
        assert!(error.to_string().contains("`k8s` feature"), "{error}");
    }
}
