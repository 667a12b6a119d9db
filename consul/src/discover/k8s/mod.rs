//! `provider=k8s` finds the ready pods that match selectors.

mod access;
mod kubeconfig;
mod pod;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;

use serde::Deserialize;

use self::access::Access;
use self::pod::Pod;
use super::environment::Environment;
use super::fetch::{encode, form};
use super::settings::Settings;
use super::{DiscoverError, JoinTargetError};

#[derive(Clone)]
pub(super) struct Search {
    kubeconfig: Option<String>,
    namespace: String,
    label_selector: String,
    field_selector: String,
    host_network: bool,
}

#[derive(Deserialize)]
struct PodList {
    metadata: ListMetadata,
    items: Option<Vec<Pod>>,
}

#[derive(Deserialize)]
struct ListMetadata {
    #[serde(default, rename = "continue")]
    next: String,
}

impl Search {
    pub(super) fn new(mut settings: Settings) -> Result<Self, JoinTargetError> {
        let flag = |text: &str| match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => Some(true),
            "false" | "f" | "0" => Some(false),
            _ => None,
        };
        let search = Self {
            kubeconfig: settings.get("kubeconfig"),
            namespace: settings.get("namespace").unwrap_or_else(|| "default".to_owned()),
            label_selector: settings.get("label_selector").unwrap_or_default(),
            field_selector: settings.get("field_selector").unwrap_or_default(),
            host_network: settings.read("host_network", "must be true or false", flag)?
                == Some(true),
        };
        settings.finish()?;
        Ok(search)
    }

    pub(super) async fn find(&self, env: &Environment) -> Result<Vec<SocketAddr>, DiscoverError> {
        let access = Access::find(self.kubeconfig.as_deref(), env)?;
        let mut found = Vec::new();
        let mut next = String::new();
        loop {
            let query = form(&[
                ("labelSelector", &self.label_selector),
                ("fieldSelector", &self.field_selector),
                ("limit", "500"),
                ("continue", &next),
            ]);
            let path = format!("/api/v1/namespaces/{}/pods?{query}", encode(&self.namespace));
            let page: PodList = access.get(&path)?.json().await?;
            let pods = page.items.iter().flatten();
            found.extend(pods.filter_map(|pod| pod.address(self.host_network)));
            next = page.metadata.next;
            if next.is_empty() {
                return Ok(found);
            }
        }
    }
}
