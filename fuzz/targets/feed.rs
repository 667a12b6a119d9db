//! What comes down the feed: updates, applied in turn and then decided on.

#![no_main]

use prost::Message;
use serin_fuzz::{Sample, decide, messages};
use serin_routemap::Router;
use serin_routemap::feed::Update;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut router = Router::default();
    for update in messages(input).filter_map(|message| Update::decode(message).ok()) {
        let before = router.to_update();
        if router.apply(update).is_err() {
            assert_eq!(router.to_update(), before, "a refused update left a trace");
        }
    }

    // A new filter starts from the map that an old one saved.
    let Some(saved) = router.to_update() else { return };
    let mut heir = Router::default();
    heir.apply(Update::decode(&*saved.encode_to_vec()).unwrap()).unwrap();
    assert_eq!(heir.to_update().as_ref(), Some(&saved));

    let names = saved.changes.iter().map(|app| Some(app.name.as_str()));
    for app in names.chain([None]) {
        for cookies in ["", "pid=alice", "pid=bob", "pid=carol; serin_version=v2"] {
            let cookies = cookies.as_bytes();
            let request = Sample { host: b"web.example", target: b"/api/a?pid=bob", cookies };
            assert_eq!(decide(&router, &request, app), decide(&heir, &request, app));
        }
    }
});
