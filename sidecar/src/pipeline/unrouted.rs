//! Watches the unrouted services while a hold keeps an address that Consul no longer lists.

use std::collections::BTreeSet;
use std::time::Duration;

use serin_consul::Client;
use serin_routing::compile::Input;
use tokio::time::sleep;

use super::Event;
use super::sources::Events;
use crate::util::tasks::Tasks;

/// The most services to watch. Each costs one more watch, for up to a minute.
const MAX_SERVICES: usize = 1000;

/// These reads are only a precaution, so they must add little load to a failing Consul.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);

/// Watches the services that are not in `routed`, whose names must be in lower case.
pub(super) async fn follow(client: Client, routed: BTreeSet<String>, events: Events) {
    let (mut catalog, mut watches) = (client.watch_catalog(), Tasks::default());
    loop {
        let Ok(services) = catalog.next().await else {
            sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        let unrouted = services.into_keys().filter(|name| !routed.contains(&name.to_lowercase()));
        watches.keep(unrouted.take(MAX_SERVICES), |name| {
            service(client.clone(), name, events.clone())
        });
    }
}

async fn service(client: Client, name: String, events: Events) {
    let mut watch = client.watch_service(&name);
    while !events.is_closed() {
        match watch.next().await {
            Ok(instances) => {
                _ = events.send(Event::Input(Input::Unrouted(name.clone(), instances))).await
            }
            Err(_) => sleep(PAUSE_AFTER_FAILURE).await,
        }
    }
}
