//! Transactions over HTTP.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::{Method, StatusCode};
use serde_json::{Value, json};

use super::Http;
use crate::error::Error;
use crate::operation::Operation;
use crate::query::time_limit;
use crate::refusal::rollback_error;

impl Http {
    pub(crate) async fn transact(&self, operations: &[Operation]) -> Result<(), Error> {
        let body =
            operations.iter().map(|it| self.scoped_operation(it)).collect::<Value>().to_string();
        let request = self.build_request(Method::PUT, self.url("txn", Vec::new()), body.into())?;
        // This uses a new connection. If an idle one broke, we could not tell whether Consul had
        // applied the transaction.
        let send =
            async { Ok::<_, Error>(self.pool.send(self.pool.connect().await?, request).await?) };
        let limit = time_limit(None);
        let response =
            tokio::time::timeout(limit, send).await.map_err(|_| Error::Timeout(limit))??;

        let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let needs = Operation::permissions_for(operations);
        match (response.status(), reply["Errors"][0]["What"].as_str()) {
            (StatusCode::OK, _) if reply.get("Results").is_some() => Ok(()),
            (StatusCode::OK, _) => Err(Error::Unexpected("no results of the transaction".into())),
            (StatusCode::CONFLICT, Some(cause)) => {
                Err(rollback_error(self.excerpt(cause.as_bytes()), needs))
            }
            _ => Err(self.error_from(needs, &response)),
        }
    }

    /// A transaction takes the namespace and the partition from each operation, and not from its URL.
    fn scoped_operation(&self, operation: &Operation) -> Value {
        let mut encoded = encode(operation);
        let scopes = [("Namespace", &self.config.namespace), ("Partition", &self.config.partition)];
        for (field, name) in
            scopes.iter().filter_map(|(field, name)| Some((*field, name.as_deref()?)))
        {
            // A node has no namespace.
            let parts = ["/KV", "/Service/Service", "/Node/Node"];
            for part in parts.into_iter().take(if field == "Partition" { 3 } else { 2 }) {
                encoded.pointer_mut(part).into_iter().for_each(|part| part[field] = name.into());
            }
        }
        encoded
    }
}

fn encode(operation: &Operation) -> Value {
    match operation {
        Operation::SetKey { key, value } => {
            json!({"KV": {"Verb": "set", "Key": key, "Value": STANDARD.encode(value)}})
        }
        Operation::CheckKey { key, index: None } => {
            json!({"KV": {"Verb": "check-not-exists", "Key": key}})
        }
        Operation::CheckKey { key, index } => {
            json!({"KV": {"Verb": "check-index", "Key": key, "Index": index}})
        }
        Operation::SwapKey { key, value, index } => {
            let (value, index) = (STANDARD.encode(value), index.unwrap_or(0));
            json!({"KV": {"Verb": "cas", "Key": key, "Value": value, "Index": index}})
        }
        Operation::LockKey { key, value, session } => {
            let value = STANDARD.encode(value);
            json!({"KV": {"Verb": "lock", "Key": key, "Value": value, "Session": session.0}})
        }
        Operation::DeleteKey { key } => json!({"KV": {"Verb": "delete", "Key": key}}),
        Operation::DeleteKeys { prefix } => json!({"KV": {"Verb": "delete-tree", "Key": prefix}}),
        Operation::SetNode { node, address } => {
            json!({"Node": {"Verb": "set", "Node": {"Node": node, "Address": address}}})
        }
        Operation::DeleteNode { node } => {
            json!({"Node": {"Verb": "delete", "Node": {"Node": node}}})
        }
        Operation::SetService { node, service, id, port } => {
            let service = json!({"ID": id, "Service": service, "Port": port});
            json!({"Service": {"Verb": "set", "Node": node, "Service": service}})
        }
    }
}
