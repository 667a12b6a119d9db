//! The parsers, as the fuzz targets call them. Each panics if an invariant is broken.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::FutureExt;
use prost::Message;
use serin_consul::KvEntry;
use serin_routemap::Router;
use serin_routemap::feed::{AppChange, MapId, Update};
use serin_routing::compile::{Compiler, Input, Options, Service};
use serin_routing::routes::Routes;
use serin_routing::rules::{self, Keys};

use crate::feed::{Answer, Feed, PollCall};

/// Reads lines of `key=value` as one app's keys. A filter must accept the resulting map.
pub fn kv(lines: &[u8]) {
    let pair = |line: &[u8]| {
        let (key, value) = line.split_at(line.iter().position(|&byte| byte == b'=')?);
        Some((String::from_utf8_lossy(key).into_owned(), value[1..].to_vec()))
    };
    let keys: Keys = lines.split(|&byte| byte == b'\n').filter_map(pair).collect();
    let reading = rules::read("", "web", &keys, false);

    let untidy = |value: &[u8]| ["\u{feff} ".as_bytes(), value, b"\r\n"].concat();
    let untidy = keys.iter().map(|(key, value)| (key.clone(), untidy(value))).collect();
    assert_eq!(rules::read("", "web", &untidy, false), reading);

    let versions = || reading.rules.versions.values();
    assert!(versions().filter(|version| version.default).count() <= 1);
    let mut claimed = BTreeSet::new();
    for version in versions() {
        let own =
            BTreeSet::from_iter(version.groups.exact.iter().map(|it| it.to_ascii_lowercase()));
        assert!(own.into_iter().all(|group| claimed.insert(group)), "two versions have one group");
    }

    let routes = compile(keys);
    let apps = routes.apps.iter();
    let changes =
        apps.filter_map(|(name, app)| AppChange::between(name, None, Some(&app.to_app())));
    let outcome = Router::default().apply(Update::new(None, MapId::default(), changes.collect()));
    assert!(outcome.is_ok(), "{outcome:?}");
}

/// Gives a feed each message as a poll, a report and a map. A router must accept every update that
/// the feed returns.
pub fn reports<'m>(messages: impl Iterator<Item = &'m [u8]>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let runtime = runtime.expect("a runtime with no I/O starts");
    let _timers = runtime.enter();
    let feed = Feed::new();
    feed.publish(compile(
        ["versions/v1/weight", "serinRollout"].map(|key| (key.into(), "1".into())).into(),
    ));
    for message in messages {
        if let Ok(poll) = PollCall::decode(message)
            && let Some(Answer::Update(update)) = feed.poll(poll, &Arc::default()).now_or_never()
        {
            assert!(Update::decode(update).is_ok_and(|it| Router::default().apply(it).is_ok()));
        }
        let _ = feed.report(message);
        feed.rounds();
        let _ = crate::feed::routes_of(message);
        assert!(serde_json::to_string(&feed.worker_statuses()).is_ok());
    }
}

fn compile(keys: Keys) -> Routes {
    let entry = |(key, value)| KvEntry { key: format!("web/{key}"), value, modify_index: 1 };
    let mut compiler = Compiler::new(Options::default());
    compiler.handle(Input::Keys(keys.into_iter().map(entry).collect()));
    compiler.handle(Input::Instances("web".into(), Vec::new()));
    if let Some(routes) = compiler.compile() {
        return routes;
    }
    let elsewhere = compiler.services().filter_map(|(_, datacenter)| datacenter);
    for datacenter in Vec::from_iter(elsewhere.map(str::to_owned)) {
        compiler.handle(Input::Unreadable(Service {
            name: "web".into(),
            datacenter: Some(datacenter),
        }));
    }
    compiler.compile().expect("the keys and instances are known")
}
