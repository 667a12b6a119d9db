//! Opens a socket to a server, with TLS where a Consul agent would use it.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use rustls::RootCertStore;
use rustls::pki_types::ServerName;
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::auto_encrypt::{CertificateRequester, Issued};
use super::call::{Caller, disconnected};
use super::connection::{Connection, SILENCE_TIMEOUT};
use super::{RpcConfig, RpcOptions, Server};
use crate::error::{ConfigError, Error};
use crate::mutex::lock;
use crate::query::time_limit;
use crate::tls::{self, Verification};

// A connection's first byte says what follows.
pub(super) const TLS: u8 = 3;
pub(super) const YAMUX: u8 = 4;
pub(super) const TLS_FOR_SIGNING: u8 = 7;
const GRPC: u8 = 8;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Duplex for S {}

pub(super) type Socket = Box<dyn Duplex>;

pub(super) struct Dialer {
    /// This is `None` if no CA is configured.
    tls: Option<Tls>,
    requester: Option<CertificateRequester>,
}

struct Tls {
    roots: RootCertStore,
    /// The client certificate from the files. One that `auto_encrypt` issued takes precedence.
    identity: Option<Arc<CertifiedKey>>,
    name: ServerName<'static>,
    verify_name: bool,
    /// Whether TLS is used even with a server that does not advertise it.
    always: bool,
    policy: tls::Policy,
    issued: Mutex<Option<Issued>>,
}

impl Dialer {
    pub(super) fn new(
        config: &RpcConfig,
        options: &RpcOptions,
        caller: &Caller,
    ) -> Result<Self, ConfigError> {
        let files = config.files().tls;
        let always = config.verify_outgoing || config.verify_server_hostname || config.auto_encrypt;
        let Some(roots) = files.roots()? else {
            if always {
                let problem = "must name Consul's CA, for verify_outgoing, verify_server_hostname or auto_encrypt";
                return Err(ConfigError::Variable { variable: files.ca_file.0, problem });
            }
            return Ok(Self { tls: None, requester: None });
        };
        let domain = config.domain.as_deref().unwrap_or("consul").trim_matches('.');
        let name = format!("server.{}.{domain}", caller.datacenter);
        let name = ServerName::try_from(name.clone()).map_err(|_| {
            ConfigError::Tls(format!("{name:?} is no host name; check datacenter and domain"))
        })?;
        let verify_name = config.verify_server_hostname;
        let (identity, issued) = (files.identity()?, Mutex::default());
        let policy = tls::Policy::new(options.requires_tls13, &options.cipher_suites);
        Ok(Self {
            tls: Some(Tls { roots, identity, name, verify_name, always, policy, issued }),
            requester: config.auto_encrypt.then(|| CertificateRequester::new(config, caller)),
        })
    }

    pub(super) fn needs_certificate(&self) -> bool {
        self.requester.is_some()
    }

    pub(super) async fn connect(&self, server: Server) -> Result<Connection, Error> {
        let mut socket = self.open(&server, TLS).await?;
        socket.write_all(&[YAMUX]).await.map_err(disconnected)?;
        Connection::open(server, socket).await
    }

    pub(super) async fn connect_for_streams(&self, server: &Server) -> Result<Socket, Error> {
        let mut socket = self.open(server, TLS).await?;
        socket.write_all(&[GRPC]).await.map_err(disconnected)?;
        Ok(socket)
    }

    /// Asks `server` to sign a certificate for later connections. Returns when to renew it.
    pub(super) async fn request_certificate(&self, server: &Server) -> Result<Duration, Error> {
        let (Some(tls), Some(requester)) = (&self.tls, &self.requester) else {
            return Ok(Duration::MAX);
        };
        let socket = self.open(server, TLS_FOR_SIGNING).await?;
        let limit = time_limit(None);
        let issued = timeout(limit, requester.request(socket))
            .await
            .map_err(|_| Error::Timeout(limit))??;
        let renew_in = issued.renew_in(SystemTime::now());
        tracing::info!(
            server = server.name,
            renew_in_s = renew_in.as_secs(),
            "auto_encrypt issued a certificate"
        );
        *tls.issued() = Some(issued);
        Ok(renew_in)
    }

    /// Opens a socket. If it uses TLS, the byte `protocol` is sent first to announce that.
    async fn open(&self, server: &Server, protocol: u8) -> Result<Socket, Error> {
        let unreachable = |cause| Error::Connect { address: server.address.to_string(), cause };
        let open = async {
            let mut stream = TcpStream::connect(server.address).await.map_err(unreachable)?;
            stream.set_nodelay(true).map_err(unreachable)?;
            let Some(tls) = self.tls.as_ref().filter(|tls| tls.always || server.offers_tls) else {
                return Ok(Box::new(stream) as Socket);
            };
            stream.write_all(&[protocol]).await.map_err(unreachable)?;
            let connector =
                tls.connector(protocol == TLS).map_err(io::Error::other).map_err(Error::Tls)?;
            let handshake = connector.connect(tls.name.clone(), stream);
            Ok(Box::new(handshake.await.map_err(Error::Tls)?))
        };
        timeout(SILENCE_TIMEOUT, open)
            .await
            .map_err(|_| unreachable(io::ErrorKind::TimedOut.into()))?
    }
}

impl Tls {
    fn connector(&self, identify: bool) -> Result<TlsConnector, ConfigError> {
        let (mut roots, mut identity) = (self.roots.clone(), self.identity.clone());
        let mut verify_name = self.verify_name;
        if let Some(issued) = &*self.issued() {
            roots.add_parsable_certificates(issued.roots.iter().cloned());
            verify_name |= issued.verify_server_hostname;
            identity = Some(issued.identity.clone());
        }
        // A request for a new certificate presents none, because an expired one would fail the
        // handshake.
        self.policy.connector(check(roots, verify_name), identity.filter(|_| identify))
    }

    fn issued(&self) -> MutexGuard<'_, Option<Issued>> {
        lock(&self.issued)
    }
}

fn check(roots: RootCertStore, verify_name: bool) -> Verification {
    if verify_name { Verification::IssuerAndName(roots) } else { Verification::Issuer(roots) }
}
