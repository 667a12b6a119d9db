//! A request's cookies, query string, path and host.

#![no_main]

use std::sync::LazyLock;

use prost::Message;
use serin_fuzz::{Sample, decide, messages};
use serin_routemap::feed::Update;
use serin_routemap::{KeyKind, KeySource, Router, find_cookie, normalise_path};

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    let update = messages(include_bytes!("../seeds/feed/update")).next().unwrap();
    let mut router = Router::default();
    router.apply(Update::decode(update).unwrap()).unwrap();
    router
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut lines = input.split(|&byte| byte == b'\n');
    let [name, host, target, cookies] = [(); 4].map(|()| lines.next().unwrap_or_default());
    let name = String::from_utf8_lossy(name);
    let request = Sample { host, target, cookies };

    let cookie = find_cookie(cookies, &name);
    assert_eq!(cookie, find_cookie(cookies, &name.to_ascii_uppercase()));
    if !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        assert!(cookie.is_none_or(|value| !value.contains(&b';')));
        let twice = [cookies, b"; ", name.as_bytes(), b"=last"].concat();
        assert_eq!(find_cookie(&twice, &name), cookie.or(Some(b"last")), "the first one wins");
    }

    let parameter = KeySource::new(KeyKind::Query, &name).read(&request);
    assert!(!parameter.contains(&b'&') && (parameter.is_empty() || target.contains(&b'?')));

    let path = normalise_path(target);
    assert_eq!(normalise_path(&path), path);
    assert!(path.starts_with(b"/") && path.iter().all(u8::is_ascii_graphic));
    assert!(path.split(|&byte| byte == b'/').all(|segment| !matches!(segment, b"." | b"..")));

    let shouted = Sample { host: &host.to_ascii_uppercase(), ..request };
    assert_eq!(decide(&ROUTER, &request, None), decide(&ROUTER, &shouted, None));
});
