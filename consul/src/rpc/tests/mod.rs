//! Tests the whole client against scripted servers.

mod server;
mod tls;

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;

use self::server::Cluster;
use super::{FromRpc, call};
use crate::{Client, Error, Instance, Operation, RpcConfig, msgpack};

type Values = mpsc::UnboundedReceiver<Result<String, Error>>;

/// Returns a channel of everything that a watch on one key returns.
fn follow(client: &Client) -> Values {
    let (sender, values) = mpsc::unbounded_channel();
    let mut watch = client.watch_keys("k");
    let text = |keys: Vec<crate::KvEntry>| String::from_utf8_lossy(&keys[0].value).into_owned();
    tokio::spawn(async move { while sender.send(watch.next().await.map(text)).is_ok() {} });
    values
}

async fn next(values: &mut Values) -> String {
    values.recv().await.unwrap().unwrap()
}

fn key(index: u64, value: &str) -> Value {
    json!({"Index": index, "KnownLeader": true, "LastContact": 0, "Entries": [{"Key": "k", "Value": value}]})
}

/// Returns a cluster, and a watch that has read its key at index 5.
async fn watching(size: usize, config: RpcConfig) -> (Cluster, Values) {
    let mut cluster = Cluster::start(size, None).await;
    let mut values = follow(&cluster.client(config));
    cluster.call().await.reply("", key(5, "first")).await;
    assert_eq!(next(&mut values).await, "first");
    (cluster, values)
}

#[tokio::test]
async fn a_followers_reply_is_accepted_only_while_it_is_current() {
    let config = RpcConfig { max_stale: Some(Duration::from_secs(2)), ..RpcConfig::default() };
    let (mut cluster, mut values) = watching(1, config).await;
    for (index, field, value, believed) in [
        (6, "LastContact", json!(2_000_000_000_u64), true),
        (7, "LastContact", json!(2_000_000_001_u64), false),
        (8, "KnownLeader", json!(false), false),
        // A lower index, as after a restore, is accepted only from the leader.
        (3, "Index", json!(3), false),
    ] {
        let mut call = cluster.call().await;
        assert_eq!(call.body["AllowStale"], true);
        let mut answer = key(index, "follower");
        answer[field] = value;
        call.reply("", answer).await;
        let leaders = format!("leader {index}");
        if !believed {
            let mut call = cluster.call().await;
            let expected =
                json!({"Datacenter": "dc1", "Token": null, "Key": "k", "RequireConsistent": true});
            assert_eq!(call.body, expected);
            call.reply("", key(index, &leaders)).await;
        }
        assert_eq!(next(&mut values).await, if believed { "follower" } else { &leaders });
    }
}

#[tokio::test]
async fn a_server_in_any_trouble_is_left_with_no_error() {
    let leave = async |trouble| {
        let (mut cluster, mut values) = watching(2, RpcConfig::default()).await;
        let mut blocked = cluster.call().await;
        let node = &mut cluster.nodes[blocked.server];
        match trouble {
            "killed" => node.task.abort_all(),
            "silent" => node.state.silent.store(true, Ordering::Relaxed),
            "cut off" => node.state.leaderless.store(true, Ordering::Relaxed),
            "unlisted" => cluster.list.send_modify(|list| drop(list.remove(blocked.server))),
            refusal => blocked.reply(refusal, json!({})).await,
        }
        let mut call = cluster.call().await;
        while call.server == blocked.server {
            call.reply(trouble, json!({})).await;
            call = cluster.call().await;
        }
        assert_eq!(call.body["MinQueryIndex"], 5, "{trouble}");
        call.reply("", key(6, "second")).await;
        assert_eq!(next(&mut values).await, "second", "{trouble}");
    };
    let troubles = ["killed", "silent", "cut off", "unlisted", "rpc error making call: EOF"];
    futures_util::future::join_all(troubles.map(leave)).await;
}

const LIMITED: &str = "rate limit exceeded, try again later or against a different server";

