//! The handle that starts watches, and the one place that picks a transport.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use tokio::sync::watch;

use crate::http::{FromJson, Http};
use crate::query::{Block, Query, Reply};
use crate::rpc::{FromRpc, Rpc};
use crate::watch::Crowd;
use crate::{
    ConfigError, Error, HttpConfig, Instance, KvEntry, Operation, RpcConfig, Server, Watch,
};

/// Data that every transport can decode.
pub(crate) trait Data: FromRpc + FromJson + Hash + Send + 'static {}

impl<T: FromRpc + FromJson + Hash + Send + 'static> Data for T {}

/// A Consul client. Clones share their connections. It displays as its address.
#[derive(Clone)]
pub struct Client {
    transport: Arc<Transport>,
    /// Only HTTP needs a connection for each blocked query.
    pub(crate) crowd: Option<Arc<Crowd>>,
}

enum Transport {
    Http(Box<Http>),
    Rpc(Box<Rpc>),
}

impl Client {
    /// A client of the HTTP API. Reads the token and TLS files, but does not connect yet.
    pub fn http(config: HttpConfig) -> Result<Self, ConfigError> {
        let transport = Arc::new(Transport::Http(Box::new(Http::new(config)?)));
        Ok(Self { transport, crowd: Some(Arc::default()) })
    }

    /// A client of the servers' RPC port. Reads the token and TLS files, but does not connect yet.
    ///
    /// It follows `servers` as they change. A call waits until a first one is listed.
    pub fn rpc(
        config: RpcConfig,
        servers: watch::Receiver<Vec<Server>>,
    ) -> Result<Self, ConfigError> {
        let transport = Arc::new(Transport::Rpc(Box::new(Rpc::new(config, servers)?)));
        Ok(Self { transport, crowd: None })
    }

    /// Watches the keys that start with `prefix`, sorted by key. A leading `/` is ignored.
    pub fn watch_keys(&self, prefix: &str) -> Watch<Vec<KvEntry>> {
        let prefix = prefix.trim_start_matches('/').to_owned();
        Watch::new(self.clone(), Query::Keys { prefix })
    }

    /// Watches a service's instances, healthy or not, sorted by datacenter, node and ID.
    pub fn watch_service(&self, name: &str) -> Watch<Vec<Instance>> {
        let name = name.to_owned();
        Watch::new(self.clone(), Query::Service { name, datacenter: None })
    }

    /// Like [`watch_service`](Self::watch_service), in another datacenter.
    pub fn watch_service_in(&self, name: &str, datacenter: &str) -> Watch<Vec<Instance>> {
        let (name, datacenter) = (name.to_owned(), Some(datacenter.to_lowercase()));
        Watch::new(self.clone(), Query::Service { name, datacenter })
    }

    /// Watches the names of all services, each with the sorted tags of its instances.
    pub fn watch_catalog(&self) -> Watch<BTreeMap<String, Vec<String>>> {
        Watch::new(self.clone(), Query::Catalog)
    }

    /// Applies all the operations or none. Consul takes at most 64.
    ///
    /// It is never retried. After a time-out or a broken connection it may have taken effect.
    pub async fn transact(&self, operations: &[Operation]) -> Result<(), Error> {
        match &*self.transport {
            Transport::Http(http) => http.transact(operations).await,
            Transport::Rpc(rpc) => rpc.transact(operations).await,
        }
    }

    pub(crate) async fn read<T: Data>(
        &self,
        query: &Query,
        block: Option<Block>,
    ) -> Result<Reply<T>, Error> {
        match &*self.transport {
            Transport::Http(http) => http.read(query, block).await,
            Transport::Rpc(rpc) => rpc.read(query, block).await,
        }
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.transport {
            Transport::Http(http) => http.address().fmt(f),
            Transport::Rpc(rpc) => rpc.fmt(f),
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({self})")
    }
}
