//! Decides which signals make a member leave the cluster.

use serin_consul::Gossip;

use super::signals::Signal;

/// Consul's two leave settings. They have opposite senses and are easy to confuse, so the log names
/// them.
#[derive(Clone, Copy)]
pub(crate) struct LeavePolicy {
    pub(crate) leave_on_terminate: bool,
    pub(crate) skip_leave_on_interrupt: bool,
}

impl LeavePolicy {
    /// Returns whether the signal makes the member leave, and the setting that decides it.
    fn decide(self, signal: Signal) -> (bool, String) {
        let Self { leave_on_terminate: leave, skip_leave_on_interrupt: skip } = self;
        match signal {
            Signal::Interrupt => (!skip, format!("skip_leave_on_interrupt is {skip}")),
            _ => (leave, format!("leave_on_terminate is {leave}")),
        }
    }

    pub(super) fn announce(self) {
        for signal in [Signal::Terminate, Signal::Interrupt] {
            let (leaves, reason) = self.decide(signal);
            let effect = if leaves { "leave the cluster" } else { "stop without leaving" };
            tracing::info!("{} will {effect}, as {reason}", signal.name());
        }
    }

    pub(super) async fn leave_if_set(self, signal: Signal, gossip: &Gossip) {
        let (leaves, reason) = self.decide(signal);
        if leaves {
            tracing::info!("leaving the cluster on {}, as {reason}", signal.name());
            gossip.leave().await;
        } else {
            let name = signal.name();
            tracing::info!(
                "not leaving on {name}, as {reason}; the cluster will find this node failed"
            );
        }
    }
}
