//! The client, which starts watches and makes single calls.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::error::{ConfigError, Error};
use crate::http::HttpConfig;
use crate::operation::Operation;
use crate::query::{LONG_WAIT, Query};
use crate::records::{Instance, KvEntry, Registration};
use crate::rotation::RotatingTransport;
use crate::rpc::{RpcConfig, RpcOptions, Server};
use crate::session::{Locks, Session, SessionCall};
use crate::transport::{Data, Settings};
use crate::watch::{ConnectionBudget, Reader, TreeWatch, Watch};

/// A Consul client. Clones share their connections. `Display` shows Consul's address.
///
/// The client reloads its token and TLS files when they change.
#[derive(Clone)]
pub struct Client {
    pub(crate) transport: RotatingTransport,
    /// Only HTTP has a budget, because only HTTP needs a connection for each blocked query.
    budget: Option<Arc<ConnectionBudget>>,
}

impl Client {
    /// A client of the HTTP API. Reads the token and TLS files, but does not connect yet.
    pub fn http(config: HttpConfig) -> Result<Self, ConfigError> {
        let budget = Arc::new(ConnectionBudget::new(config.blocking_queries.into()));
        Self::new(Settings::Http(config), Some(budget))
    }

    /// A client of the servers' RPC port. Reads the token and TLS files, but does not connect yet.
    ///
    /// It follows `servers` as they change. A call waits until a first one is listed.
    pub fn rpc(
        config: RpcConfig,
        servers: watch::Receiver<Vec<Server>>,
    ) -> Result<Self, ConfigError> {
        Self::rpc_with(config, RpcOptions::default(), servers)
    }

    /// Like [`rpc`](Self::rpc), with further settings.
    pub fn rpc_with(
        config: RpcConfig,
        options: RpcOptions,
        servers: watch::Receiver<Vec<Server>>,
    ) -> Result<Self, ConfigError> {
        Self::new(Settings::Rpc(config, options, servers), None)
    }

    fn new(settings: Settings, budget: Option<Arc<ConnectionBudget>>) -> Result<Self, ConfigError> {
        Ok(Self { transport: RotatingTransport::new(settings)?, budget })
    }

    /// Watches the keys that start with `prefix`, sorted by key. A leading `/` is ignored.
    pub fn watch_keys(&self, prefix: &str) -> Watch<Vec<KvEntry>> {
        let prefix = prefix.trim_start_matches('/').to_owned();
        self.watch(Query::Keys { prefix })
    }

    /// Like [`watch_keys`](Self::watch_keys), for keys under a prefix that is already watched.
    ///
    /// It makes fewer requests while nothing changes, but it may take a minute to notice that a
    /// parent folder was deleted.
    pub fn watch_inner_keys(&self, prefix: &str) -> Watch<Vec<KvEntry>> {
        let mut watch = self.watch_keys(prefix);
        watch.set_wait(LONG_WAIT);
        watch
    }

    /// Like [`watch_keys`](Self::watch_keys), for a folder that may hold many folders of keys.
    /// `prefix` ends in a slash.
    pub fn watch_tree(&self, prefix: &str) -> TreeWatch {
        TreeWatch::new(self.watch_keys(prefix), prefix.trim_start_matches('/').to_owned())
    }

    /// Watches the sorted names of the keys and folders that are directly in a folder. Each name
    /// starts with `prefix`, and a folder's ends in a slash.
    pub fn watch_names(&self, prefix: &str) -> Watch<Vec<String>> {
        self.watch(Query::Folders { prefix: prefix.trim_start_matches('/').to_owned() })
    }

    /// Watches a service's instances, healthy or not, sorted by datacenter, node and ID.
    ///
    /// Consul ignores the case of `name`, so `web` also finds the instances of `Web`.
    pub fn watch_service(&self, name: &str) -> Watch<Vec<Instance>> {
        let name = name.to_owned();
        self.watch(Query::Service { name, datacenter: None })
    }

