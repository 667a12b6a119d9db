//! The client's errors. Each message is complete on its own and contains no secret.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// A setting that cannot be used. Retrying does not help.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The address is malformed. It is not repeated, as it may hold a password.
    #[error(
        "the Consul address {0}; write HOST:PORT, http://HOST:PORT, https://HOST:PORT or unix://PATH"
    )]
    Address(&'static str),
    /// A variable has an unusable value.
    #[error("{variable} {problem}")]
    Variable {
        /// The variable's name.
        variable: &'static str,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// A file is unreadable or does not hold what it should.
    #[error("cannot use {} (from {variable}): {problem}", path.display())]
    File {
        /// The variable that names the file.
        variable: &'static str,
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// There is nothing to verify the server against.
    #[error("this system has no CA certificates; set CONSUL_CACERT to Consul's CA file")]
    NoRoots,
    /// The TLS library refused the settings.
    #[error("cannot set up TLS: {0}")]
    Tls(String),
}

/// A failed call. A watch stays usable, and retries on its next call.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No connection could be made.
    #[error(
        "cannot connect to Consul at {address}: {cause}; check the address and that Consul is running"
    )]
    Connect {
        /// Where the client tried.
        address: String,
        /// What the system reported.
        cause: io::Error,
    },
    /// Every server was tried and failed. This holds the most informative of the errors.
    #[error("no Consul server can be used: {0}")]
    NoServer(Arc<Error>),
    /// The TLS handshake failed.
    #[error(
        "TLS with Consul failed: {0}; check that the port serves TLS, and the CA, server name and client certificate"
    )]
    Tls(io::Error),
    /// The connection broke before the reply was complete.
    #[error(
        "the connection to Consul broke: {0}; if this persists, check the port and whether it needs TLS or a client certificate"
    )]
    Disconnected(String),
    /// No complete reply came in time.
    #[error("Consul did not answer within {} s; check its load and the network", .0.as_secs())]
    Timeout(Duration),
    /// The token is unknown or lacks a permission.
    #[error("Consul denied the request ({message}); check that the token exists and has {needs}")]
    Denied {
        /// Consul's error message.
        message: String,
        /// The permissions that the query needs.
        needs: String,
    },
    /// The client has no token yet, because its auth method has given none.
    #[error("cannot log in to Consul: {0}")]
    Login(String),
    /// The reply was empty or incomplete because the token lacks a permission.
    #[error("Consul's ACLs hide data from this token; it needs {needs}")]
    Hidden {
        /// The permission that is missing.
        needs: String,
    },
    /// Consul asks its clients to slow down.
    #[error("Consul is limiting requests ({0}); check its `limits` settings")]
    RateLimited(String),
    /// Consul cannot answer now, for example during a leader election.
    #[error("Consul cannot answer ({0}); check that its servers are up and have a leader")]
    Unavailable(String),
    /// An operation of a transaction failed, so none took effect.
    #[error("Consul rolled the transaction back ({0})")]
    RolledBack(String),
    /// The reply exceeds the limit, in bytes.
    #[error("Consul's reply exceeds {} MiB; watch a narrower prefix or a smaller service", .0 >> 20)]
    TooLarge(usize),
    /// The reply is not one that Consul gives to this query.
    #[error("unexpected reply ({0}); check that the address is that of Consul's API")]
    Unexpected(String),
    /// A write names a service or a check that the catalog does not have.
    #[error("the write needs a record that is not in the catalog ({0})")]
    NotRegistered(String),
}
