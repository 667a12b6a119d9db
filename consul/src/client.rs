//! The client, which starts watches and makes single calls.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use crate::acl::{AclCheck, AclFiltered};
use crate::http::FromJson;
use crate::query::{Block, Query, Reply};
use crate::rotation::Rotation;
use crate::rpc::FromRpc;
use crate::session::{Session, SessionCall};
use crate::transport::{Settings, Transport};
use crate::watch::ConnectionBudget;
use crate::{
    ConfigError, Error, HttpConfig, Instance, KvEntry, Operation, Registration, RpcConfig, Server,
    Watch, lock,
};

/// Data that every transport can decode.
pub(crate) trait Data:
    FromRpc + FromJson + AclFiltered + Hash + Send + Sync + 'static
{
}

impl<T: FromRpc + FromJson + AclFiltered + Hash + Send + Sync + 'static> Data for T {}

/// A Consul client. Clones share their connections. `Display` shows Consul's address.
///
/// The client reloads its token and TLS files when they change.
#[derive(Clone)]
pub struct Client {
    /// Replaced when the credentials are.
    transport: watch::Receiver<Arc<Transport>>,
    /// Until the first call starts it: a client may be made outside a runtime.
    rotation: Arc<Mutex<Option<Rotation>>>,
    /// Set in the clone that a watch has.
    acl_check: Option<Arc<AclCheck>>,
    /// Only HTTP needs a connection for each blocked query.
    pub(crate) budget: Option<Arc<ConnectionBudget>>,
}

impl Client {
    /// A client of the HTTP API. Reads the token and TLS files, but does not connect yet.
    pub fn http(config: HttpConfig) -> Result<Self, ConfigError> {
        Self::new(Settings::Http(config), Some(Arc::default()))
    }

    /// A client of the servers' RPC port. Reads the token and TLS files, but does not connect yet.
    ///
    /// It follows `servers` as they change. A call waits until a first one is listed.
    pub fn rpc(
        config: RpcConfig,
        servers: watch::Receiver<Vec<Server>>,
    ) -> Result<Self, ConfigError> {
        Self::new(Settings::Rpc(config, servers), None)
    }

    fn new(settings: Settings, budget: Option<Arc<ConnectionBudget>>) -> Result<Self, ConfigError> {
        let (rotation, transport) = Rotation::new(settings)?;
        Ok(Self { transport, rotation: Arc::new(Mutex::new(rotation)), acl_check: None, budget })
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
        self.watch_keys(prefix).with_long_waits()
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
        let acl_check = Some(Arc::new(AclCheck::new(query.clone())));
        Watch::new(Self { acl_check, ..self.clone() }, query)
    }

    /// Applies all the operations or none. Consul accepts at most 64 in one transaction.
    ///
    /// A transaction is never retried. After a timeout or a broken connection, it may or may not
    /// have taken effect.
    pub async fn transact(&self, operations: &[Operation]) -> Result<(), Error> {
        self.transport().transact(operations).await
    }

    /// Opens a session. Over HTTP it belongs to the agent's node, and over RPC to this member's.
    pub async fn open_session(&self, name: &str) -> Result<Session, Error> {
        let session = self.transport().session(SessionCall::Open { name }).await?;
        session.ok_or_else(|| Error::Unexpected("no ID of the session".into()))
    }

    /// Renews a session, and returns whether it still exists.
    pub async fn renew_session(&self, session: &Session) -> Result<bool, Error> {
        Ok(self.transport().session(SessionCall::Renew(session)).await?.is_some())
    }

    /// Ends the session now, which deletes the keys that it has locked.
    pub async fn close_session(&self, session: &Session) -> Result<(), Error> {
        self.transport().session(SessionCall::Close(session)).await.map(drop)
    }

    /// Returns the address of the servers' leader, if they have one.
    pub async fn leader(&self) -> Result<Option<String>, Error> {
        Ok(Some(self.transport().leader().await?).filter(|address| !address.is_empty()))
    }

    /// Starts again, without blocking, when the credentials are replaced.
    pub(crate) async fn read<T: Data>(
        &self,
        query: &Query,
        block: Option<Block>,
    ) -> Result<Reply<T>, Error> {
        let acl_check = self.acl_check.as_ref().filter(|acl_check| acl_check.covers(query));
        let (mut transports, mut block) = (self.transports(), block);
        loop {
            let transport = transports.borrow_and_update().clone();
            let read = async {
                match acl_check {
                    Some(acl_check) => acl_check.read(&transport, block).await,
                    None => transport.read(query, block).await,
                }
            };
            tokio::select! {
                outcome = read => return outcome,
                Ok(()) = transports.changed() => {}
            }
            block = None;
        }
    }

    fn transport(&self) -> Arc<Transport> {
        self.transports().borrow().clone()
    }

    fn transports(&self) -> watch::Receiver<Arc<Transport>> {
        if let Some(rotation) = lock(&self.rotation).take() {
            tokio::spawn(rotation.run());
        }
        self.transport.clone()
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.transport.borrow().fmt(f)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({self})")
    }
}
