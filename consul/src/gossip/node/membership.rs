//! Joins the pool, and joins it again after losing the servers.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serin_util::backoff::Backoff;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::{Lifecycle, Node, Shared, Sockets, sockets};
use crate::gossip::join::{JoinError, Joiner};
use crate::gossip::machine::Machine;
use crate::gossip::view::is_live_server;

/// The delay grows to 10 s, because each attempt may call a cloud provider's API.
const RETRY: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(10) };

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// The delays before each check that the join worked. A returning member first has to refute its
/// own death.
const CONFIRM_AFTER_MILLIS: [u64; 6] = [10, 50, 200, 400, 800, 1600];

pub(in crate::gossip) async fn run(shared: Arc<Shared>, sockets: Sockets, joiner: Joiner) {
    let created = Notify::new();
    let membership =
        Membership { shared: &shared, sockets: Arc::new(sockets), joiner, created: &created };
    let serve = async {
        created.notified().await;
        if let Some(node) = shared.node.get() {
            tokio::join!(
                sockets::serve_packets(&shared, node),
                sockets::serve_connections(&shared, node)
            );
        }
    };
    let stay_joined = async {
        let mut lifecycle = shared.lifecycle.subscribe();
        tokio::select! {
            _ = lifecycle.wait_for(|lifecycle| *lifecycle != Lifecycle::Running) => {}
            () = membership.stay_joined() => {}
        }
    };
    tokio::join!(serve, stay_joined);
}

struct Membership<'m> {
    shared: &'m Arc<Shared>,
    sockets: Arc<Sockets>,
    joiner: Joiner,
    created: &'m Notify,
}

impl Membership<'_> {
    async fn stay_joined(&self) {
        loop {
            let node = self.join_with_retries().await;
            self.shared.identity.send_replace(Some(self.joiner.identity(node.address.ip())));
            while self.has_servers(&node).await {}
            self.shared.identity.send_replace(None);
            tracing::warn!("out of touch with Consul's servers in gossip; joining again");
        }
    }

    async fn has_servers(&self, node: &Arc<Node>) -> bool {
        sleep(CHECK_EVERY).await;
        self.shared.drive(node, |machine, now| {
            // A member becomes cut off as time passes, with no change of members to trigger a
            // refresh.
            self.shared.refresh_view(machine);
            !machine.is_cut_off(now) && machine.members().any(is_live_server)
        })
    }

    async fn join_with_retries(&self) -> Arc<Node> {
        let (mut failures, mut last_logged) = (0, String::new());
        loop {
            let error = match self.join().await {
                Ok(node) => return node,
                Err(error) => error,
            };
            let text = error.to_string();
            if text != last_logged && error.needs_new_settings() {
                tracing::error!("cannot join the cluster: {text}; still trying");
            } else if text != last_logged {
                tracing::warn!("cannot join the cluster yet: {text}");
            }
            last_logged = text;
            sleep(RETRY.delay(failures)).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn join(&self) -> Result<Arc<Node>, JoinError> {
        let Self { shared, joiner, .. } = self;
        let peer_reply = joiner.find(shared).await?;
        // The list of servers is valid even if our name is taken, so routing need not wait for the
        // join.
        shared.view.update(peer_reply.members.iter(), true);
        let local = joiner.local(self.sockets.bound, &peer_reply);
        joiner.check_free(
            &peer_reply,
            shared.node.get().map_or(local.address, |node| node.address),
        )?;

        let node = shared.node.get_or_init(|| {
            self.created.notify_one();
            let address = local.address;
            let machine =
                Machine::new(local, shared.store.keyring(), fastrand::u64(..), Instant::now())
                    .with_options(shared.options.clone());
            Arc::new(Node {
                machine: Mutex::new(machine),
                sockets: self.sockets.clone(),
                address,
                deadline_changed: Notify::new(),
            })
        });
        let request = shared.call(node, |machine, _| machine.join_request());
        shared
            .dial(node, peer_reply.peer, request)
            .await
            .map_err(|error| JoinError::Stream(peer_reply.peer, error))?;
        shared.call(node, Machine::announce);

        let mut admitted = Err(JoinError::NotAdmitted(peer_reply.peer));
        for pause in CONFIRM_AFTER_MILLIS {
            sleep(Duration::from_millis(pause)).await;
            admitted =
                joiner.check_admitted(&joiner.ask(shared, peer_reply.peer).await?, node.address);
            if admitted.is_ok() {
                tracing::info!(through = %peer_reply.peer, address = %node.address, "joined the cluster");
                break;
            }
        }
        admitted.map(|()| node.clone())
    }
}
