//! The decision alone, natively: from a request to its app, version and three instances.

use std::borrow::Cow;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use serin_routemap::feed::{AppChange, MapId, Update};
use serin_routemap::{
    App, Endpoint, Groups, KeyKind, KeySource, Request, Router, Settings, Share, Version,
};

use crate::figures::{interleave, number, table};

const ROUNDS: usize = 15;
const PASSES: usize = 20;
const REQUESTS: usize = 10_000;

struct SampleRequest {
    host: String,
    user: String,
}

impl Request for SampleRequest {
    fn header(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        Some(if name == ":authority" { &self.host } else { &self.user }.as_bytes().into())
    }

    fn cookie(&self, _: &str) -> Option<Cow<'_, [u8]>> {
        None
    }

    fn client_ip(&self) -> Option<Cow<'_, [u8]>> {
        None
    }
}

pub(crate) fn run() -> String {
    // Each size gives the apps, the exact groups of each app, and the apps that get requests.
    let sizes =
        [(10, 10, 10), (1000, 10, 10), (10_000, 10, 10), (10, 10_000, 10), (10_000, 10, 10_000)];
    let cases = sizes.map(|(apps, groups, busy)| {
        let ask = |user| SampleRequest {
            host: format!("app-{:05}", fastrand::usize(..busy) * (apps / busy)),
            user: format!("user-{user}"),
        };
        (router(apps, groups), Vec::from_iter((0..REQUESTS).map(ask)))
    });
    let mut rng = fastrand::Rng::new();
    let mut pass = |at: usize| {
        for request in &cases[at].1 {
            black_box(
                cases[at].0.decide(request, None, &mut rng).unwrap().pick(&mut rng, |_| false),
            );
        }
    };
    let nanos = interleave(cases.len(), ROUNDS, |at| {
        let start = Instant::now();
        (0..PASSES).for_each(|_| pass(at));
        vec![start.elapsed().as_secs_f64() * 1e9 / (PASSES * REQUESTS) as f64]
    });
    let rows = sizes.iter().enumerate().map(|(at, (apps, groups, busy))| {
        let allocations = allocation_counter::measure(|| pass(at)).count_total;
        let [apps, groups, busy] = [apps, groups, busy].map(ToString::to_string);
        [
            apps,
            groups,
            busy,
            number(nanos[at].median()),
            nanos[at].ratio_to(&nanos[0]).to_string(),
            allocations.to_string(),
        ]
    });
    table(
        [
            "Apps",
            "Exact groups of each",
            "Apps with traffic",
            "ns for a decision",
            "Times the first",
            "Allocations",
        ],
        rows,
    )
}

fn router(apps: usize, groups: usize) -> Router {
    let version = |weight, exact| Version {
        share: Share { weight, up: true, ..Share::default() },
        groups: Arc::new(Groups { exact, patterns: Vec::new() }),
        endpoints: (1..=5)
            .map(|host| Endpoint {
                address: format!("192.0.2.{host}:80"),
                name: String::new(),
                weight: 1,
            })
            .collect(),
    };
    let app = |number| {
        let name = format!("app-{number:05}");
        let key = KeySource::new(KeyKind::Header, "x-correlation-id");
        let settings = Settings {
            hosts: vec![name.clone()],
            paths: vec![String::new()],
            key,
            ..Settings::default()
        };
        let testers = (0..groups).map(|number| format!("tester-{number}")).collect();
        let versions =
            [("v1".into(), version(90, Vec::new())), ("v2".into(), version(10, testers))].into();
        AppChange::between(&name, None, Some(&App { settings, versions })).unwrap()
    };
    let mut router = Router::default();
    router.apply(Update::new(None, MapId::default(), (0..apps).map(app).collect())).unwrap();
    router
}
