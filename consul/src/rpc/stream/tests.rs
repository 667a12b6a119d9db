//! A scripted server, which sends the events in the order that Consul 1.21 does.

#![allow(clippy::unwrap_used)]

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::sync::mpsc;

use super::*;
use crate::records::Health;
use crate::wire::events::{Batch, Update};

/// The index that a subscription asked for, and the means to answer it.
struct Script(u64, mpsc::UnboundedSender<Frame<Bytes>>);

struct Server {
    streams: Arc<Streams>,
    channel: Channel,
    subscriptions: Mutex<mpsc::UnboundedReceiver<Script>>,
}

impl Server {
    async fn start() -> Self {
        let ((near, far), (scripts, subscriptions)) =
            (tokio::io::duplex(64), mpsc::unbounded_channel());
        let answer = service_fn(move |request: Request<Incoming>| {
            let scripts = scripts.clone();
            async move {
                let body = request.collect().await?.to_bytes();
                let (sender, mut frames) = mpsc::unbounded_channel();
                scripts
                    .send(Script(SubscribeRequest::decode(&body[5..]).unwrap().index, sender))
                    .unwrap();
                let frames = stream::poll_fn(move |cx| {
                    frames.poll_recv(cx).map(|it| it.map(Ok::<_, Infallible>))
                });
                hyper::Result::Ok(Response::new(StreamBody::new(frames)))
            }
        });
        tokio::spawn(
            http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(far), answer),
        );
        let streams = Arc::<Streams>::default();
        Self {
            streams,
            channel: Channel::open(Box::new(near)).await.unwrap(),
            subscriptions: subscriptions.into(),
        }
    }

    /// Returns the index, and the node and health of each instance.
    async fn read(
        &self,
        subscription: &Subscription,
        index: u64,
    ) -> Result<(u64, Vec<(String, Health)>), StreamError> {
        let (request, wait) = (SubscribeRequest::new("web", "dc1", None), Duration::from_secs(60));
        let open = async { Ok(self.channel.clone()) };
        let (index, all) =
            subscription.read(&self.streams, open, request, Block { index, wait }).await?;
        Ok((
            index,
            all.into_iter().map(|it| (it.instance.node.clone(), it.instance.health)).collect(),
        ))
    }

    async fn accept(&self, events: &[Event]) -> Script {
        let script = self.subscriptions.lock().await.recv().await.unwrap();
        events.iter().for_each(|event| script.send(event));
        script
    }
}

impl Script {
    /// Each byte has a frame of its own, since frames need not end where messages do.
    fn send(&self, event: &Event) {
        let bytes = [&[0], &(event.encoded_len() as u32).to_be_bytes()[..], &event.encode_to_vec()]
            .concat();
        bytes.into_iter().for_each(|byte| self.1.send(Frame::data(vec![byte].into())).unwrap());
    }

    fn end(&self, status: u16) {
        let trailers = HeaderMap::from_iter([("grpc-status".try_into().unwrap(), status.into())]);
        self.1.send(Frame::trailers(trailers)).unwrap();
    }
}

fn change(index: u64, node: &str, status: Option<&str>) -> Event {
    Event { index, update: Some(Update::of(node, 80, status)), ..Event::default() }
}

fn end_of_snapshot(index: u64) -> Event {
    Event { index, ends_snapshot: true, ..Event::default() }
}

fn snapshot(index: u64, nodes: &[&str]) -> Vec<Event> {
    let instances = nodes.iter().map(|node| change(index, node, Some("passing")));
    instances.chain([end_of_snapshot(index)]).collect()
}

fn passing(node: &str) -> (String, Health) {
    (node.to_owned(), Health::Passing)
}

#[tokio::test(start_paused = true)]
async fn only_whole_snapshots_and_whole_transactions_are_returned() {
    let (server, subscription, events) =
        (Server::start().await, Subscription::default(), snapshot(7, &["b", "a"]));
    let (first, script) = tokio::join!(server.read(&subscription, 5), server.accept(&events));
    assert_eq!(first.unwrap(), (7, vec![passing("a"), passing("b")]));

    let events = vec![
        change(9, "A", None),
        change(9, "B", Some("critical")),
        change(9, "c", Some("passing")),
    ];
    script.send(&Event { index: 9, batch: Some(Batch { events }), ..Event::default() });
    let expected = (9, vec![("B".to_owned(), Health::Critical), passing("c")]);
    assert_eq!(server.read(&subscription, 7).await.unwrap(), expected);
    assert_eq!(server.read(&subscription, 9).await.unwrap(), expected, "after the whole wait");

    script.send(&Event {
        index: 10,
        update: Some(Update::of("b", -1, Some("passing"))),
        ..Event::default()
    });
    assert_eq!(server.read(&subscription, 9).await.unwrap(), (10, vec![passing("c")]));
}

#[tokio::test(start_paused = true)]
async fn another_server_resumes_from_the_last_index_or_sends_a_new_snapshot() {
    let (subscription, events) = (Subscription::default(), snapshot(7, &["a"]));
    let [first, second, third] =
        [Server::start().await, Server::start().await, Server::start().await];
    let (_, script) = tokio::join!(first.read(&subscription, 5), first.accept(&events));
    assert_eq!(script.0, 0);

    let events = [change(8, "b", Some("passing"))];
    let (read, script) = tokio::join!(second.read(&subscription, 7), second.accept(&events));
    assert_eq!((script.0, read.unwrap()), (7, (8, vec![passing("a"), passing("b")])));

    let events =
        [vec![Event { announces_snapshot: true, ..Event::default() }], snapshot(12, &["c"])]
            .concat();
    let (read, script) = tokio::join!(third.read(&subscription, 8), third.accept(&events));
    assert_eq!((script.0, read.unwrap()), (8, (12, vec![passing("c")])));
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_trusted_is_an_error() {
    let portless =
        Event { index: 7, update: Some(Update::of("a", 0, Some("passing"))), ..Event::default() };
    let nothing: fn(&Script) = |_| {};
    for (events, then, cause, are_offered) in [
        (snapshot(4, &["a"]), nothing, "behind", true),
        (vec![change(7, "a", Some("passing"))], nothing, "in time", true),
        (vec![portless, end_of_snapshot(7)], nothing, "no port", true),
        (snapshot(5, &["a"]), |script| script.end(10), "restored", true),
        (Vec::new(), |script| script.end(8), "status 8", true),
        (Vec::new(), |script| script.end(12), "does not stream", false),
        (Vec::new(), |it| it.1.send(Frame::data(vec![0xff; 5].into())).unwrap(), "decoded", true),
    ] {
        let (server, subscription) = (Server::start().await, Subscription::default());
        let (read, _script) = tokio::join!(server.read(&subscription, 5), async {
            let script = server.accept(&events).await;
            then(&script);
            script
        });
        let error = read.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(server.streams.are_offered(), are_offered, "{error}");
    }
}
