//! A cluster's encryption, ACLs and TLS, and the settings that a sidecar needs for them.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};

use crate::Certificates;

pub const GOSSIP_KEY: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
pub(crate) const MANAGEMENT_TOKEN: &str = "6c1e1b52-7d0a-4c57-9a53-0f6f3f1b7e11";

/// The ACL rules that routing needs.
pub const READ_ONLY: &str = include_str!("../../configs/acl/serin.hcl");

#[derive(Clone, Copy)]
pub struct Security {
    /// Whether gossip is encrypted with [`GOSSIP_KEY`].
    pub encrypted: bool,
    pub acls: bool,
    pub tls: Tls,
}

/// With any but `Off`, the servers refuse RPC without a client certificate.
#[derive(Clone, Copy, PartialEq)]
pub enum Tls {
    Off,
    Mutual,
    /// Clients have only the CA, and ask the servers for a certificate.
    AutoEncrypt,
}

impl Security {
    pub const NONE: Self = Self { encrypted: false, acls: false, tls: Tls::Off };
    pub const ENCRYPTED: Self = Self { encrypted: true, ..Self::NONE };
    pub const FULL: Self = Self { encrypted: true, acls: true, tls: Tls::Mutual };

    /// Returns the settings that turn ACLs on in a Consul.
    pub fn acl_settings() -> Value {
        let tokens = json!({"master": MANAGEMENT_TOKEN, "agent": MANAGEMENT_TOKEN});
        let acl = json!({"enabled": true, "default_policy": "deny", "tokens": tokens});
        json!({"primary_datacenter": "dc1", "acl": acl})
    }

    /// Returns the layers of configuration for a Consul of the cluster.
    pub(crate) fn layers(self, certificates: &Certificates) -> Vec<Value> {
        let tls = json!({
            "ca_file": certificates.path("ca.pem"),
            "cert_file": certificates.path("server.pem"),
            "key_file": certificates.path("server.key"),
            "verify_incoming_rpc": true,
            "verify_outgoing": true,
            "verify_server_hostname": true,
        });
        let signing = json!({"connect": {"enabled": true}, "auto_encrypt": {"allow_tls": true}});
        [
            self.encrypted.then(|| json!({"encrypt": GOSSIP_KEY})),
            self.acls.then(Self::acl_settings),
            (self.tls != Tls::Off).then_some(tls),
            (self.tls == Tls::AutoEncrypt).then_some(signing),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// Returns the environment variables for a sidecar.
    pub(crate) fn variables(
        self,
        certificates: &Certificates,
        token: Option<String>,
    ) -> Vec<(&'static str, String)> {
        let mutual = self.tls == Tls::Mutual;
        [
            self.encrypted.then(|| ("SERIN_ENCRYPT", GOSSIP_KEY.to_owned())),
            token.map(|token| ("CONSUL_HTTP_TOKEN", token)),
            (self.tls != Tls::Off).then(|| ("CONSUL_CACERT", certificates.path("ca.pem"))),
            mutual.then(|| ("CONSUL_CLIENT_CERT", certificates.path("client.pem"))),
            mutual.then(|| ("CONSUL_CLIENT_KEY", certificates.path("client.key"))),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}

/// Where a sidecar joins, and with which secrets.
pub(crate) struct Joining {
    pub(crate) target: SocketAddr,
    pub(crate) variables: Vec<(&'static str, String)>,
}

impl Joining {
    pub(crate) fn configure<'a>(
        &self,
        command: &'a mut Command,
        name: &str,
        bind: SocketAddr,
    ) -> &'a mut Command {
        command
            .args(["--join", &self.target.to_string(), "--node", name, "--bind", &bind.to_string()])
            .envs(self.variables.clone())
    }
}
