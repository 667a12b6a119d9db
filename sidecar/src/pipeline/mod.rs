//! Supplies the compiler with inputs, using one task for each thing that it watches.

pub(crate) mod dns;
mod faults;
mod file;
mod handle;
pub(crate) mod history;
mod publish;
pub(crate) mod saved;
mod shards;
mod sources;
pub(crate) mod splits;
#[cfg(test)]
pub(crate) mod tests;
mod unrouted;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serin_consul::{Client, Gossip};
use serin_routemap::feed::MapId;
use serin_routing::compile::{Compiler, Input, Options, Service};
use serin_routing::routes::{Revision, Routes};
use tokio::sync::mpsc;

use crate::util::clock;
use crate::util::tasks::{Task, Tasks};
use dns::Resolver;
use faults::{Cause, Faults, Subject};
pub(crate) use faults::{Fault, WatchError};
pub(crate) use handle::PipelineHandle;
use handle::Request;
pub(crate) use publish::{ChangeLog, publish};
use sources::Events;

/// The event queue's capacity. A watch waits for room before it reads the current state again, so a
/// burst of changes is coalesced.
const QUEUE: usize = 64;

/// How long to wait for Consul before serving the saved routes, which may be out of date.
const SAVED_ROUTES_DELAY: Duration = Duration::from_secs(1);

/// An exit must not hang if Consul does not answer.
const LOG_OUT_TIMEOUT: Duration = Duration::from_secs(2);

/// Where keys and instances come from.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    Consul(Client),
    /// Consul's servers, which the sidecar reaches as a member of their gossip pool.
    Member(Client, Gossip),
    /// Consul's servers, at addresses that the operator has given.
    Servers(Client),
    File(PathBuf),
}

enum Event {
    Input(Input),
    Read(Subject, Input),
    /// A file's whole contents, applied together so that no routes mix the keys of one save with
    /// the instances of another.
    File(Subject, file::Contents),
    Failed(WatchError),
    SavedRoutesDue,
    Asked(Request),
}

pub(crate) struct Pipeline {
    compiler: Compiler,
    source: Source,
    resolver: Resolver,
    faults: Faults,
    sender: Events,
    receiver: mpsc::Receiver<Event>,
    permanent: Vec<Task>,
    services: Tasks<Service>,
    names: Tasks<String>,
    /// The shard watches, by prefix. Each covers a few apps, and they run only if there are many
    /// keys.
    shards: Tasks<String>,
    /// The revision of the keys that the shards were chosen for.
    sharded: Option<Revision>,
    /// The task that watches unrouted services while a hold must detect reused addresses.
    unrouted: Option<Task>,
    /// The instances last read from the file.
    last_file: Option<file::Contents>,
}

impl Pipeline {
    pub(crate) fn start(compiler: Compiler, source: Source, resolver: Resolver) -> Self {
        let mut pipeline = Self::without_watches(compiler, source, resolver);
        let Self { compiler, source, sender, permanent, .. } = &mut pipeline;
        permanent.extend(permanent_watches(compiler.options(), source, sender));
        pipeline
    }

