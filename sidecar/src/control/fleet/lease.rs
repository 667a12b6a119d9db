//! A Consul session that is opened on first use, and reopened whenever Consul has ended it.

use std::sync::Mutex;
use std::time::Duration;

use serin_consul::{Client, Error, Operation, Session};

use crate::control::{KvLayout, SessionNode};
use crate::util::lock;

pub(crate) struct Lease {
    client: Client,
    name: String,
    node: SessionNode,
    ttl: Duration,
    session: Mutex<Option<Session>>,
}

impl Lease {
    pub(crate) fn new(store: &KvLayout, name: String) -> Self {
        let (client, node) = (store.client.clone(), store.session_node.clone());
        Self { client, name, node, ttl: Session::TTL, session: Mutex::default() }
    }

    pub(super) fn lasting(self, ttl: Duration) -> Self {
        Self { ttl, ..self }
    }

    pub(crate) async fn session(&self) -> Result<Session, Error> {
        let known = lock(&self.session).clone();
        match known {
            Some(session) => Ok(session),
            None => {
                let node = self.choose_node().await?;
                let session =
                    self.client.open_session_on(node.as_deref(), &self.name, self.ttl).await?;
                Ok(lock(&self.session).get_or_insert(session).clone())
            }
        }
    }

    pub(crate) fn owns(&self, session: &Session) -> bool {
        lock(&self.session).as_ref() == Some(session)
    }

    async fn choose_node(&self) -> Result<Option<String>, Error> {
        Ok(match &self.node {
            SessionNode::Own => None,
            SessionNode::AnyOf(names) => fastrand::choice(names).cloned(),
            SessionNode::AnyServer => {
                let servers = self.client.watch_service("consul").next().await?;
                fastrand::choice(servers).map(|server| server.node)
            }
        })
    }

    /// Sets a key that Consul deletes when the session ends.
    pub(crate) async fn set(&self, key: String, value: Vec<u8>) -> Result<(), Error> {
        let session = self.session().await?;
        self.client.transact(&[Operation::LockKey { key, value, session }]).await
    }

    /// Renews the session, and returns whether it is still alive.
    pub(crate) async fn renew(&self) -> Result<bool, Error> {
        let Some(session) = lock(&self.session).clone() else { return Ok(false) };
        let lives = self.client.renew_session(&session).await?;
        lock(&self.session).take_if(|known| !lives && *known == session);
        Ok(lives)
    }

    /// Closes the session. If that fails, the session expires later.
    pub(crate) async fn end(&self) {
        let session = lock(&self.session).take();
        if let Some(session) = session {
            let _ = self.client.close_session(&session).await;
        }
    }
}
