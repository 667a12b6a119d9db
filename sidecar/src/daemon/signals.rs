//! The signals that stop the process. A signal that arrives early is kept until it is awaited.

use anyhow::Context;
use tokio::signal::unix::{self, SignalKind};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Signal {
    Terminate,
    Interrupt,
    HangUp,
}

impl Signal {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Terminate => "SIGTERM",
            Self::Interrupt => "SIGINT",
            Self::HangUp => "SIGHUP",
        }
    }
}

pub(crate) struct Signals([unix::Signal; 3]);

impl Signals {
    pub(crate) fn new() -> anyhow::Result<Self> {
        let listen = |kind| unix::signal(kind).context("cannot listen for signals");
        Ok(Self([
            listen(SignalKind::terminate())?,
            listen(SignalKind::interrupt())?,
            listen(SignalKind::hangup())?,
        ]))
    }

    /// Waits for SIGTERM, SIGINT or SIGHUP.
    pub(crate) async fn any(&mut self) -> Signal {
        let [terminate, interrupt, hang_up] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => Signal::Terminate,
            _ = interrupt.recv() => Signal::Interrupt,
            _ = hang_up.recv() => Signal::HangUp,
        }
    }

    /// Waits for SIGTERM or SIGINT. SIGHUP stops nothing, because it is the signal to read files
    /// again.
    pub(crate) async fn stop(&mut self) -> Signal {
        loop {
            match self.any().await {
                Signal::HangUp => {}
                signal => return signal,
            }
        }
    }

    /// Returns the outcome of `work`, or `None` if any signal comes first.
    pub(crate) async fn unless<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            outcome = work => Some(outcome),
            _ = self.any() => None,
        }
    }
}