#[tokio::test]
async fn a_limited_read_stays_with_its_server() {
    let mut cluster = Cluster::start(3, None).await;
    let mut watch = cluster.client(RpcConfig::default()).watch_keys("k");
    let outcome = tokio::spawn(async move { watch.next().await });
    let mut call = cluster.call().await;
    let server = call.server;
    for _ in 0..2 {
        call.reply(LIMITED, json!({})).await;
        call = cluster.call().await;
        assert_eq!(call.server, server);
    }
    call.reply("", key(5, "first")).await;
    assert_eq!(outcome.await.unwrap().unwrap().len(), 1);
}

#[tokio::test]
async fn limited_writes_back_off_until_one_fails_without_being_sent() {
    let mut cluster = Cluster::start(1, None).await;
    let client = cluster.client(RpcConfig::default());
    for _ in 0..8 {
        let write = client.transact(&[]);
        tokio::pin!(write);
        tokio::select! {
            outcome = &mut write => return assert!(matches!(outcome, Err(Error::RateLimited(_)))),
            mut call = cluster.call() => call.reply(LIMITED, json!({})).await,
        }
        assert!(matches!(write.await, Err(Error::RateLimited(_))));
    }
    panic!("every write was sent");
}

#[tokio::test]
async fn trouble_in_another_datacenter_is_not_held_against_the_server() {
    let mut cluster = Cluster::start(2, None).await;
    let mut remote = cluster.client(RpcConfig::default()).watch_service_in("web", "dc2");
    let outcome = tokio::spawn(async move { remote.next().await });
    let mut call = cluster.call().await;
    let server = call.server;
    for _ in 0..4 {
        call.reply("rpc error making call: EOF", json!({})).await;
        call = cluster.call().await;
        assert_eq!((call.server, &call.body["Datacenter"]), (server, &json!("dc2")));
    }
    call.reply("", json!({"Index": 1})).await;
    // After an empty reply, the client asks for its permissions.
    cluster.call().await.reply("ACL support disabled", json!({})).await;
    assert!(outcome.await.unwrap().unwrap().is_empty());
}

