//! Asks Consul over HTTP what the token may read.

use bytes::Bytes;
use hyper::{Method, StatusCode};
use percent_encoding::utf8_percent_encode;
use serde_json::Value;

use super::{Http, PATH};
use crate::error::Error;
use crate::permission::{Authorization, Permission};

impl Http {
    pub(crate) async fn authorize(
        &self,
        permissions: &[Permission],
        datacenter: Option<&str>,
    ) -> Result<Option<Vec<bool>>, Error> {
        let parameters = Vec::from_iter(datacenter.map(|name| ("dc", name.to_owned())));
        let url = self.url("internal/acl/authorize", parameters);
        let body = Value::from_iter(permissions.iter().map(|it| self.scoped(it))).to_string();
        let response = self.call(Method::POST, url, body.into()).await?;
        // With ACLs off, the response is a 401. A proxy in front of Consul may respond with
        // anything.
        let Ok(authorizations) = serde_json::from_slice::<Vec<Authorization>>(response.body())
        else {
            return Ok(None);
        };
        let mut allowed =
            Vec::from_iter(authorizations.iter().map(|authorization| authorization.allow));

        // An agent answers from the policies that it has cached. Reading a key checks with the
        // servers.
        let mut keys = permissions.iter().zip(&mut allowed).filter(|(_, allowed)| **allowed);
        if let Some((Permission::Prefix(key) | Permission::Key(key), allowed)) = keys.next_back() {
            let url = self.url(&format!("kv/{}", utf8_percent_encode(key, PATH)), Vec::new());
            let response = self.call(Method::GET, url, Bytes::new()).await?;
            *allowed = response.status() != StatusCode::FORBIDDEN;
        }
        Ok(Some(allowed))
    }

    fn scoped(&self, permission: &Permission) -> Value {
        let mut request = permission.request();
        for (field, name) in self.scopes() {
            request[field] = name.into();
        }
        request
    }

    /// Returns the namespace and the partition that are set, each with its field in a request's body.
    pub(super) fn scopes(&self) -> impl Iterator<Item = (&str, &str)> {
        let scopes = [("Namespace", &self.config.namespace), ("Partition", &self.config.partition)];
        scopes.into_iter().filter_map(|(field, name)| Some((field, name.as_deref()?)))
    }
}
