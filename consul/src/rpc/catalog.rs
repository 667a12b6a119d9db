//! Reads and writes one node's records in the catalog.

use serde::Deserialize;
use serde_json::{Value, json};

use super::Rpc;
use super::call::{self, Caller};
use crate::catalog::{Change, CheckRecord, Listed, NodeRecord};
use crate::error::Error;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    node_services: Option<Listed>,
    health_checks: Option<Vec<CheckRecord>>,
}

impl Rpc {
    pub(crate) async fn read_node(&self, node: &str, token: Option<&str>) -> Result<Listed, Error> {
        let ask = async |method| {
            let arguments = json!({"Node": node, "AllowStale": true});
            let needs = || format!("node:read on {node:?}, and service:read on its services");
            call::parse::<Reply>(&self.call_with(token, method, arguments, needs).await?)
        };
        let listed = ask("Catalog.NodeServices").await?.node_services.unwrap_or_default();
        let checks = ask("Health.NodeChecks").await?.health_checks.unwrap_or_default();
        Ok(Listed { checks, ..listed })
    }

    pub(crate) async fn write_node(
        &self,
        node: &NodeRecord,
        change: &Change,
        token: Option<&str>,
    ) -> Result<(), Error> {
        let NodeRecord { id, name, address, tagged_addresses, meta, locality } = node;
        // A service's token may not change the node, but the node is created if it is missing.
        let register = |service: Value, checks: &[CheckRecord]| {
            let on_node = |check| {
                let mut check = json!(check);
                check["Node"] = name.as_str().into();
                check
            };
            let arguments = json!({
                "ID": id, "Node": name, "Address": address, "TaggedAddresses": tagged_addresses,
                "NodeMeta": meta, "Locality": locality, "SkipNodeUpdate": *change != Change::Node,
                "Service": service, "Checks": Value::from_iter(checks.iter().map(on_node)),
            });
            ("Catalog.Register", arguments)
        };
        let remove = |field: &str, id| ("Catalog.Deregister", json!({"Node": name, field: id}));
        let (method, arguments) = match change {
            Change::Node => register(Value::Null, &[]),
            Change::Service(service, checks) => register(json!(service), checks),
            Change::Check(check) => register(Value::Null, std::slice::from_ref(check)),
            Change::RemoveService(id) => remove("ServiceID", id),
            Change::RemoveCheck(id) => remove("CheckID", id),
        };
        let needs = || match change {
            Change::Service(service, _) => format!("service:write on {:?}", service.name),
            Change::Check(check) if !check.service_id.is_empty() => {
                format!("service:write on the service of {:?}", check.service_id)
            }
            _ => format!("node:write on {name:?}"),
        };
        self.call_with(token, method, arguments, needs).await.map(drop)
    }

    /// With no `token`, the call has the client's own.
    async fn call_with(
        &self,
        token: Option<&str>,
        method: &str,
        arguments: Value,
        needs: impl FnOnce() -> String,
    ) -> Result<Vec<u8>, Error> {
        let Caller { datacenter, token: own } = self.caller.clone();
        let caller = Caller { datacenter, token: token.map(str::to_owned).or(own) };
        self.call_as(&caller, caller.request(method, arguments), needs).await
    }
}
