//! Reads one app from Consul, for the commands and rollouts that change it.

use serin_consul::Error;
use serin_routing::compile::{Registered, Service};
use serin_routing::edit::AppSnapshot;
use serin_routing::text::did_you_mean;

use super::KvLayout;

impl KvLayout {
    /// Reads the app's keys but not its instances, so every version appears to be down.
    pub(crate) async fn read_app_keys(&self, app: &str) -> Result<AppSnapshot, Error> {
        let entries = self.read(&format!("{}{app}/", self.prefixes.routing)).await?;
        let is_unknown = entries.is_empty();
        let mut current = AppSnapshot::new(&self.prefixes.routing, app, entries);
        if is_unknown {
            let all = self.read_all_apps().await.unwrap_or_default();
            let apps = all
                .iter()
                .filter_map(|it| it.key.strip_prefix(&self.prefixes.routing)?.split_once('/'));
            current.hint = did_you_mean(app, apps.map(|(app, _)| app));
        }
        Ok(current)
    }

    /// Reads the app's keys and instances. Another datacenter is read only while a version is down.
    pub(crate) async fn read_app(
        &self,
        app: &str,
        allow_warning: bool,
    ) -> Result<AppSnapshot, Error> {
        let mut current = self.read_app_keys(app).await?;
        current.allow_warning = allow_warning;
        match self.read_instances(app, None).await {
            Ok(instances) => current.instances.push((app.into(), instances)),
            Err(error) => current.instances_error = Some(error.to_string()),
        }
        for datacenter in &current.now().rules.failover {
            if current.now().versions().all(|version| version.share.up || version.rules.disabled) {
                break;
            }
            let there = self.read_instances(app, Some(datacenter)).await;
            let service = Service { name: app.to_owned(), datacenter: Some(datacenter.clone()) };
            current.instances.push((service, there.unwrap_or_default()));
        }
        Ok(current)
    }

    async fn read_instances(
        &self,
        app: &str,
        datacenter: Option<&str>,
    ) -> Result<Vec<Registered>, Error> {
        let registrations = self.client.watch_registrations(app, datacenter).next().await?;
        Ok(registrations.into_iter().map(Registered::from).collect())
    }
}
