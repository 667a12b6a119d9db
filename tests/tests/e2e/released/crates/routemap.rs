//! `serin-routemap`, as released.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use prost::Message;
use serin_routemap::feed::{
    AppChange, CONTENT_TYPE, Counts, LATENCY_BOUNDS_MICROS, MapId, POLL_PATH, PROTOCOL, Poll,
    REPORT_PATH, Report, Update, VersionChange, VersionCounts,
};
use serin_routemap::{
    App, ApplyError, Decision, Endpoint, Groups, KeyKind, KeySource, MAX_TRIES, PatternError,
    Refusal, Request, Router, Rule, Settings, Share, USER_BUCKETS, Version, check_patterns,
    find_cookie, normalise_path,
};
use serin_tests::released::messages as released;

implements!(
    Settings, KeySource, Share, Groups, Endpoint, MapId, Poll, Update, AppChange, VersionChange,
    Report, VersionCounts, Counts => Message + Clone + Debug + Default + PartialEq
);
implements!(App, Version => Clone + Debug + Default + PartialEq + Send + Sync);
implements!(KeyKind, MapId, Refusal, Rule => Copy + Debug + Eq);
implements!(KeyKind => Default + Into<i32> + TryFrom<i32>);
implements!(Share => Copy);
implements!(ApplyError, PatternError, Refusal => Error + Send + Sync);
implements!(Router => Default + Send + Sync);

const _: [u64; 40] = LATENCY_BOUNDS_MICROS;
const _: [Rule; 6] = [
    Rule::Candidate,
    Rule::ExactGroup,
    Rule::RegexGroup,
    Rule::DefaultGroup,
    Rule::Weights,
    Rule::Random,
];
const _: [Refusal; 4] =
    [Refusal::UnknownApp, Refusal::Disabled, Refusal::NothingUp, Refusal::NoWeight];
const _: fn(u32) -> ApplyError = ApplyError::Protocol;
const _: fn(String) -> ApplyError = ApplyError::KeyKind;
const _: fn(String, PatternError) -> ApplyError = ApplyError::Pattern;

const MAP: MapId = MapId { epoch: 1, sequence: 1 };

struct Get(&'static str);

impl Request for Get {
    fn header(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        match name {
            ":authority" => Some(b"web".into()),
            ":path" => Some(self.0.as_bytes().into()),
            _ => None,
        }
    }

    fn cookie(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        find_cookie(b"a=1; uid=alice", name).map(Cow::from)
    }

    fn client_ip(&self) -> Option<Cow<'_, [u8]>> {
        None
    }
}

fn app() -> App {
    let settings = Settings {
        hosts: vec!["web".to_owned()],
        paths: vec!["/cart".to_owned()],
        strip_path: true,
        key: KeySource { kind: KeyKind::Cookie as i32, name: "uid".to_owned() },
        salt: "pepper".to_owned(),
        disabled: false,
        rewrite_host: false,
        count_buckets: false,
    };
    let endpoint =
        Endpoint { address: "192.0.2.1:80".to_owned(), name: "one.example".to_owned(), weight: 1 };
    let version = Version {
        share: Share { weight: 1, up: true, candidate: false, default: false },
        groups: Arc::new(Groups { exact: vec!["alice".to_owned()], patterns: Vec::new() }),
        endpoints: Arc::from([endpoint]),
    };
    App { settings, versions: BTreeMap::from([("v1".to_owned(), version)]) }
}

