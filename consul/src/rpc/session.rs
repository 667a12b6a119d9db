//! Sessions, and the leader's address, over RPC.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Rpc, call};
use crate::error::Error;
use crate::session::{Session, SessionCall};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Renewed {
    sessions: Option<Vec<IgnoredAny>>,
}

impl Rpc {
    /// Returns the session, if it exists after the call.
    pub(crate) async fn session(&self, call: SessionCall<'_>) -> Result<Option<Session>, Error> {
        let ask = async |method, arguments| {
            self.call_once(self.caller.request(method, arguments), Session::needs).await
        };
        match call {
            SessionCall::Open { name, node, ttl } => {
                let mut session = Session::describe(name, ttl);
                session["Node"] = node.unwrap_or(&self.node_name).into();
                let body =
                    ask("Session.Apply", json!({"Op": "create", "Session": session})).await?;
                Ok(Some(Session(call::parse(&body)?)))
            }
            SessionCall::Renew(session) => {
                let body = ask("Session.Renew", json!({"SessionID": session.0})).await?;
                let Renewed { sessions } = call::parse(&body)?;
                Ok(sessions.is_some_and(|found| !found.is_empty()).then(|| session.clone()))
            }
            SessionCall::Close(Session(id)) => {
                ask("Session.Apply", json!({"Op": "destroy", "Session": {"ID": id}})).await?;
                Ok(None)
            }
        }
    }

    pub(crate) async fn leader(&self) -> Result<String, Error> {
        let request = call::request("Status.Leader", &json!({}));
        call::parse(&self.call_once(request, String::new).await?)
    }
}
