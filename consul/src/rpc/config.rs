//! The servers, and the settings for calling them.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::credentials::CredentialFiles;
use crate::login::Login;
use crate::tls;

/// A Consul server, as gossip describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// Its node name.
    pub name: String,
    /// Its RPC address.
    pub address: SocketAddr,
    /// Whether it advertises TLS.
    pub offers_tls: bool,
}

/// How to call Consul's servers. The TLS settings mean what they mean to a Consul agent.
#[derive(Clone, Default)]
pub struct RpcConfig {
    /// The servers' datacenter.
    pub datacenter: String,
    /// This member's name, for which `auto_encrypt` requests a certificate.
    pub node_name: String,
    /// The cluster's domain. Default: `consul`.
    pub domain: Option<String>,
    /// The ACL token.
    pub token: Option<String>,
    /// A file with the ACL token. If it is not empty, it wins.
    pub token_file: Option<PathBuf>,
    /// The token for `auto_encrypt`. Default: the ACL token.
    pub agent_token: Option<String>,
    /// A CA file. With a CA, TLS is used with every server that offers it.
    pub ca_file: Option<PathBuf>,
    /// A folder of CA files, used if there is no `ca_file`.
    pub ca_path: Option<PathBuf>,
    /// A client certificate.
    pub cert_file: Option<PathBuf>,
    /// The client certificate's key.
    pub key_file: Option<PathBuf>,
    /// Never connect without TLS.
    pub verify_outgoing: bool,
    /// Require the name `server.<datacenter>.<domain>`. Implies `verify_outgoing`.
    pub verify_server_hostname: bool,
    /// Get the client certificate from the servers, and renew it. Implies `verify_outgoing`.
    pub auto_encrypt: bool,
    /// How long a follower may have been without its leader before its replies are rejected.
    /// Default: 5 s.
    pub max_stale: Option<Duration>,
}

/// Further settings for calling the servers. Start from the default, which changes nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RpcOptions {
    /// Reach the instances of other datacenters at their addresses that are tagged `wan`.
    pub translate_wan_addresses: bool,
    /// Never use TLS 1.2.
    pub requires_tls13: bool,
    /// The IANA names of the cipher suites that TLS 1.2 may use. An empty list allows all.
    pub cipher_suites: Vec<String>,
    /// Get the ACL token from an auth method. A configured token then serves only `auto_encrypt`.
    pub login: Option<Login>,
}

impl RpcConfig {
    pub(crate) fn files(&self) -> CredentialFiles {
        let tls = tls::Files {
            ca_file: ("ca_file or CONSUL_CACERT", self.ca_file.clone()),
            ca_folder: ("ca_path or CONSUL_CAPATH", self.ca_path.clone()),
            cert: ("cert_file or CONSUL_CLIENT_CERT", self.cert_file.clone()),
            key: ("key_file or CONSUL_CLIENT_KEY", self.key_file.clone()),
        };
        CredentialFiles { token: ("the token file setting", self.token_file.clone()), tls }
    }
}

impl fmt::Debug for RpcConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RpcConfig")
            .field("datacenter", &self.datacenter)
            .field("node_name", &self.node_name)
            .finish_non_exhaustive()
    }
}
