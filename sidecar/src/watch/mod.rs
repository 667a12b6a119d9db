//! Keeping the compiler supplied: one task for each thing that it needs to know.

mod tasks;

use serin_consul::{Client, Watch};
use tokio::sync::mpsc;

use crate::compile::{Compiler, Input};
use crate::dns::Resolver;
use crate::routes::Routes;
use tasks::{Task, Tasks};

/// Each watch waits for room, and then reads the state of that moment: so a burst is coalesced.
const QUEUE: usize = 64;

/// A watch has failed. It goes on trying.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {subject}: {cause}")]
pub(crate) struct Trouble {
    subject: String,
    cause: serin_consul::Error,
}

type Events = mpsc::Sender<Result<Input, Trouble>>;

pub(crate) struct Pipeline {
    compiler: Compiler,
    client: Client,
    resolver: Resolver,
    sender: Events,
    receiver: mpsc::Receiver<Result<Input, Trouble>>,
    _standing: Vec<Task>,
    services: Tasks,
    names: Tasks,
}

impl Pipeline {
    pub(crate) fn start(compiler: Compiler, client: Client, resolver: Resolver) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE);
        let options = compiler.options();
        let keys = client.watch_keys(&options.prefix);
        let subject = format!("the keys under {:?}", options.prefix);
        let mut standing = vec![Task::spawn(follow(keys, subject, Input::Keys, sender.clone()))];
        if options.expose_tag.is_some() {
            let catalog = follow(
                client.watch_catalog(),
                "the catalog".into(),
                Input::Catalog,
                sender.clone(),
            );
            standing.push(Task::spawn(catalog));
        }
        let (services, names) = Default::default();
        Self { compiler, client, resolver, sender, receiver, _standing: standing, services, names }
    }

    /// The next routes, or word that a watch has begun to fail.
    pub(crate) async fn next(&mut self) -> Result<Routes, Trouble> {
        loop {
            for _ in 0..QUEUE {
                let Ok(event) = self.receiver.try_recv() else { break };
                self.compiler.handle(event?);
            }
            let routes = self.compiler.compile();
            self.adjust_watches();
            if let Some(routes) = routes {
                return Ok(routes);
            }
            if let Some(event) = self.receiver.recv().await {
                self.compiler.handle(event?);
            }
        }
    }

    fn adjust_watches(&mut self) {
        self.services.keep(self.compiler.services(), |name| {
            let (watch, subject) =
                (self.client.watch_service(&name), format!("the instances of {name:?}"));
            follow(
                watch,
                subject,
                move |list| Input::Instances(name.clone(), list),
                self.sender.clone(),
            )
        });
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
                Ok(input(data))
            }
            Err(cause) if failing_with == Some(cause.to_string()) => continue,
            Err(cause) => {
                failing_with = Some(cause.to_string());
                Err(Trouble { subject: subject.clone(), cause })
            }
        };
        if events.send(event).await.is_err() {
            return;
        }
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
        if events.send(Ok(Input::Addresses(name.clone(), outcome))).await.is_err() {
            return;
        }
    }
}
