//! The flags of the feed and admin listeners of `serin run`: addresses, tokens and TLS.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use ipnet::IpNet;

use super::UsageError;
use crate::net::tls::{self, KeyPair};
use crate::net::{Address, Listener, ListenerAuth, Role, TokenSource};

pub(super) const DEFAULT_FEED: &str = "127.0.0.1:7460";
pub(super) const DEFAULT_ADMIN: &str = "127.0.0.1:7461";

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Where filters fetch maps: IP:PORT or unix:PATH. Beyond loopback it needs a token
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_FEED)]
    feed: Address,

    /// A file with the token that filters must give; or put the token itself in SERIN_FEED_TOKEN
    #[arg(long, value_name = "FILE")]
    feed_token_file: Option<PathBuf>,

    /// Serve the feed over TLS, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "feed_key")]
    feed_cert: Option<PathBuf>,

    /// The key of --feed-cert
    #[arg(long, value_name = "FILE", requires = "feed_cert")]
    feed_key: Option<PathBuf>,

    /// Where the admin API listens: IP:PORT or unix:PATH. Beyond loopback it needs a token
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADMIN)]
    admin: Address,

    /// A file with the token that the admin API asks for; or put the token itself in SERIN_ADMIN_TOKEN
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,

    /// Serve the admin API over TLS, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "admin_key")]
    admin_cert: Option<PathBuf>,

    /// The key of --admin-cert
    #[arg(long, value_name = "FILE", requires = "admin_cert")]
    admin_key: Option<PathBuf>,
}

impl Args {
    /// Binds the feed's listener and the admin API's, and returns them in that order.
    pub(super) async fn bind(&self) -> anyhow::Result<(Listener, Listener)> {
        let (feed, admin) = self.auths().map_err(UsageError::from)?;
        Ok((listen(&self.feed, feed).await?, listen(&self.admin, admin).await?))
    }

    fn auths(&self) -> anyhow::Result<(ListenerAuth, ListenerAuth)> {
        let feed = KeyPair::of(self.feed_cert.clone(), self.feed_key.clone());
        let feed = auth(Role::Feed, &self.feed, self.feed_token_file.as_deref(), feed)?;
        let admin = KeyPair::of(self.admin_cert.clone(), self.admin_key.clone());
        let admin = auth(Role::Admin, &self.admin, self.admin_token_file.as_deref(), admin)?;
        let both = feed.tokens.as_ref().zip(admin.tokens.as_ref());
        ensure!(
            both.is_none_or(|(feed, admin)| !feed.get().overlap(&admin.get())),
            "the feed and the admin API have the same token, which would let any proxy end holds; \
             give each its own"
        );
        Ok((feed, admin))
    }
}

fn auth(
    role: Role,
    address: &Address,
    token_file: Option<&Path>,
    certificate: Option<KeyPair>,
) -> anyhow::Result<ListenerAuth> {
    let (name, variable) = (role.name(), role.token_variable());
    let source = TokenSource::find(token_file, variable)?;
    ensure!(
        source.is_some() || address.is_local(),
        "other machines can reach --{name} {address}, so it needs a token. Make one with \
         `openssl rand -hex 32`, and give it in --{name}-token-file FILE or in {variable}; \
         or listen on loopback or unix:PATH"
    );
    if certificate.is_none() && !address.is_local() {
        tracing::warn!(
            "the {name} token crosses the network in plaintext; --{name}-cert and --{name}-key turn on TLS"
        );
    }
    // Envoy's xDS stream needs HTTP/2.
    let protocols: &[_] =
        if role == Role::Feed { &[tls::HTTP1, tls::HTTP2] } else { &[tls::HTTP1] };
    Ok(ListenerAuth {
        role,
        tokens: source.map(TokenSource::follow).transpose()?,
        tls: certificate.map(|files| tls::acceptor(&files, protocols)).transpose()?,
    })
}

async fn listen(address: &Address, auth: ListenerAuth) -> anyhow::Result<Listener> {
    let listener = Listener::bind(address).await;
    let context = || format!("cannot listen on {address} (--{})", auth.role.name());
    Ok(listener.with_context(context)?.with_auth(auth))
}

/// Parses the name that a client expects in a listener's certificate.
pub(super) fn parse_server_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().trim_matches(['[', ']']);
    let valid = rustls::pki_types::ServerName::try_from(name).is_ok();
    valid.then(|| name.to_owned()).ok_or("expected a host name or an IP address, with no port")
}

/// Returns the name to expect in a feed's certificate: the given one, or else its IP address.
pub(super) fn server_name(given: Option<&str>, feed: &Address) -> String {
    match (given, feed) {
        (Some(name), _) => name.to_owned(),
        (None, Address::Tcp(address)) => Address::reachable(*address).ip().to_string(),
        (None, Address::Unix(_)) => "localhost".to_owned(),
    }
}

pub(super) fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| "expected an IP address, or a network such as 10.0.0.0/8")
}
