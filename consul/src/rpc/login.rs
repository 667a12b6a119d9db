//! Logs in and out over RPC.

use serde_json::json;

use super::call::{self, Caller};
use super::{Rpc, wait_for_connection};
use crate::error::Error;
use crate::login::{Attempt, Token};
use crate::query::time_limit;

impl Rpc {
    pub(crate) async fn log_in(&self, attempt: &Attempt<'_>) -> Result<Token, Error> {
        let with_token = |token| Caller { token, ..self.caller.clone() };
        // Consul refuses a login that comes with a token.
        let request = with_token(None).request("ACL.Login", json!({"Auth": attempt.parameters()}));
        let (connection, _) = wait_for_connection(&mut self.selection()).await?;
        let reply = connection.call(request, time_limit(None)).await?;
        // A caller keeps its token out of errors, and here the secret is the bearer token.
        call::parse(&with_token(Some(attempt.bearer_token.clone())).body(reply, Attempt::needs)?)
    }

    pub(crate) async fn log_out(&self) -> Result<(), Error> {
        self.call_once(self.caller.request("ACL.Logout", json!({})), String::new).await.map(drop)
    }
}
