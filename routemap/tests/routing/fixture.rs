use std::borrow::Cow;
use std::collections::BTreeMap;

use fastrand::Rng;
use proptest::test_runner::{Config, RngSeed};
use serin_routemap::feed::{AppChange, MapId, Update};
use serin_routemap::*;

pub(crate) struct Headers<'a>(pub(crate) &'a [(&'a str, &'a str)]);

impl Headers<'_> {
    fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter(move |header| header.0 == name).map(|header| header.1.as_bytes())
    }
}

impl Request for Headers<'_> {
    fn header(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        self.0.iter().find(|header| header.0 == name).map(|header| header.1.as_bytes().into())
    }

    fn cookie(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        self.all("cookie").find_map(|header| find_cookie(header, name)).map(Cow::from)
    }

    fn client_ip(&self) -> Option<Cow<'_, [u8]>> {
        self.header("client-ip")
    }
}

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

pub(crate) fn endpoint(port: u16, weight: u64) -> Endpoint {
    Endpoint { address: format!("127.0.0.1:{port}"), name: String::new(), weight }
}

/// Returns an app whose versions are all up, and whose grouping key is the header `key`.
pub(crate) fn app(weights: &[(&str, u64)]) -> App {
    let version = |weight| Version {
        share: Share { weight, up: true, ..Default::default() },
        endpoints: [endpoint(80, 1)].into(),
        ..Version::default()
    };
    App {
        settings: Settings { key: KeySource::new(KeyKind::Header, "key"), ..Settings::default() },
        versions: weights.iter().map(|&(id, weight)| (id.to_owned(), version(weight))).collect(),
    }
}

pub(crate) fn map_id(sequence: u64) -> MapId {
    MapId { epoch: 1, sequence }
}

pub(crate) fn changes(old: &BTreeMap<&str, App>, new: &BTreeMap<&str, App>) -> Vec<AppChange> {
    let names = old.keys().filter(|name| !new.contains_key(*name)).chain(new.keys());
    names.filter_map(|name| AppChange::between(name, old.get(name), new.get(name))).collect()
}

pub(crate) fn router<'a>(apps: impl IntoIterator<Item = (&'a str, App)>) -> Router {
    let changes = changes(&BTreeMap::new(), &apps.into_iter().collect());
    let mut router = Router::default();
    router.apply(Update::new(None, map_id(1), changes)).unwrap();
    router
}

pub(crate) fn decide<'r>(
    router: &'r Router,
    app: &str,
    key: &str,
) -> Result<Decision<'r>, Refusal> {
    router.decide(&Headers(&[("key", key)]), Some(app), &mut Rng::with_seed(1))
}
