//! Asks Consul over RPC what the token may read.

use serde_json::{Value, json};

use super::call::{self, CallError};
use super::{Rpc, wait_for_connection};
use crate::error::Error;
use crate::permission::{Authorization, Permission};
use crate::query::time_limit;
use crate::refusal::Refusal;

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
        let body = match caller.body(reply, || "the right to read".to_owned()) {
            Err(CallError {
                refusal: Some(Refusal::AclsDisabled | Refusal::UnknownMethod),
                ..
            }) => return Ok(None),
            body => body?,
        };
        let authorizations = call::parse::<Vec<Authorization>>(&body).ok();
        Ok(authorizations.map(|list| list.iter().map(|it| it.allow).collect()))
    }
}
