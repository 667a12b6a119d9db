//! The URL of each query.

use std::fmt::Write;

use percent_encoding::utf8_percent_encode;

use super::{COMPONENT, Http, PATH};
use crate::query::{Block, NO_INSTANCE, Query, SHORT_WAIT, Table, UNUSED_NAME};

impl Http {
    pub(super) fn target(&self, query: &Query, block: Option<Block>) -> String {
        let mut parameters = Vec::from_iter(query.datacenter().map(|name| ("dc", name.to_owned())));
        let mut set = |name, value: &str| parameters.push((name, value.to_owned()));
        let keys = |prefix| format!("kv/{}", utf8_percent_encode(prefix, PATH));
        let service = |name| format!("health/service/{}", utf8_percent_encode(name, COMPONENT));
        let path = match query {
            Query::Keys { prefix } => {
                set("recurse", "true");
                keys(prefix)
            }
            Query::Folders { prefix } => {
                set("keys", "true");
                set("separator", "/");
                keys(prefix)
            }
            Query::Service { name, .. } => service(name),
            Query::ServiceIndex { name, .. } => {
                set("filter", NO_INSTANCE);
                service(name)
            }
            Query::Catalog => "catalog/services".to_owned(),
            Query::Table { table: Table::ServicesIndex, .. } => {
                set("node-meta", &format!("{UNUSED_NAME}:{UNUSED_NAME}"));
                "catalog/services".to_owned()
            }
            Query::Table { table: Table::ChecksIndex, .. } => format!("health/node/{UNUSED_NAME}"),
        };
        match block {
            None => set("consistent", "true"),
            Some(block) => {
                if block.waits() {
                    set("index", &block.index.to_string());
                    set("wait", &format!("{}ms", block.wait.as_millis()));
                }
                if self.lets_a_follower_answer(query, block) {
                    set("stale", "true");
                    if matches!(query, Query::ServiceIndex { is_cached: true, .. }) {
                        set("cached", "true");
                    }
                }
            }
        }
        self.url(&path, parameters)
    }

    /// Only the end of its wait shows that a call for keys is blocked on a follower that lags, so
    /// a long one goes to the leader. Other calls are cross-checked.
    fn lets_a_follower_answer(&self, query: &Query, block: Block) -> bool {
        let is_unchecked = query.is_of_keys() && block.wait > SHORT_WAIT;
        !is_unchecked && !self.config.max_stale.is_zero()
    }

    pub(super) fn url(&self, path: &str, mut parameters: Vec<(&str, String)>) -> String {
        parameters.extend(self.config.namespace.clone().map(|name| ("ns", name)));
        parameters.extend(self.config.partition.clone().map(|name| ("partition", name)));
        let mut target = format!("{}/v1/{path}", self.address().path_prefix());
        for (position, (name, value)) in parameters.iter().enumerate() {
            let separator = if position == 0 { '?' } else { '&' };
            let _ = write!(target, "{separator}{name}={}", utf8_percent_encode(value, COMPONENT));
        }
        target
    }
}
