//! Runs HTTP, TCP and gRPC checks, on a thread of their own so that they delay no other work.

mod dial;
mod grpc;
mod http;

use std::error::Error;
use std::io;
use std::sync::Arc;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::check::Outcome;
use super::{CheckDefinition, CheckStatus, Probe};
use crate::tls;
use dial::Dialer;

type Failure = Box<dyn Error + Send + Sync>;

pub(super) struct Prober {
    dialer: Arc<Dialer>,
    /// The first check starts the thread, and dropping the sender ends it.
    thread: Option<(Handle, oneshot::Sender<()>)>,
}

impl Prober {
    pub(super) fn new(files: Option<tls::Files>) -> Self {
        Self { dialer: Dialer::new(files).into(), thread: None }
    }

    /// Makes later checks read these files, or the system's authorities, anew.
    pub(super) fn use_files(&mut self, files: Option<tls::Files>) {
        self.dialer = Dialer::new(files).into();
    }

    /// Returns at once, and calls `conclude` on another thread when the check has ended.
    pub(super) fn run(
        &mut self,
        check: Arc<CheckDefinition>,
        conclude: impl FnOnce(&Arc<CheckDefinition>, Outcome) + Send + 'static,
    ) {
        // Without a thread of their own, checks must still run.
        self.thread = self.thread.take().or_else(|| start_thread().ok());
        let runtime =
            self.thread.as_ref().map_or_else(Handle::current, |(handle, _)| handle.clone());
        let dialer = self.dialer.clone();
        runtime.spawn(async move { conclude(&check, probe(&check, &dialer).await) });
    }
}

fn start_thread() -> io::Result<(Handle, oneshot::Sender<()>)> {
    let (runtime, (stop, stopped)) =
        (Builder::new_current_thread().enable_all().build()?, oneshot::channel());
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name("checks".into()).spawn(move || runtime.block_on(stopped))?;
    Ok((handle, stop))
}

async fn probe(check: &CheckDefinition, dialer: &Dialer) -> Outcome {
    let deadline = Instant::now() + check.timeout;
    let passing = |output| Outcome { status: CheckStatus::Passing, output };
    let (name, result) = match &check.probe {
        Some(Probe::Http(probe)) => {
            let name = format!("HTTP {} {}", probe.method, probe.shown_url);
            let result = match by(deadline, http::send(probe, dialer)).await {
                Ok(answer) => Ok(answer.outcome(&name, check.max_output_bytes, deadline).await),
                Err(failure) => Err(failure),
            };
            (name, result)
        }
        Some(Probe::Tcp { address, tls }) => {
            let name =
                format!("{} connect {address}", if tls.is_some() { "TCP+TLS" } else { "TCP" });
            let result = by(deadline, dialer.connect(address, tls.as_ref(), &[])).await;
            let result = result.map(|_| passing(format!("{name}: Success")));
            (name, result)
        }
        Some(Probe::Grpc { address, service, tls }) => {
            let of_service = service.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
            let name = format!("gRPC check {address}{of_service}");
            let service = service.as_deref().unwrap_or_default();
            let result = by(deadline, grpc::ask(address, service, tls.as_ref(), dialer)).await;
            let result = result.map(|()| passing(format!("{name}: success")));
            (name, result)
        }
        None => (String::new(), Err("there is nothing to run".into())),
    };
    result.unwrap_or_else(|failure| {
        let causes = std::iter::successors(Some::<&dyn Error>(&*failure), |&error| error.source());
        let cause = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
        let cause = &cause[..cause.floor_char_boundary(check.max_output_bytes)];
        Outcome { status: CheckStatus::Critical, output: format!("{name}: {cause}") }
    })
}

async fn by<T>(
    deadline: Instant,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    timeout_at(deadline, work).await.map_err(|_| "no answer within the timeout")?
}

/// Closes a connection when it is dropped, however the check ends.
struct Driver(tokio::task::JoinHandle<hyper::Result<()>>);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.abort();
    }
}
