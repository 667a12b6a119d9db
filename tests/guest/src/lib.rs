//! A filter for testing hosts. The request's path picks what it does; others pass untouched.
//!
//! It judges nothing itself. It tells what the host did, and the tests hold the expected values.

// A panic is a trap, which the test sees as a 503.
#![allow(clippy::unwrap_used, clippy::panic)]

mod exchange;
mod hostile;
mod probes;
mod raw;
mod root;

use proxy_wasm::hostcalls;

/// Answers the effective request with one finding a line.
fn tell(findings: &[String]) {
    hostcalls::send_http_response(200, vec![], Some(findings.join("\n").as_bytes())).unwrap();
}

fn text(bytes: Option<Vec<u8>>) -> String {
    bytes.map_or("none".into(), |bytes| String::from_utf8_lossy(&bytes).into_owned())
}

mod entry {
    #![allow(missing_docs, unreachable_pub, reason = "the SDK's macro writes the export")]

    proxy_wasm::main! {{
        proxy_wasm::set_log_level(proxy_wasm::types::LogLevel::Info);
        proxy_wasm::set_root_context(|_| Box::<crate::root::Root>::default());
    }}
}
