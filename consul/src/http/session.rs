//! Sessions, and the leader's address, over HTTP.

use bytes::Bytes;
use hyper::{Method, StatusCode};
use serde_json::Value;

use super::Http;
use crate::error::Error;
use crate::session::{Session, SessionCall};

impl Http {
    /// Returns the session, if it exists after the call.
    pub(crate) async fn session(&self, call: SessionCall<'_>) -> Result<Option<Session>, Error> {
        let (path, body) = match call {
            SessionCall::Open { name, node, ttl } => {
                let mut session = Session::describe(name, ttl);
                node.inspect(|node| session["Node"] = (*node).into());
                session["LockDelay"] = "0s".into();
                ("session/create".to_owned(), session.to_string().into())
            }
            SessionCall::Renew(Session(id)) => (format!("session/renew/{id}"), Bytes::new()),
            SessionCall::Close(Session(id)) => (format!("session/destroy/{id}"), Bytes::new()),
        };
        let response = self.call(Method::PUT, self.url(&path, Vec::new()), body).await?;
        match (response.status(), call) {
            (StatusCode::OK, SessionCall::Open { .. }) => {
                let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
                Ok(reply["ID"].as_str().map(|id| Session(id.to_owned())))
            }
            (StatusCode::OK, SessionCall::Renew(session)) => Ok(Some(session.clone())),
            (StatusCode::OK, SessionCall::Close(_)) => Ok(None),
            (StatusCode::NOT_FOUND, SessionCall::Renew(_)) => Ok(None),
            _ => Err(self.error_from(Session::needs(), &response)),
        }
    }

    pub(crate) async fn leader(&self) -> Result<String, Error> {
        let url = self.url("status/leader", Vec::new());
        let response = self.call(Method::GET, url, Bytes::new()).await?;
        serde_json::from_slice(response.body())
            .map_err(|_| self.error_from(String::new(), &response))
    }
}
