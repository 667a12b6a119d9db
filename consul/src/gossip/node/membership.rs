//! Getting into the pool, and back in.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::sleep;

use super::{Node, Phase, Shared, Sockets, sockets};
use crate::backoff::Backoff;
use crate::gossip::join::{JoinError, Joiner};
use crate::gossip::machine::Machine;
use crate::gossip::view::is_live_server;

/// Each try may call a cloud provider's API.
const RETRY: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_secs(10) };

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// The pauses before each look at the list. A returning member first has to refute its own end.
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
    let stay = async {
        let mut phase = shared.phase.subscribe();
        tokio::select! {
            _ = phase.wait_for(|phase| *phase != Phase::Staying) => {}
            () = membership.stay() => {}
        }
    };
    tokio::join!(serve, stay);
}

struct Membership<'m> {
    shared: &'m Arc<Shared>,
    sockets: Arc<Sockets>,
    joiner: Joiner,
    created: &'m Notify,
}

impl Membership<'_> {
    async fn stay(&self) {
        loop {
            let node = self.join_at_last().await;
            while self.is_in_touch(&node).await {}
            tracing::warn!("out of touch with Consul's servers in gossip; joining again");
        }
    }

    async fn is_in_touch(&self, node: &Arc<Node>) -> bool {
        sleep(CHECK_EVERY).await;
        self.shared.drive(node, |machine, now| {
            // Being cut off is a matter of time, which no change of members announces.
            self.shared.refresh_view(machine);
            !machine.is_cut_off(now) && machine.members().any(is_live_server)
        })
    }

    async fn join_at_last(&self) -> Arc<Node> {
        let (mut failures, mut told) = (0, String::new());
        loop {
            let error = match self.join().await {
                Ok(node) => return node,
                Err(error) => error,
            };
            let text = error.to_string();
            if text != told && error.is_refusal() {
                tracing::error!("cannot join the cluster: {text}; still trying");
            } else if text != told {
                tracing::warn!("cannot join the cluster yet: {text}");
            }
            told = text;
            sleep(RETRY.after(failures, &mut fastrand::Rng::new())).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn join(&self) -> Result<Arc<Node>, JoinError> {
        let Self { shared, joiner, .. } = self;
        let contact = joiner.find(shared).await?;
        // The servers are right even if our name is not, and routes should not wait for a name.
        shared.view.update(contact.members.iter(), true);
        let local = joiner.local(self.sockets.bound, &contact);
        joiner
            .check_free(&contact, shared.node.get().map_or(local.address, |node| node.address))?;

        let node = shared.node.get_or_init(|| {
            self.created.notify_one();
            let address = local.address;
            let machine =
                Machine::new(local, shared.store.keyring(), fastrand::u64(..), Instant::now());
            Arc::new(Node {
                machine: Mutex::new(machine),
                sockets: self.sockets.clone(),
                address,
                touched: Notify::new(),
            })
        });
        let request = shared.call(node, |machine, _| machine.join_request());
        shared
            .dial(node, contact.peer, request)
            .await
            .map_err(|error| JoinError::Stream(contact.peer, error))?;
        shared.call(node, Machine::announce);

        let mut admitted = Err(JoinError::NotAdmitted(contact.peer));
        for pause in CONFIRM_AFTER_MILLIS {
            sleep(Duration::from_millis(pause)).await;
            admitted =
                joiner.check_admitted(&joiner.ask(shared, contact.peer).await?, node.address);
            if admitted.is_ok() {
                tracing::info!(through = %contact.peer, address = %node.address, "joined the cluster");
                break;
            }
        }
        admitted.map(|()| node.clone())
    }
}
