//! The errors of parsing a join target and of looking it up. No message contains a secret.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

/// A join target that cannot be used. Its text is not repeated, as it may hold a secret.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JoinTargetError {
    /// It is neither an address nor a host name.
    #[error("the join address {0}; write HOST, HOST:PORT, [IPV6]:PORT or provider=NAME key=value")]
    Address(&'static str),
    /// It is not a list of `key=value`.
    #[error("setting {position} of the join target {problem}")]
    Syntax {
        /// The position of the setting, counted from 1.
        position: usize,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// The provider is not supported.
    #[error(
        "provider {0:?} is not supported; use aws, k8s or exec=PROGRAM, or join by address or DNS name"
    )]
    Provider(String),
    /// The provider's cargo feature is off.
    #[error("this build lacks provider {0}; build with the `{0}` feature, or join by DNS name")]
    NotBuilt(&'static str),
    /// The provider has no such setting.
    #[error("the provider has no setting {key:?}; it takes {known}")]
    Unknown {
        /// The setting's name, as it was written.
        key: String,
        /// The settings that the provider has.
        known: String,
    },
    /// A setting is missing or has an unusable value.
    #[error("the join target's {key} {problem}")]
    Setting {
        /// The setting.
        key: &'static str,
        /// What is wrong with it.
        problem: &'static str,
    },
}

/// A failed lookup. The next one may succeed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DiscoverError {
    /// The system's resolver failed.
    #[error("cannot look the name up: {0}")]
    Dns(io::Error),
    /// The lookup worked and gave no address.
    #[error(
        "nothing that is running and ready matches, or it has no address of the kind asked for"
    )]
    Nobody,
    /// The lookup as a whole took too long.
    #[error("the lookup did not finish within {} s", .0.as_secs())]
    Timeout(Duration),
    /// Credentials, a region or a cluster are missing or unusable.
    #[error("{0}")]
    Setup(String),
    /// A file is unreadable or does not hold what it should.
    #[error("cannot use {}: {problem}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// No complete reply came.
    #[error("cannot reach {service} at {address}: {cause}")]
    Unreachable {
        /// The service that was asked.
        service: &'static str,
        /// Its host and port.
        address: String,
        /// What the system reported.
        cause: String,
    },
    /// The reply is an error.
    #[error("{service} refused the request ({message})")]
    Refused {
        /// The service that was asked.
        service: &'static str,
        /// The status, and the service's error message.
        message: String,
    },
    /// The reply is not one that this service gives.
    #[error("the reply is not one of {0}; check its address")]
    Unexpected(&'static str),
}