    /// Like [`watch_service`](Self::watch_service), in another datacenter.
    pub fn watch_service_in(&self, name: &str, datacenter: &str) -> Watch<Vec<Instance>> {
        let (name, datacenter) = (name.to_owned(), Some(datacenter.to_lowercase()));
        self.watch(Query::Service { name, datacenter })
    }

    /// Like [`watch_service`](Self::watch_service), with each instance's kind of service.
    /// With no `datacenter`, it reads the client's own.
    pub fn watch_registrations(
        &self,
        name: &str,
        datacenter: Option<&str>,
    ) -> Watch<Vec<Registration>> {
        let (name, datacenter) = (name.to_owned(), datacenter.map(str::to_lowercase));
        self.watch(Query::Service { name, datacenter })
    }

    /// Watches the names of all services, each with the sorted tags of its instances.
    ///
    /// Names and tags are spelled as they were registered, so `Web` and `web` are two entries.
    /// The list includes sidecar proxies and gateways, and does not tell them from other services.
    pub fn watch_catalog(&self) -> Watch<BTreeMap<String, Vec<String>>> {
        self.watch(Query::Catalog)
    }

    fn watch<T: Data>(&self, query: Query) -> Watch<T> {
        let reader = Reader::new(self.transport.clone(), self.budget.clone(), query.clone());
        Watch::new(reader, query)
    }

    /// Applies all the operations or none. Consul accepts at most 64 in one transaction.
    ///
    /// A transaction is never retried. After a timeout or a broken connection, it may or may not
    /// have taken effect.
    pub async fn transact(&self, operations: &[Operation]) -> Result<(), Error> {
        self.transport.current().await?.transact(operations).await
    }

    /// Opens a session. Over HTTP it belongs to the agent's node, and over RPC to this member's.
    pub async fn open_session(&self, name: &str) -> Result<Session, Error> {
        self.open_session_on(None, name, Session::TTL).await
    }

    /// Like [`open_session`](Self::open_session), but the session belongs to `node` if one is named.
    /// A client that has joined no cluster needs this, since a session's node must be in the catalog.
    ///
    /// `ttl` may be 10 s to a day. Consul ends the session when it has not been renewed for up to
    /// twice as long.
    pub async fn open_session_on(
        &self,
        node: Option<&str>,
        name: &str,
        ttl: Duration,
    ) -> Result<Session, Error> {
        let call = SessionCall::Open { name, node, ttl };
        let session = self.transport.current().await?.session(call).await?;
        session.ok_or_else(|| Error::Unexpected("no ID of the session".into()))
    }

    /// Returns the session that has locked the key. Unlike a refused lock, this is no Raft write.
    pub async fn lock_holder(&self, key: &str) -> Result<Option<Session>, Error> {
        let key = key.trim_start_matches('/');
        let Locks(mut locks) = self.watch(Query::Keys { prefix: key.to_owned() }).next().await?;
        Ok(locks.remove(key).flatten())
    }

    /// Renews a session, and returns whether it still exists.
    pub async fn renew_session(&self, session: &Session) -> Result<bool, Error> {
        Ok(self.transport.current().await?.session(SessionCall::Renew(session)).await?.is_some())
    }

    /// Ends the session now, which deletes the keys that it has locked.
    pub async fn close_session(&self, session: &Session) -> Result<(), Error> {
        self.transport.current().await?.session(SessionCall::Close(session)).await.map(drop)
    }

    /// Deletes the token that a [`Login`](crate::Login) gave, if there is one. The client and its
    /// clones do not log in again.
    pub async fn log_out(&self) -> Result<(), Error> {
        self.transport.log_out().await
    }

    /// Returns the address of the servers' leader, if they have one.
    pub async fn leader(&self) -> Result<Option<String>, Error> {
        Ok(Some(self.transport.current().await?.leader().await?)
            .filter(|address| !address.is_empty()))
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.transport.fmt(f)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({self})")
    }
}
