//! Passes each call to the HTTP transport or the RPC transport.

use std::fmt;
use std::hash::Hash;
use std::sync::Mutex;

use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use crate::credentials::CredentialFiles;
use crate::error::{ConfigError, Error};
use crate::http::{FromJson, Http, HttpConfig};
use crate::operation::Operation;
use crate::permission::{AclFiltered, Permission};
use crate::query::{Block, Query, Reply};
use crate::rpc::{FromRpc, Rpc, RpcConfig, RpcOptions, Server, Subscription};
use crate::session::{Session, SessionCall};

/// Each call about permissions takes an HTTP connection, and every watch may make one at once.
const MAX_AUTHORIZE_CALLS: usize = 4;

/// Data that every transport can decode.
pub(crate) trait Data:
    FromRpc + FromJson + AclFiltered + Hash + Send + Sync + 'static
{
}

impl<T: FromRpc + FromJson + AclFiltered + Hash + Send + Sync + 'static> Data for T {}

/// The settings from which a transport is built, at start and whenever the credentials change.
pub(crate) enum Settings {
    Http(HttpConfig),
    Rpc(RpcConfig, RpcOptions, watch::Receiver<Vec<Server>>),
}

/// The connections to Consul that use one set of credentials.
pub(crate) struct Transport {
    kind: Kind,
    pub(crate) authorize_state: AuthorizeState,
}

/// The state that the ACL checks of all watches share. New credentials start with a new one.
pub(crate) struct AuthorizeState {
    pub(crate) permits: Semaphore,
    /// When Consul last declined to say which permissions the token has, as it does with ACLs off.
    pub(crate) unanswered_at: Mutex<Option<Instant>>,
}

enum Kind {
    Http(Box<Http>),
    Rpc(Box<Rpc>),
}

impl Settings {
    pub(crate) fn files(&self) -> CredentialFiles {
        match self {
            Self::Http(config) => config.files(),
            Self::Rpc(config, ..) => config.files(),
        }
    }

    /// Reads the files, but does not connect yet.
    pub(crate) fn build(&self) -> Result<Transport, ConfigError> {
        let kind = match self {
            Self::Http(config) => Kind::Http(Box::new(Http::new(config.clone())?)),
            Self::Rpc(config, options, servers) => {
                Kind::Rpc(Box::new(Rpc::new(config.clone(), options, servers.clone())?))
            }
        };
        let authorize_state = AuthorizeState {
            permits: Semaphore::new(MAX_AUTHORIZE_CALLS),
            unanswered_at: Mutex::default(),
        };
        Ok(Transport { kind, authorize_state })
    }
}

impl Transport {
    pub(crate) async fn read<T: Data>(
        &self,
        query: &Query,
        block: Option<Block>,
    ) -> Result<Reply<T>, Error> {
        self.follow(query, block, None).await
    }

    /// Like [`Self::read`], for a watch, which keeps a stream from one read to the next.
    pub(crate) async fn follow<T: Data>(
        &self,
        query: &Query,
        block: Option<Block>,
        subscription: Option<&Subscription>,
    ) -> Result<Reply<T>, Error> {
        match &self.kind {
            Kind::Http(http) => http.read(query, block).await,
            Kind::Rpc(rpc) => rpc.read(query, block, subscription).await,
        }
    }

    pub(crate) async fn transact(&self, operations: &[Operation]) -> Result<(), Error> {
        match &self.kind {
            Kind::Http(http) => http.transact(operations).await,
            Kind::Rpc(rpc) => rpc.transact(operations).await,
        }
    }

    /// Returns the session, if it exists after the call.
    pub(crate) async fn session(&self, call: SessionCall<'_>) -> Result<Option<Session>, Error> {
        match &self.kind {
            Kind::Http(http) => http.session(call).await,
            Kind::Rpc(rpc) => rpc.session(call).await,
        }
    }

    /// Returns the leader's address, which is empty if there is no leader.
    pub(crate) async fn leader(&self) -> Result<String, Error> {
        match &self.kind {
            Kind::Http(http) => http.leader().await,
            Kind::Rpc(rpc) => rpc.leader().await,
        }
    }

    /// Returns whether the token has each permission, or `None` if ACLs are off or Consul does not
    /// say.
    pub(crate) async fn authorize(
        &self,
        permissions: &[Permission],
        datacenter: Option<&str>,
    ) -> Result<Option<Vec<bool>>, Error> {
        let allowed = match &self.kind {
            Kind::Http(http) => http.authorize(permissions, datacenter).await?,
            Kind::Rpc(rpc) => rpc.authorize(permissions, datacenter).await?,
        };
        Ok(allowed.filter(|allowed| allowed.len() == permissions.len()))
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Http(http) => http.address().fmt(f),
            Kind::Rpc(rpc) => rpc.fmt(f),
        }
    }
}
