//! Passes each call to the HTTP transport or the RPC transport.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use crate::backoff::RateLimitBackoff;
use crate::catalog::{Change, Listed, NodeRecord};
use crate::credentials::CredentialFiles;
use crate::error::{ConfigError, Error};
use crate::http::{FromJson, Http, HttpConfig};
use crate::login::{Attempt, Login, Token};
use crate::operation::Operation;
use crate::permission::{AclFiltered, Permission};
use crate::query::{Block, Query, Reply};
use crate::refusal::Refusal;
use crate::rpc::{Follower, FromRpc, Rpc, RpcConfig, RpcOptions, Server, Subscription};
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
    /// Consul limits writes apart from reads.
    write_limit: RateLimitBackoff,
    is_token_unknown: AtomicBool,
}

/// The state that the ACL checks of all watches share. New credentials start with a new one.
pub(crate) struct AuthorizeState {
    pub(crate) permits: Semaphore,
    /// When each datacenter last declined to say which permissions the token has, as it does with
    /// ACLs off.
    pub(crate) unanswered_at: Mutex<HashMap<Option<String>, Instant>>,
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

    pub(crate) fn login(&self) -> Option<&Login> {
        match self {
            Self::Http(config) => config.login.as_ref(),
            Self::Rpc(_, options, _) => options.login.as_ref(),
        }
    }

    /// Reads the files, but does not connect yet. `login_token` comes from an auth method.
    pub(crate) fn build(&self, login_token: Option<&str>) -> Result<Transport, ConfigError> {
        let kind = match self {
            Self::Http(config) => Kind::Http(Box::new(Http::new(config.with_token(login_token))?)),
            Self::Rpc(config, options, servers) => {
                let mut config = config.clone();
                if options.login.is_some() {
                    config.agent_token = config.agent_token.or(config.token);
                    (config.token, config.token_file) = (login_token.map(str::to_owned), None);
                }
                Kind::Rpc(Box::new(Rpc::new(config, options, servers.clone())?))
            }
        };
        let authorize_state = AuthorizeState {
            permits: Semaphore::new(MAX_AUTHORIZE_CALLS),
            unanswered_at: Mutex::default(),
        };
        let (write_limit, is_token_unknown) = Default::default();
        Ok(Transport { kind, authorize_state, write_limit, is_token_unknown })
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
        let outcome = match &self.kind {
            Kind::Http(http) => http.read(query, block).await,
            Kind::Rpc(rpc) => rpc.read(query, block, subscription).await,
        };
        if let Err(Error::Denied { message, .. }) = &outcome
            && Refusal::classify(message) == Refusal::UnknownToken
        {
            self.is_token_unknown.store(true, Ordering::Relaxed);
        }
        outcome
    }

    /// Returns whether Consul has said, since the last call, that it does not know the token.
    pub(crate) fn take_token_unknown(&self) -> bool {
        self.is_token_unknown.swap(false, Ordering::Relaxed)
    }

    /// Returns whether every change of a service is known to raise its index. In Consul 1.7, the
    /// change of a check that still has the service's former name does not.
    pub(crate) fn has_exact_indexes(&self) -> bool {
        matches!(&self.kind, Kind::Http(http) if http.is_recent.load(Ordering::Relaxed))
    }

    /// Returns the server that answers stale reads, if it is known to have every write up to `index`.
    pub(crate) fn follower_at(&self, index: u64) -> Option<Follower> {
        match &self.kind {
            // Each request may reach another server.
            Kind::Http(_) => None,
            Kind::Rpc(rpc) => rpc.follower_at(index),
        }
    }

    pub(crate) async fn transact(&self, operations: &[Operation]) -> Result<(), Error> {
        match &self.kind {
            Kind::Http(http) => self.write(http.transact(operations)).await,
            Kind::Rpc(rpc) => self.write(rpc.transact(operations)).await,
        }
    }

    /// Returns the session, if it exists after the call.
    pub(crate) async fn session(&self, call: SessionCall<'_>) -> Result<Option<Session>, Error> {
        match &self.kind {
            Kind::Http(http) => self.write(http.session(call)).await,
            Kind::Rpc(rpc) => self.write(rpc.session(call)).await,
        }
    }

    pub(crate) async fn read_node(&self, node: &str, token: Option<&str>) -> Result<Listed, Error> {
        self.servers()?.read_node(node, token).await
    }

    pub(crate) async fn write_node(
        &self,
        node: &NodeRecord,
        change: &Change,
        token: Option<&str>,
    ) -> Result<(), Error> {
        self.write(self.servers()?.write_node(node, change, token)).await
    }

    /// Behind the HTTP API is an agent, which keeps its own node.
    fn servers(&self) -> Result<&Rpc, Error> {
        match &self.kind {
            Kind::Http(_) => Err(Error::Unexpected("a node is registered only over RPC".into())),
            Kind::Rpc(rpc) => Ok(rpc),
        }
    }

    /// Makes a write, after any pause that Consul's rate limit has caused.
    async fn write<T>(&self, write: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        self.write_limit.wait(None).await?;
        write.await.inspect_err(|error| {
            if let Error::RateLimited(cause) = error {
                self.write_limit.record(None, cause, None);
            }
        })
    }

    pub(crate) async fn log_in(&self, attempt: &Attempt<'_>) -> Result<Token, Error> {
        match &self.kind {
            Kind::Http(http) => http.log_in(attempt).await,
            Kind::Rpc(rpc) => rpc.log_in(attempt).await,
        }
    }

    /// Deletes this transport's token, which must be from a login.
    pub(crate) async fn log_out(&self) -> Result<(), Error> {
        match &self.kind {
            Kind::Http(http) => http.log_out().await,
            Kind::Rpc(rpc) => rpc.log_out().await,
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
