//! Transactions over HTTP.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::{Method, StatusCode};
use serde_json::{Value, json};

use super::Http;
use crate::error::Error;
use crate::operation::Operation;
use crate::refusal::rollback_error;

impl Http {
    pub(crate) async fn transact(&self, operations: &[Operation]) -> Result<(), Error> {
        let body =
            operations.iter().map(|it| encode_in(it, self.scopes())).collect::<Value>().to_string();
        let request = self.build_request(Method::PUT, self.url("txn", Vec::new()), body.into())?;
        let response = self.send_once(request).await?;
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
}

/// A transaction takes the namespace and the partition from each operation, and not from its URL.
fn encode_in<'s>(operation: &Operation, scopes: impl Iterator<Item = (&'s str, &'s str)>) -> Value {
    let mut encoded = encode(operation);
    for (field, name) in scopes {
        // A node has a partition, but no namespace.
        let node = (field == "Partition").then_some("/Node/Node");
        for part in ["/KV", "/Service/Service"].into_iter().chain(node) {
            if let Some(part) = encoded.pointer_mut(part) {
                part[field] = name.into();
            }
        }
    }
    encoded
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gets_both_scopes_and_a_node_only_the_partition() {
        let scoped = |it| encode_in(&it, [("Namespace", "n"), ("Partition", "p")].into_iter());
        assert_eq!(
            scoped(Operation::DeleteKey { key: "k".into() }),
            json!({"KV": {"Verb": "delete", "Key": "k", "Namespace": "n", "Partition": "p"}})
        );
        assert_eq!(
            scoped(Operation::DeleteNode { node: "a".into() }),
            json!({"Node": {"Verb": "delete", "Node": {"Node": "a", "Partition": "p"}}})
        );
    }
}
