//! The tasks that each watch one thing and send its changes to the pipeline.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serin_consul::{Client, Error, Gossip, KvEntry, Registration, TreeWatch, Watch};
use serin_routing::compile::{Input, Lookup, Options, Service};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::Event;
use super::dns::Resolver;
use super::faults::{Cause, Subject, WatchError};
use super::file;

pub(super) const MAX_INSTANCES: usize = 50_000;

/// Above this many keys, reading the change takes longer than the write itself.
pub(super) const MANY_KEYS: usize = 200;

/// The pause after a read, per key. It is about ten times the cost of compiling a key, which bounds
/// the share of a core that this takes.
const PAUSE_PER_KEY: Duration = Duration::from_micros(50);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// How long the first routes wait for another datacenter.
const REMOTE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) type Events = mpsc::Sender<Event>;

/// A watch of Consul that gives one result after another.
trait Results: Send {
    type Data: Send;

    fn next(&mut self) -> impl Future<Output = Result<Self::Data, Error>> + Send;
}

impl<T: Send + 'static> Results for Watch<T> {
    type Data = T;

    fn next(&mut self) -> impl Future<Output = Result<T, Error>> + Send {
        Watch::next(self)
    }
}

impl Results for TreeWatch {
    type Data = Vec<KvEntry>;

    fn next(&mut self) -> impl Future<Output = Result<Self::Data, Error>> + Send {
        TreeWatch::next(self)
    }
}

/// Watches the keys of every routed app. With `beside_shards`, it pauses between reads of many keys,
/// since the shard watches deliver the urgent changes.
pub(super) async fn keys(client: Client, options: Options, beside_shards: bool, events: Events) {
    let prefix = options.prefix.clone();
    let mut watch = client.watch_tree(&prefix);
    if !options.apps.is_empty() {
        watch = watch.only(move |app| options.routes(app));
    }
    let pause = |keys: &Vec<KvEntry>| {
        let count = u32::try_from(keys.len()).unwrap_or(u32::MAX);
        (beside_shards && keys.len() > MANY_KEYS).then(|| MAX_PAUSE.min(PAUSE_PER_KEY * count))
    };
    consul(watch, Subject::Keys { prefix }, |keys| Ok(Input::Keys(keys)), pause, events).await;
}

/// Watches one shard's keys. Only the watch of the whole prefix reports failures.
pub(super) async fn shard(client: Client, prefix: String, events: Events) {
    // Shard watches start late, so that they do not delay the first routes.
    sleep(Duration::from_millis(fastrand::u64(100..500))).await;
    let mut watch = client.watch_inner_keys(&prefix);
    while !events.is_closed() {
        if let Ok(keys) = watch.next().await {
            let _ = events.send(Event::Input(Input::SomeKeys(keys))).await;
        }
    }
}

pub(super) async fn catalog(client: Client, events: Events) {
    consul(
        client.watch_catalog(),
        Subject::Catalog,
        |tags| Ok(Input::Catalog(tags)),
        |_| None,
        events,
    )
    .await;
}

pub(super) async fn service(
    client: Client,
    service: Service,
    options: Arc<Options>,
    events: Events,
) {
    let watch = client.watch_registrations(&service.name, service.datacenter.as_deref());
    let instance = |mut registration: Registration| {
        let Registration { instance, kind, .. } = &mut registration;
        // A sidecar proxy inherits the tags of its service, and nobody means to expose it.
        if kind.is_mesh_only() && options.reads_catalog() {
            Arc::make_mut(instance).tags.retain(|tag| !options.is_routing_tag(tag));
        }
        registration.into()
    };
    let subject = Subject::Instances(service.clone());
    let input = |instances: Vec<_>| match instances.len() {
        ..=MAX_INSTANCES => {
            Ok(Input::Registered(service.clone(), instances.into_iter().map(instance).collect()))
        }
        count => Err(Cause::TooManyInstances(count)),
    };
    consul(watch, subject, input, |_| None, events).await;
}

/// Runs a Consul watch and sends its results as events. `input` may reject the data with a cause.
async fn consul<T>(
    mut watch: impl Results<Data = T>,
    subject: Subject,
    input: impl Fn(T) -> Result<Input, Cause>,
    pause_after: impl Fn(&T) -> Option<Duration>,
    events: Events,
) {
    let mut failing_with = None;
    let mut limit = subject.is_remote().then_some(REMOTE_TIMEOUT);
    loop {
        let mut next = pin!(watch.next());
        let answer = match limit.take() {
            None => next.await,
            Some(limit) => match timeout(limit, &mut next).await {
                Ok(answer) => answer,
                Err(_) => {
                    let cause = Error::Timeout(limit).into();
                    let failure = WatchError { subject: subject.clone(), cause };
                    let _ = events.send(Event::Failed(failure)).await;
                    next.await
                }
            },
        };
        let pause = answer.as_ref().ok().and_then(&pause_after);
        let event = match answer.map_err(Cause::from).and_then(&input) {
            Ok(input) => {
                failing_with = None;
                Event::Read(subject.clone(), input)
            }
            Err(cause) => {
                // The status shows the message, so a failure is sent whenever its message changes.
                let message = Some(cause.to_string());
                if std::mem::replace(&mut failing_with, message) == failing_with {
                    continue;
                }
                Event::Failed(WatchError { subject: subject.clone(), cause })
            }
        };
        if events.send(event).await.is_err() {
            return;
        }
        if let Some(pause) = pause {
            sleep(pause).await;
        }
    }
}

pub(super) async fn lost_nodes(gossip: Gossip, events: Events) {
    let mut lost = gossip.lost_nodes();
    loop {
        let nodes = lost.borrow_and_update().clone();
        let sent = events.send(Event::Input(Input::LostNodes(nodes))).await;
        if sent.is_err() || lost.changed().await.is_err() {
            return;
        }
    }
}

pub(super) fn file(mut watch: file::Watch, subject: &Subject, events: &Events) {
    while !events.is_closed() {
        let event = match watch.next() {
            Some(Ok(contents)) => Event::File(subject.clone(), contents),
            Some(Err(error)) => {
                Event::Failed(WatchError { subject: subject.clone(), cause: error.into() })
            }
            None => continue,
        };
        let _ = events.blocking_send(event);
    }
}

pub(super) async fn name(resolver: Resolver, name: String, events: Events) {
    let mut watch = resolver.watch(&name);
    loop {
        let outcome = match watch.next().await {
            Ok(addresses) => Lookup::Found(addresses),
            Err(error) => {
                let cause = error.to_string();
                if error.is_inconclusive() {
                    tracing::warn!(
                        name,
                        cause,
                        "a host name does not resolve; its instances get no traffic, unless its addresses were saved"
                    );
                    Lookup::Failed(cause)
                } else {
                    tracing::warn!(
                        name,
                        cause,
                        "a host name does not resolve; its instances get no traffic"
                    );
                    Lookup::Missing(cause)
                }
            }
        };
        if events.send(Event::Input(Input::Addresses(name.clone(), outcome))).await.is_err() {
            return;
        }
    }
}
