//! Asks Consul over RPC what the token may read.

use serde_json::{Value, json};

use super::{Rpc, call, wait_for_connection};
use crate::error::Error;
use crate::permission::{Authorization, Permission};
use crate::query::time_limit;

/// The refusals of a server that has no rulings to give.
const NO_RULINGS: [&str; 3] = ["ACL support disabled", "legacy mode", "can't find"];

impl Rpc {
    pub(crate) async fn authorize(
        &self,
        permissions: &[Permission],
        datacenter: Option<&str>,
    ) -> Result<Option<Vec<bool>>, Error> {
        let mut caller = self.caller.clone();
        if let Some(datacenter) = datacenter {
            datacenter.clone_into(&mut caller.datacenter);
        }
        let requests = Value::from_iter(permissions.iter().map(Permission::request));
        let request = caller.request("ACL.Authorize", json!({"Requests": requests}));
        let (connection, _) = wait_for_connection(&mut self.selection()).await?;
        let reply = connection.call(request, time_limit(None)).await?;
        let (refusal, _) = call::split(&reply)?;
        if NO_RULINGS.iter().any(|phrase| refusal.contains(phrase)) {
            return Ok(None);
        }
        let body = caller.body(reply, || "the right to read".to_owned())?;
        let authorizations = call::parse::<Vec<Authorization>>(&body).ok();
        Ok(authorizations.map(|authorizations| {
            authorizations.iter().map(|authorization| authorization.allow).collect()
        }))
    }
}
