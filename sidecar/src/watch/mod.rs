//! Keeping the compiler supplied: one task for each thing that it needs to know.

mod tasks;

use std::path::PathBuf;

use serin_consul::{Client, Gossip, Watch};
use tokio::sync::mpsc;

use crate::compile::{Compiler, Input};
use crate::dns::Resolver;
use crate::file;
use crate::routes::Routes;
use tasks::{Task, Tasks};

/// Each watch waits for room, and then reads the state of that moment: so a burst is coalesced.
const QUEUE: usize = 64;

/// A watch has failed. It goes on trying.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {subject}: {cause}")]
pub(crate) struct Trouble {
    subject: String,
    cause: Box<dyn std::error::Error + Send + Sync>,
}

/// Where keys and instances come from.
#[derive(Debug)]
pub(crate) enum Source {
    Consul(Client),
    /// Consul's servers, as a member of their gossip pool.
    Member(Client, Gossip),
    File(PathBuf),
}

enum Event {
    Input(Input),
    /// Taken in at once, so that no routes join the keys of one save with the instances of another.
    File(file::Contents),
}

type Events = mpsc::Sender<Result<Event, Trouble>>;

pub(crate) struct Pipeline {
    compiler: Compiler,
    source: Source,
    resolver: Resolver,
    sender: Events,
    receiver: mpsc::Receiver<Result<Event, Trouble>>,
    _standing: Vec<Task>,
    services: Tasks,
    names: Tasks,
}

impl Pipeline {
    pub(crate) fn start(compiler: Compiler, source: Source, resolver: Resolver) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE);
        let options = compiler.options();
        let mut standing = Vec::new();
        match &source {
            Source::Consul(client) | Source::Member(client, _) => {
                let keys = client.watch_keys(&options.prefix);
                let subject = format!("the keys under {:?}", options.prefix);
                standing.push(Task::spawn(follow(keys, subject, Input::Keys, sender.clone())));
                if options.expose_tag.is_some() {
                    let (watch, subject) = (client.watch_catalog(), "the catalog".into());
                    let catalog = follow(watch, subject, Input::Catalog, sender.clone());
                    standing.push(Task::spawn(catalog));
                }
            }
            Source::File(path) => {
                let watch = file::Watch::new(path.clone(), options.prefix.clone());
                let (subject, events) = (path.display().to_string(), sender.clone());
                tokio::task::spawn_blocking(move || follow_file(watch, &subject, &events));
            }
        }
        if let Source::Member(_, gossip) = &source {
            standing.push(Task::spawn(follow_lost_nodes(gossip.clone(), sender.clone())));
        }
        let (services, names) = Default::default();
        Self { compiler, source, resolver, sender, receiver, _standing: standing, services, names }
    }

    /// The next routes, or word that a watch has begun to fail.
    pub(crate) async fn next(&mut self) -> Result<Routes, Trouble> {
        loop {
            for _ in 0..QUEUE {
                let Ok(event) = self.receiver.try_recv() else { break };
                self.handle(event?);
            }
            let routes = self.compiler.compile();
            self.adjust_watches();
            if let Some(routes) = routes {
                return Ok(routes);
            }
            if let Some(event) = self.receiver.recv().await {
                self.handle(event?);
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Input(input) => self.compiler.handle(input),
            Event::File(mut contents) => {
                self.compiler.handle(Input::Keys(std::mem::take(&mut contents.keys)));
                self.compiler.handle(Input::Catalog(contents.catalog()));
                for name in self.compiler.services().cloned().collect::<Vec<_>>() {
                    let instances = contents.instances(&name);
                    self.compiler.handle(Input::Instances(name, instances));
                }
            }
        }
    }

    fn adjust_watches(&mut self) {
        if let Source::Consul(client) | Source::Member(client, _) = &self.source {
            self.services.keep(self.compiler.services(), |name| {
                let (watch, subject) =
                    (client.watch_service(&name), format!("the instances of {name:?}"));
                let input = move |list| Input::Instances(name.clone(), list);
                follow(watch, subject, input, self.sender.clone())
            });
        }
        self.names.keep(self.compiler.names(), |name| {
            follow_name(self.resolver.clone(), name, self.sender.clone())
        });
    }
}

async fn follow<T: Send + 'static>(
    mut watch: Watch<T>,
    subject: String,
    input: impl Fn(T) -> Input,
    events: Events,
) {
    let mut failing_with = None;
    loop {
        let event = match watch.next().await {
            Ok(data) => {
                if failing_with.take().is_some() {
                    tracing::info!("reading {subject} again");
                }
                Ok(Event::Input(input(data)))
            }
            Err(cause) if failing_with == Some(cause.to_string()) => continue,
            Err(cause) => {
                failing_with = Some(cause.to_string());
                Err(Trouble { subject: subject.clone(), cause: cause.into() })
            }
        };
        if events.send(event).await.is_err() {
            return;
        }
    }
}

async fn follow_lost_nodes(gossip: Gossip, events: Events) {
    let mut lost = gossip.lost_nodes();
    loop {
        let nodes = lost.borrow_and_update().clone();
        let sent = events.send(Ok(Event::Input(Input::LostNodes(nodes)))).await;
        if sent.is_err() || lost.changed().await.is_err() {
            return;
        }
    }
}

fn follow_file(mut watch: file::Watch, subject: &str, events: &Events) {
    let mut failing = false;
    while !events.is_closed() {
        let Some(outcome) = watch.next() else { continue };
        if std::mem::replace(&mut failing, outcome.is_err()) && outcome.is_ok() {
            tracing::info!("reading {subject} again");
        }
        let trouble = |cause: file::Error| Trouble { subject: subject.into(), cause: cause.into() };
        let _ = events.blocking_send(outcome.map(Event::File).map_err(trouble));
    }
}

async fn follow_name(resolver: Resolver, name: String, events: Events) {
    let mut watch = resolver.watch(&name);
    loop {
        let outcome = watch.next().await.map_err(|error| error.to_string());
        if let Err(cause) = &outcome {
            tracing::warn!(
                name,
                cause,
                "a host name does not resolve; its instances get no traffic"
            );
        }
        if events.send(Ok(Event::Input(Input::Addresses(name.clone(), outcome)))).await.is_err() {
            return;
        }
    }
}