    fn without_watches(compiler: Compiler, source: Source, resolver: Resolver) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE);
        let late = sender.clone();
        let permanent = vec![Task::spawn(async move {
            tokio::time::sleep(SAVED_ROUTES_DELAY).await;
            let _ = late.send(Event::SavedRoutesDue).await;
        })];
        let (faults, services, names, shards, sharded) = Default::default();
        Self {
            compiler,
            source,
            resolver,
            faults,
            sender,
            receiver,
            permanent,
            services,
            names,
            shards,
            sharded,
            unrouted: None,
            last_file: None,
        }
    }

    pub(crate) fn options(&self) -> &Options {
        self.compiler.options()
    }

    pub(crate) fn source(&self) -> &Source {
        &self.source
    }

    pub(crate) fn control(&self) -> PipelineHandle {
        PipelineHandle(self.sender.clone())
    }

    /// Returns the id of the restored map, if the data folder had one.
    pub(crate) fn restored_map(&self) -> Option<MapId> {
        self.compiler.restored_map()
    }

    /// Restores an earlier run's routes that a filter has handed over.
    pub(crate) fn restore(&mut self, earlier: &Routes) {
        self.compiler.set_time(clock::now());
        self.compiler.restore(earlier);
        if let Some(contents) = self.last_file.take() {
            // No watch will deliver the instances of the apps that the restore added.
            self.take_instances(&contents);
            self.last_file = Some(contents);
        }
    }

    /// Waits for the next routes. Returns an error when a watch has a new failure.
    pub(crate) async fn next(&mut self) -> Result<Routes, WatchError> {
        loop {
            for _ in 0..QUEUE {
                let Ok(event) = self.receiver.try_recv() else { break };
                self.handle(event)?;
            }
            self.compiler.set_time(clock::now());
            let routes = self.compiler.compile();
            self.adjust_watches();
            self.note_saved();
            if let Some(routes) = routes {
                self.adjust_shards(&routes);
                return Ok(routes);
            }
            let deadline = self.compiler.deadline();
            tokio::select! {
                Some(event) = self.receiver.recv() => self.handle(event)?,
                () = clock::sleep_until(deadline) => {}
            }
        }
    }

    fn handle(&mut self, event: Event) -> Result<(), WatchError> {
        self.compiler.set_time(clock::now());
        match event {
            Event::Input(input) => self.compiler.handle(input),
            Event::Read(subject, input @ Input::Registered(..))
                if !self.options().route_tags.are_read() =>
            {
                self.recover(&subject);
                self.compiler.handle(input);
            }
            Event::Read(subject, input) => {
                self.recover(&subject);
                self.compiler.handle(input);
                return self.follow_apps();
            }
            Event::File(subject, contents) => {
                self.recover(&subject);
                self.take_file(contents);
                return self.follow_apps();
            }
            Event::Failed(failure) => return self.fail(failure),
            Event::SavedRoutesDue => self.compiler.serve_saved(),
            // The requester may have stopped waiting, so a failed send is ignored.
            Event::Asked(Request::Faults(reply)) => drop(reply.send(self.faults.list())),
            Event::Asked(Request::CheckOverride(app, change, reply)) => {
                drop(reply.send(self.compiler.check_override(&app, &change)));
            }
            Event::Asked(Request::Accept(app, reply)) => {
                drop(reply.send(self.compiler.accept(app.as_deref())));
                return self.follow_apps();
            }
        }
        Ok(())
    }

    fn take_file(&mut self, mut contents: file::Contents) {
        self.compiler.handle(Input::Keys(std::mem::take(&mut contents.keys)));
        self.compiler.handle(Input::Catalog(contents.catalog()));
        self.take_instances(&contents);
        self.last_file = Some(contents);
    }

    fn take_instances(&mut self, contents: &file::Contents) {
        // Tags define apps, and no app is defined until the tagged services are known.
        for _ in 0..=usize::from(self.options().route_tags.are_read()) {
            let names = self.compiler.services().filter(|(_, datacenter)| datacenter.is_none());
            for service in Vec::from_iter(names.map(|(name, _)| Service::from(name))) {
                let instances = contents.instances(&service.name);
                self.compiler.handle(Input::Instances(service, instances));
            }
        }
        let routed = self.routed_services();
        for name in contents.catalog().into_keys().filter(|it| !routed.contains(&it.to_lowercase()))
        {
            let instances = contents.instances(&name);
            self.compiler.handle(Input::Unrouted(name, instances));
        }
    }

    /// Returns the routed services' names in lower case, since Consul ignores their case.
    fn routed_services(&self) -> BTreeSet<String> {
        self.compiler.services().map(|(name, _)| name.to_lowercase()).collect()
    }

    fn fail(&mut self, failure: WatchError) -> Result<(), WatchError> {
        if let Subject::Instances(service) = &failure.subject {
            if !self.compiler.needs(service) {
                return Ok(());
            }
            let input = if failure.cause.is_lasting() { Input::Refused } else { Input::Unreadable };
            self.compiler.handle(input(service.clone()));
        }
        if !failure.is_remote() {
            self.compiler.serve_saved();
        }
        self.raise(failure)
    }

    fn raise(&mut self, failure: WatchError) -> Result<(), WatchError> {
        let news = self.faults.raise(&failure.subject, &failure.cause.to_string(), clock::now());
        if news { Err(failure) } else { Ok(()) }
    }

    fn recover(&mut self, subject: &Subject) {
        if self.faults.clear(subject) {
            tracing::info!("reading {subject} again");
        }
    }

    fn note_saved(&mut self) {
        if !self.compiler.relies_on_saved() {
            if self.faults.clear(&Subject::Saved) {
                tracing::info!("the saved routes are no longer needed");
            }
        } else if !self.faults.has(&Subject::Saved) {
            let cause = "they are served until Consul has answered";
            self.faults.raise(&Subject::Saved, cause, clock::now());
            tracing::warn!("serving the saved routes, which may be stale, until Consul answers");
        }
    }

    /// Updates the watches after the apps change. This cannot wait for the end of a batch of
    /// events, because an app that is removed and added again within the batch needs a new watch.
    fn follow_apps(&mut self) -> Result<(), WatchError> {
        self.adjust_watches();
        match self.compiler.surplus() {
            0 => {
                self.recover(&Subject::Apps);
                Ok(())
            }
            surplus => self
                .raise(WatchError { subject: Subject::Apps, cause: Cause::TooManyApps(surplus) }),
        }
    }

    /// Updates the shard watches. They run only over RPC, which allows that many blocking queries.
    fn adjust_shards(&mut self, routes: &Routes) {
        let (Source::Member(client, _) | Source::Servers(client)) = &self.source else { return };
        if std::mem::replace(&mut self.sharded, routes.keys) != routes.keys {
            let many = routes.keys.is_some_and(|keys| keys.count > sources::MANY_KEYS);
            let apps =
                self.compiler.services().filter(|(_, datacenter)| many && datacenter.is_none());
            let (apps, prefix) =
                (Vec::from_iter(apps.map(|(name, _)| name)), &self.compiler.options().prefix);
            let wanted = shards::shards(&apps).into_iter().map(|shard| format!("{prefix}{shard}"));
            self.shards
                .keep(wanted, |prefix| sources::shard(client.clone(), prefix, self.sender.clone()));
        }
    }

    fn adjust_watches(&mut self) {
        let running = self.services.keys().map(|it| (&*it.name, it.datacenter.as_deref()));
        if !running.eq(self.compiler.services()) {
            let wanted = self.compiler.services().map(|(name, datacenter)| Service {
                name: name.to_owned(),
                datacenter: datacenter.map(str::to_owned),
            });
            let options = Arc::new(self.compiler.options().clone());
            self.services.keep(wanted, |service| {
                follow_service(
                    self.source.client().cloned(),
                    service,
                    options.clone(),
                    self.sender.clone(),
                )
            });
            self.faults.keep_services(|service| self.compiler.needs(service));
        }
        let client = self.source.client().filter(|_| self.compiler.needs_unrouted_services());
        if client.is_some() != self.unrouted.is_some() {
            self.unrouted = client.map(|client| {
                Task::spawn(unrouted::follow(
                    client.clone(),
                    self.routed_services(),
                    self.sender.clone(),
                ))
            });
        }
        if !self.names.keys().eq(self.compiler.names()) {
            self.names.keep(self.compiler.names().cloned(), |name| {
                sources::name(self.resolver.clone(), name, self.sender.clone())
            });
        }
    }
}

