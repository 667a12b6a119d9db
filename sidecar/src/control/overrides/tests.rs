use serin_consul::UserEvent;

use super::event::{Ignored, open, seal};
use super::*;
use crate::net::Tokens;

fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000 + seconds)
}

fn entry(disable: &[&str], seconds: f64, last: Option<&Entry>, now: u64) -> Entry {
    let disable = disable.iter().map(|id| id.to_string()).collect();
    OverrideRequest { disable, seconds, ..OverrideRequest::default() }
        .to_entry(last, at(now))
        .unwrap()
}

#[test]
fn only_a_fresh_event_with_our_secret_and_scope_opens() {
    let [ours, theirs, both] =
        ["0123456789abcdef", "fedcba9876543210", "fedcba9876543210\n0123456789abcdef"]
            .map(|text| Tokens::parse(text).unwrap());
    let scope = Scope { datacenter: "dc1".into(), prefix: "apps/".into() };
    let sent = entry(&["v2"], 600.0, None, 100);
    let event = seal(&ours, &scope, "web", &sent, at(100)).unwrap();
    assert_eq!(open(&both, &scope, &event, at(0), at(101)).unwrap(), ("web".into(), sent));

    for at_byte in 0..event.payload.len() {
        let mut payload = event.payload.clone();
        payload[at_byte] ^= 1;
        let forged = UserEvent::new(&event.name, &payload).unwrap();
        assert!(matches!(open(&ours, &scope, &forged, at(0), at(101)), Err(Ignored::BadSignature)));
    }
    assert!(matches!(open(&theirs, &scope, &event, at(0), at(101)), Err(Ignored::BadSignature)));
    let staging = Scope { datacenter: "staging".into(), ..scope.clone() };
    assert!(matches!(open(&ours, &staging, &event, at(0), at(101)), Err(Ignored::NotOurs)));
    for (started, now) in [(0, 161), (101, 102), (0, 39)] {
        assert!(matches!(
            open(&ours, &scope, &event, at(started), at(now)),
            Err(Ignored::NotFresh)
        ));
    }
}

#[test]
fn a_replaced_override_never_returns_even_after_a_restart() {
    let (mut book, long) = (Book::new("apps/"), entry(&["v2"], 86_400.0, None, 50));
    assert!(book.take("web", long.clone(), at(50)));
    // This sidecar's clock is behind that of the first.
    assert!(book.take("web", entry(&[], 0.0, Some(&long), 10), at(10)));

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("overrides.json");
    book.save(&path).unwrap();
    assert!(Book::load(&path, "other/").is_none());
    let mut book = Book::load(&path, "apps/").unwrap();
    assert!([60, 80_000, 90_000].iter().all(|now| !book.take("web", long.clone(), at(*now))));
}