#[tokio::test]
async fn a_dropped_client_ends_its_tasks() {
    let mut cluster = Cluster::start(1, None).await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let mut watch = cluster.client(RpcConfig::default()).watch_keys("k");
    let watching = tokio::spawn(async move { watch.next().await.and(watch.next().await) });
    cluster.call().await.reply("", key(5, "first")).await;
    let _blocked = cluster.call().await;
    watching.abort();
    let ended = async {
        while tasks() > before {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(4), ended).await.unwrap();
}

#[tokio::test]
async fn a_watch_does_not_sleep_on_a_server_without_a_leader() {
    let config = RpcConfig { max_stale: Some(Duration::ZERO), ..RpcConfig::default() };
    let (mut cluster, _values) = watching(1, config).await;
    let blocked = cluster.call().await;
    assert_eq!(blocked.body["AllowStale"], false);
    cluster.nodes[0].state.leaderless.store(true, Ordering::Relaxed);
    assert_eq!(cluster.call().await.body["RequireConsistent"], true);
}

#[tokio::test]
async fn a_first_server_is_waited_for_and_only_losing_the_last_is_an_error() {
    let mut cluster = Cluster::start(1, None).await;
    let list = cluster.list.send_replace(Vec::new());
    let mut values = follow(&cluster.client(RpcConfig::default()));
    tokio::task::yield_now().await;
    cluster.list.send_replace(list);
    let mut call = cluster.call().await;
    cluster.list.send_replace(Vec::new());
    call.reply("", key(5, "first")).await;
    assert_eq!(next(&mut values).await, "first");
    cluster.nodes[0].task.abort_all();
    assert!(matches!(values.recv().await, Some(Err(Error::NoServer(_)))));
}

#[tokio::test]
async fn clients_spread_over_the_servers() {
    let mut cluster = Cluster::start(3, None).await;
    let _watches = [(); 60].map(|()| follow(&cluster.client(RpcConfig::default())));
    let mut calls = Vec::new();
    for _ in 0..60 {
        calls.push(cluster.call().await);
    }
    assert!((0..3).all(|server| calls.iter().any(|call| call.server == server)));
}

#[tokio::test]
async fn a_thousand_calls_block_at_once_and_cancelled_ones_end_cleanly() {
    let mut cluster = Cluster::start(1, None).await;
    let client = cluster.client(RpcConfig::default());
    let mut tasks = tokio::task::JoinSet::new();
    let mut calls = Vec::new();
    for _ in 0..1000 {
        let mut watch = client.watch_keys("k");
        tasks.spawn(async move { watch.next().await });
        calls.push(cluster.call().await);
    }
    tasks.shutdown().await;
    // This is larger than a stream's window, so it is sent only if the client keeps reading.
    calls[0].reply("", key(1, &"x".repeat(1 << 20))).await;
    assert_eq!(calls[0].stream.read(&mut [0]).await.unwrap(), 0);
    let mut values = follow(&client);
    cluster.call().await.reply("", key(2, "own")).await;
    assert_eq!(next(&mut values).await, "own");
}

#[tokio::test]
async fn refusals_are_typed_and_hide_the_token() {
    let config = RpcConfig { token: Some(" hunter2\n".into()), ..RpcConfig::default() };
    let (mut cluster, mut values) = watching(1, config).await;
    for (refusal, kind) in [
        ("rpc error making call: ACL not found: hunter2", "Denied"),
        (
            "rate limit exceeded for operation that can only be performed by the leader",
            "RateLimited",
        ),
        ("No path to datacenter", "Unexpected"),
    ] {
        let mut call = cluster.call().await;
        assert_eq!(call.body["Token"], "hunter2");
        call.reply(refusal, json!({})).await;
        let error = format!("{:?}", values.recv().await.unwrap().unwrap_err());
        assert!(error.starts_with(kind) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_transaction_reports_its_rollback_and_is_never_repeated() {
    let mut cluster = Cluster::start(2, None).await;
    let client = cluster.client(RpcConfig::default());
    let steps = [Operation::DeleteNode { node: "n".into() }];
    for (error, body, expected) in [
        ("", json!({"Results": [], "Errors": null}), "Ok"),
        ("", json!({"Errors": [{"OpIndex": 0, "What": "no such node"}]}), "Err(RolledBack"),
        ("", json!({"Errors": [{"What": "Permission denied"}]}), "Err(Denied"),
        ("rpc error making call: EOF", json!({}), "Err(Unavailable"),
    ] {
        let server = async { cluster.call().await.reply(error, body).await };
        let (outcome, ()) = tokio::join!(client.transact(&steps), server);
        assert!(format!("{outcome:?}").starts_with(expected), "{outcome:?}");
    }
}

#[tokio::test]
async fn an_endless_reply_is_cut_off() {
    let mut stream = tokio::io::join(tokio::io::repeat(0x91), tokio::io::sink());
    let outcome = call::exchange(&mut stream, Vec::new(), 4096, || ()).await;
    assert!(matches!(outcome, Err(Error::TooLarge(4096))));
}

#[test]
fn a_malformed_instance_is_skipped_and_members_are_marked() {
    let mut body = Vec::new();
    let member = json!({"Service": {"ID": "a"}, "Checks": [null, {"CheckID": "serfHealth"}]});
    let nodes = json!([null, {"Service": {"Tags": 3}}, member, {"Service": {"ID": "b"}}]);
    msgpack::encode(&json!({"Index": 1, "Nodes": nodes}), &mut body);
    let found = Vec::<Instance>::from_rpc(call::parse(&body).unwrap());
    let found = Vec::from_iter(found.iter().map(|one| (&*one.id, one.on_member)));
    assert_eq!(found, [("a", true), ("b", false)]);
}
