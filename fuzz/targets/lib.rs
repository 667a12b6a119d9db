//! What the targets share.

use std::borrow::Cow;

use fastrand::Rng;
use serin_routemap::{Request, Router, find_cookie};

/// Rare in msgpack and protobuf. Unlike a length, it stays right when a message is mutated.
const SEPARATOR: [u8; 2] = [0xc1; 2];

/// The first few messages of an input.
pub fn messages(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    let next = move || {
        let bytes = rest?;
        let end = bytes.windows(2).position(|pair| pair == SEPARATOR).unwrap_or(bytes.len());
        rest = bytes.get(end + 2..);
        Some(&bytes[..end])
    };
    std::iter::from_fn(next).take(16)
}

/// A request.
pub struct Sample<'s> {
    pub host: &'s [u8],
    pub target: &'s [u8],
    pub cookies: &'s [u8],
}

impl Request for Sample<'_> {
    fn header(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        match name {
            ":authority" => Some(self.host.into()),
            ":path" => Some(self.target.into()),
            _ => None,
        }
    }

    fn cookie(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        find_cookie(self.cookies, name).map(Cow::from)
    }

    fn client_ip(&self) -> Option<Cow<'_, [u8]>> {
        Some(b"127.0.0.1".into())
    }
}

/// Where a request goes, after checking that it can go there.
pub fn decide(router: &Router, request: &Sample, app: Option<&str>) -> Option<(String, String)> {
    let mut rng = Rng::with_seed(1);
    let decision = router.decide(request, app, &mut rng).ok()?;
    assert!(router.has_version(decision.app(), decision.version()));
    assert!(!decision.settings().disabled);
    assert!(decision.stripped_target(request).is_none_or(|target| target.starts_with(b"/")));

    let picked = decision.pick(&mut rng, |endpoint| endpoint.weight % 2 == 0);
    assert!(picked[0].is_some());
    let mut addresses: Vec<_> = picked.iter().flatten().map(|it| &it.address).collect();
    addresses.sort();
    assert!(addresses.is_sorted_by(|a, b| a < b), "a retry goes to the same address");
    Some((decision.app().to_owned(), decision.version().to_owned()))
}