impl Source {
    pub(crate) fn client(&self) -> Option<&Client> {
        match self {
            Self::Consul(client) | Self::Member(client, _) | Self::Servers(client) => Some(client),
            Self::File(_) => None,
        }
    }

    /// Deletes the token that an auth method gave, if there is one.
    pub(crate) async fn log_out(&self) {
        let Some(client) = self.client() else { return };
        let outcome = tokio::time::timeout(LOG_OUT_TIMEOUT, client.log_out()).await;
        if let Err(error) = outcome.unwrap_or(Err(serin_consul::Error::Timeout(LOG_OUT_TIMEOUT))) {
            tracing::warn!(
                "cannot log out of Consul, so the token stays until it expires: {error}"
            );
        }
    }
}

async fn follow_service(
    client: Option<Client>,
    service: Service,
    options: Arc<Options>,
    events: Events,
) {
    match client {
        Some(client) => sources::service(client, service, options, events).await,
        // A file lists its instances along with its keys, and knows no other datacenter.
        None if service.datacenter.is_some() => {
            let _ = events.send(Event::Input(Input::Instances(service, Vec::new()))).await;
        }
        None => {}
    }
}

fn permanent_watches(options: &Options, source: &Source, events: &Events) -> Vec<Task> {
    let mut tasks = Vec::new();
    if let Some(client) = source.client() {
        tasks.push(Task::spawn(sources::keys(
            client.clone(),
            options.clone(),
            matches!(source, Source::Member(..) | Source::Servers(_)),
            events.clone(),
        )));
        if options.reads_catalog() {
            tasks.push(Task::spawn(sources::catalog(client.clone(), events.clone())));
        }
    }
    match source {
        Source::Consul(_) | Source::Servers(_) => {}
        Source::Member(_, gossip) => {
            tasks.push(Task::spawn(sources::lost_nodes(gossip.clone(), events.clone())));
        }
        Source::File(path) => {
            let watch = file::Watch::new(path.clone(), options.prefix.clone());
            let (subject, events) = (Subject::File(path.clone()), events.clone());
            tokio::task::spawn_blocking(move || sources::file(watch, &subject, &events));
        }
    }
    tasks
}
