//! Host calls whose outcome is known at once.

use std::time::{Duration, UNIX_EPOCH};

use proxy_wasm::hostcalls::*;
use proxy_wasm::types::{LogLevel, MapType, MetricType};

use crate::{raw, text};

pub(crate) fn run(path: &str) -> Option<Vec<String>> {
    Some(match path {
        "/pseudo-headers" => pseudo_headers(),
        "/properties" => properties(),
        "/shared-data" => shared_data(),
        "/count" => count(),
        "/metrics" => metrics(),
        "/logs" => logs(),
        "/time" => time(),
        "/mistakes" => mistakes(),
        "/wasi" => raw::wasi(),
        "/bad-arguments" => raw::bad_arguments(),
        "/bad-pointers" => raw::bad_pointers(),
        "/grpc-calls" => raw::grpc_calls(),
        _ => return None,
    })
}

fn pseudo_headers() -> Vec<String> {
    let pairs = get_map(MapType::HttpRequestHeaders).unwrap().into_iter();
    let pseudo = pairs.filter(|(name, _)| name.starts_with(':') || name == "host");
    let mut lines: Vec<_> = pseudo.map(|(name, value)| format!("{name} {value}")).collect();
    lines.sort();
    lines
}

fn properties() -> Vec<String> {
    set_property(vec!["mine"], Some(b"kept")).unwrap();
    let names = get_map_value(MapType::HttpRequestHeaders, "x-names").unwrap().unwrap();
    names.split(' ').map(|name| text(get_property(name.split('.').collect()).unwrap())).collect()
}

fn shared_data() -> Vec<String> {
    let get = || get_shared_data("key").unwrap();
    let set =
        |value: &str, cas| format!("{:?}", set_shared_data("key", Some(value.as_bytes()), cas));
    let mut findings = vec![format!("unset {:?}", get()), format!("set {}", set("one", None))];
    let (value, cas) = get();
    findings.extend([
        format!("holds {}", text(value)),
        format!("fresh cas {}", set("two", cas)),
        format!("stale cas {}", set("three", cas)),
        format!("holds {}", text(get().0)),
        format!("no cas {}", set("four", None)),
        format!("holds {}", text(get().0)),
    ]);
    findings
}

/// Adds one to a number that all instances share.
fn count() -> Vec<String> {
    loop {
        let (value, cas) = get_shared_data("count").unwrap();
        let next = (text(value).parse().unwrap_or(0) + 1).to_string();
        if set_shared_data("count", Some(next.as_bytes()), cas).is_ok() {
            return vec![next];
        }
    }
}

fn metrics() -> Vec<String> {
    let counter = define_metric(MetricType::Counter, "hits").unwrap();
    increment_metric(counter, 2).unwrap();
    increment_metric(define_metric(MetricType::Counter, "hits").unwrap(), 3).unwrap();
    let gauge = define_metric(MetricType::Gauge, "level").unwrap();
    record_metric(gauge, 10).unwrap();
    increment_metric(gauge, -3).unwrap();
    let histogram = define_metric(MetricType::Histogram, "sizes").unwrap();
    vec![
        format!("counter down {:?}", increment_metric(counter, -1)),
        format!("counter {:?}", get_metric(counter)),
        format!("gauge {:?}", get_metric(gauge)),
        format!("histogram {:?}", record_metric(histogram, 1)),
        format!("unknown {:?}", get_metric(4000)),
    ]
}

fn logs() -> Vec<String> {
    for level in [LogLevel::Debug, LogLevel::Info, LogLevel::Warn, LogLevel::Error] {
        log(level, &format!("guest logs at {level:?}")).unwrap();
    }
    vec![format!("{:?}", get_log_level())]
}

/// Seconds since the epoch, by the ABI's clock and by WASI's.
fn time() -> Vec<String> {
    let now = get_current_time().unwrap().duration_since(UNIX_EPOCH).unwrap();
    [now, raw::wall_clock()].map(|time| time.as_secs().to_string()).into()
}

fn mistakes() -> Vec<String> {
    let call = |upstream, headers: &[_]| {
        dispatch_http_call(upstream, headers.into(), None, vec![], Duration::from_secs(1))
    };
    let headers = [(":method", "GET"), (":authority", "a"), (":path", "/")];
    vec![
        format!("unknown upstream {:?}", call("unknown", &headers)),
        format!("call without a path {:?}", call("checker", &headers[..2])),
        format!("unknown context {:?}", set_effective_context(4_000_000)),
        format!("unknown queue name {:?}", resolve_shared_queue("", "unknown")),
        format!("enqueue on unknown {:?}", enqueue_shared_queue(4000, Some(b"a"))),
        format!("dequeue from unknown {:?}", dequeue_shared_queue(4000)),
        format!("foreign function {:?}", call_foreign_function("unknown", None)),
    ]
}
