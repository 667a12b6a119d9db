//! The running sidecar: its configuration, its parts, and their start and shutdown.

#[cfg(feature = "proxy")]
mod built_in;
mod config;
mod leaving;
mod lifecycle;
mod registration;
mod servers;
mod signals;
mod source;

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::watch;

use crate::admin::{Admin, Phase};
use crate::control::fleet::Fleet;
use crate::control::overrides::Overrides;
use crate::feed::{self, Feed};
use crate::net::{self, Listener};
use crate::pipeline::saved::Saved;
use crate::pipeline::{self, ChangeLog, Pipeline};
#[cfg(feature = "proxy")]
pub(crate) use built_in::run_proxy_alone;
pub(crate) use config::{Config, MemberConfig, SourceConfig, SourceKind, UsageError};
pub(crate) use leaving::LeavePolicy;
pub(crate) use lifecycle::run;
pub(crate) use registration::{ProxyService, RegistrationConfig, ServiceSources};
pub(crate) use servers::ServersConfig;
pub(crate) use signals::Signals;

/// The connected parts of a sidecar. Both [`run`] and the demo use it.
pub(crate) struct Daemon {
    pub(crate) feed: Arc<Feed>,
    admin: Arc<Admin>,
    phase: watch::Sender<Phase>,
}

impl Daemon {
    pub(crate) fn new(
        feed: Arc<Feed>,
        pipeline: &Pipeline,
        fleet: Option<Arc<Fleet>>,
        saved: Option<Arc<Saved>>,
        overrides: Arc<Overrides>,
    ) -> Self {
        let admin = Admin::new(feed.clone(), pipeline, fleet, saved, overrides);
        Self { feed, admin, phase: watch::Sender::new(Phase::Starting) }
    }

    /// Hands each result of the pipeline to the feed.
    pub(crate) fn publish(
        &self,
        pipeline: Pipeline,
        change_log: ChangeLog,
    ) -> impl Future<Output = Infallible> + use<> {
        pipeline::publish(pipeline, self.feed.clone(), self.admin.history.clone(), change_log)
    }

    fn serve_feed(&self, listener: Listener) -> impl Future<Output = Infallible> + use<> {
        let feed = self.feed.clone();
        net::serve(listener, move |request, connection| {
            feed::handle_connected(feed.clone(), request, connection)
        })
    }

    pub(crate) fn serve_admin(
        &self,
        listener: Listener,
    ) -> impl Future<Output = Infallible> + use<> {
        let (admin, phase) = (self.admin.clone(), self.phase.subscribe());
        net::serve(listener, move |request, _| admin.clone().handle(request, *phase.borrow()))
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.phase.send_replace(phase);
    }
}
