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
        "/absent-maps" => absent_maps(),
        "/tcp-stream" => tcp_stream(),
        "/many-metrics" => many_metrics(),
        "/sleep" => raw::sleep(Duration::from_millis(300)),
        "/wasi" => raw::wasi(),
        "/bad-arguments" => raw::bad_arguments(),
        "/bad-pointers" => raw::bad_pointers(),
        "/grpc-calls" => grpc_calls(),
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
    for sample in [5, 6, 4_000_000] {
        record_metric(histogram, sample).unwrap();
    }
    vec![
        format!("counter down {:?}", increment_metric(counter, -1)),
        format!("counter {:?}", get_metric(counter)),
        format!("gauge {:?}", get_metric(gauge)),
        format!("histogram {:?}", record_metric(histogram, 1)),
        format!("unknown {:?}", get_metric(4000)),
    ]
}

/// More, and with stranger names, than a host need show. Each call defines a further 6,000.
fn many_metrics() -> Vec<String> {
    let round = count().remove(0);
    let define = |kind, name: &str| record_metric(define_metric(kind, name).unwrap(), 1).unwrap();
    for name in ["serin_ready", "a.b", "a_b", "", "é \"} 1\n\\", &"long".repeat(1000)] {
        define(MetricType::Counter, name);
        define(MetricType::Gauge, name);
    }
    (0..6000).for_each(|number| define(MetricType::Histogram, &format!("h.{round}.{number}")));
    vec![round]
}

/// The size of each map that a request does not have while its headers are seen.
fn absent_maps() -> Vec<String> {
    use MapType::*;
    let maps = [
        HttpRequestTrailers,
        HttpResponseHeaders,
        HttpResponseTrailers,
        GrpcReceiveInitialMetadata,
        HttpCallResponseHeaders,
    ];
    maps.map(|map| get_map(map).unwrap().len().to_string()).into()
}

fn tcp_stream() -> Vec<String> {
    [resume_downstream(), close_downstream(), close_upstream()].map(|it| format!("{it:?}")).into()
}

fn grpc_calls() -> Vec<String> {
    // Envoy tells a stream's token from a call's by its lowest bits.
    const STREAM: u32 = 2;
    let timeout = Duration::from_secs(1);
    vec![
        format!("call {:?}", dispatch_grpc_call("unknown", "a.B", "C", vec![], None, timeout)),
        format!("stream {:?}", open_grpc_stream("unknown", "a.B", "C", vec![])),
        format!("send {:?}", send_grpc_stream_message(STREAM, None, true)),
        format!("close {:?}", close_grpc_stream(STREAM)),
        format!("cancel {:?}", cancel_grpc_stream(STREAM)),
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