#[test]
fn a_router_decides() {
    let (app, mut router, mut rng) = (app(), Router::default(), Rng::with_seed(1));
    let change: AppChange = AppChange::between("web", None, Some(&app)).unwrap();
    router.apply(Update::new(None, MAP, vec![change])).unwrap();
    assert_eq!(router.map(), Some(MAP));
    assert_eq!(router.to_update().map(|update: Update| update.map), Some(MAP));
    assert!(router.has_version("web", "v1"));

    let request = Get("/cart/items");
    assert_eq!(router.app_of(&request), Some("web"));
    let decision: Decision<'_> = router.decide(&request, None, &mut rng).unwrap();
    assert_eq!((decision.app(), decision.version()), ("web", "v1"));
    assert_eq!((decision.rule(), decision.settings()), (Rule::ExactGroup, &app.settings));
    assert_eq!(decision.stripped_target(&request), Some(b"/items".to_vec()));
    assert!(decision.bucket() < USER_BUCKETS);
    let _: u64 = decision.fingerprint();
    let picked: [Option<&Arc<Endpoint>>; MAX_TRIES] = decision.pick(&mut rng, |_: &Endpoint| false);
    assert!(picked[0].unwrap().host().starts_with("one.example"));

    let refusal = router.decide(&request, Some("other"), &mut rng).err();
    assert_eq!(refusal.map(Refusal::status), Some(404_u16));
    let gap = Update::new(Some(MapId { epoch: 2, sequence: 1 }), MAP, Vec::new());
    assert!(matches!(router.apply(gap), Err(ApplyError::Gap)));
}

#[test]
fn the_helpers_and_constants_keep_their_meaning() {
    let mut key = KeySource::new(KeyKind::Header, "uid");
    key.set_kind(KeyKind::Cookie);
    assert_eq!((key.kind(), &*key.read(&Get("/"))), (KeyKind::Cookie, &b"alice"[..]));
    let kinds = [KeyKind::Header, KeyKind::Cookie, KeyKind::Query, KeyKind::ClientIp];
    assert_eq!(kinds.map(i32::from), [0, 1, 2, 3]);
    assert_eq!(normalise_path(b"/a/../b"), Cow::from(b"/b"));
    assert!(check_patterns(&["(".to_owned()]).is_err());
    assert_eq!((PROTOCOL, MAX_TRIES, USER_BUCKETS), (1_u32, 3_usize, 32_usize));
    assert_eq!(
        [POLL_PATH, REPORT_PATH, CONTENT_TYPE],
        ["/v1/feed/poll", "/v1/feed/report", "application/x-protobuf"]
    );
}

/// Asserts that `Released`, the same message as 0.1.0 had it, reads every field.
#[track_caller]
fn assert_reads_as<Released: Message + Default + Debug>(message: impl Message + Debug) {
    let read = Released::decode(&*message.encode_to_vec()).unwrap();
    assert_eq!(format!("{read:?}"), format!("{message:?}"));
}

#[test]
fn the_messages_keep_their_tags() {
    assert_reads_as::<released::Poll>(Poll {
        protocol: PROTOCOL,
        worker: "worker".to_owned(),
        applied: Some(MAP),
        problem: Some("none".to_owned()),
        wait_millis: 5,
    });

    let Version { share, groups, endpoints } = app().versions.remove("v1").unwrap();
    let version = VersionChange {
        id: "v1".to_owned(),
        removed: true,
        share: Some(share),
        groups: Some(Groups::clone(&groups)),
        dropped: vec!["192.0.2.2:80".to_owned()],
        endpoints: endpoints.to_vec(),
    };
    let change = AppChange {
        name: "web".to_owned(),
        removed: true,
        settings: None,
        versions: vec![version],
    };
    let update = Update { protocol: PROTOCOL, map: MAP, base: Some(MAP), changes: vec![change] };
    assert_reads_as::<released::Update>(update);

    let mut total = Counts {
        requests: 1,
        errors: 2,
        connect_failures: 3,
        latency: Vec::new(),
        latency_sum_micros: 4,
    };
    total.record(Duration::from_millis(1), true, 1);
    let buckets = vec![total.clone()];
    let counts = VersionCounts { app: "web".to_owned(), version: "v1".to_owned(), total, buckets };
    assert_reads_as::<released::Report>(Report {
        worker: "worker".to_owned(),
        versions: vec![counts],
    });
}
