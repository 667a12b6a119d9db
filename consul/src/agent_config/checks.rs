//! Reads one check of an agent's files.

use std::time::Duration;

use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Method};
use serin_util::host_port;
use url::Url;

use super::AgentConfigError as Error;
use super::block::Block;
use super::merged::Merged;
use crate::catalog::{CheckRecord, CheckStatus};
use crate::local::{CheckDefinition, HttpProbe, Probe, Tls};

// Consul raises a shorter time to the first two of these.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MIN_DEREGISTER_AFTER: Duration = Duration::from_secs(60);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIME: Duration = Duration::from_secs(365 * 86_400);

const DEFAULT_OUTPUT_BYTES: usize = 4096;
const MAX_OUTPUT_BYTES: usize = 256 << 10;
const MAX_HEADERS: usize = 100;

/// Each key that makes a check of a kind which serin does not run, with that kind.
const OTHER_KINDS: [(&str, &str); 10] = [
    ("docker_container_id", "Docker"),
    ("args", "script"),
    ("script", "script"),
    ("script_args", "script"),
    ("ttl", "TTL"),
    ("alias_node", "alias"),
    ("alias_service", "alias"),
    ("udp", "UDP"),
    ("h2ping", "HTTP/2 ping"),
    ("os_service", "OS service"),
];

/// Holds what the agent's own keys say of every check's output.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    output_bytes: usize,
    discards_output: bool,
}

impl Limits {
    pub(super) fn read(keys: &mut Merged<'_>) -> Result<Self, Error> {
        Ok(Self {
            output_bytes: keys
                .parsed("check_output_max_size", size)?
                .unwrap_or(DEFAULT_OUTPUT_BYTES),
            discards_output: keys.boolean(&["discard_check_output"])?.unwrap_or(false),
        })
    }
}

/// The ID and the name are empty if the block does not give them.
pub(super) fn read(block: &mut Block<'_>, limits: Limits) -> Result<CheckDefinition, Error> {
    for (key, kind) in OTHER_KINDS {
        block.refuse(key, format!("serin runs no {kind} checks, only HTTP, TCP and gRPC ones"))?;
    }
    refuse_other_namespaces(block)?;
    let (kind, probe) = probe(block)?;
    let mut above_zero = |key| Ok::<_, Error>(block.parsed(key, time)?.filter(|it| !it.is_zero()));
    let (interval, timeout) = (above_zero("interval")?, above_zero("timeout")?);
    let deregister_after = above_zero("deregister_critical_service_after")?;
    let interval =
        interval.ok_or_else(|| block.error("a check needs an interval, such as \"10s\""))?;

    let count = |text: &str| text.parse::<u32>().map_err(|_| "expected a whole number, 0 or more");
    let critical = block.parsed("failures_before_critical", count)?.unwrap_or(0);
    let warning =
        block.parsed("failures_before_warning", count)?.filter(|it| *it > 0).unwrap_or(critical);
    if warning > critical {
        return Err(block.error("failures_before_warning is above failures_before_critical"));
    }
    let output_bytes = block.parsed("output_max_size", size)?.unwrap_or(DEFAULT_OUTPUT_BYTES);
    Ok(CheckDefinition {
        record: CheckRecord {
            id: block.text("id")?.unwrap_or_default(),
            name: block.text("name")?.unwrap_or_default(),
            notes: block.one("notes")?.map(|notes| notes.text).unwrap_or_default(),
            service_id: block.text("service_id")?.unwrap_or_default(),
            kind: kind.to_owned(),
            interval: as_go_writes(interval),
            timeout: timeout.map(as_go_writes).unwrap_or_default(),
            ..CheckRecord::default()
        },
        token: block.text("token")?.map(Into::into),
        first_status: block.parsed("status", status)?.unwrap_or_default(),
        probe: Some(probe),
        interval: interval.max(MIN_INTERVAL),
        timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
        success_before_passing: block.parsed("success_before_passing", count)?.unwrap_or(0),
        failures_before_warning: warning,
        failures_before_critical: critical,
        deregister_after: deregister_after.map(|after| after.max(MIN_DEREGISTER_AFTER)),
        max_output_bytes: output_bytes.min(limits.output_bytes),
        discards_output: limits.discards_output,
    })
}

pub(super) fn refuse_other_namespaces(block: &mut Block<'_>) -> Result<(), Error> {
    let default =
        |text: &str| (text == "default").then_some(()).ok_or("serin uses only the default one");
    block.parsed("namespace", default).and(block.parsed("partition", default)).map(drop)
}

/// Every key is read whatever the kind, since Consul ignores those of another kind.
fn probe(block: &mut Block<'_>) -> Result<(&'static str, Probe), Error> {
    let tls = Tls {
        server_name: block.text("tls_server_name")?,
        is_verified: !block.is_on("tls_skip_verify")?,
    };
    let (tcp_tls, grpc_tls) = (block.is_on("tcp_use_tls")?, block.is_on("grpc_use_tls")?);
    let method = |text: &str| {
        text.to_ascii_uppercase().parse().map_err(|_| "expected a method, such as GET")
    };
    let (method, body) = (block.parsed("method", method)?, block.one("body")?);
    let (headers, follows_redirects) = (headers(block)?, !block.is_on("disable_redirects")?);
    let grpc = |text: &str| match text.split_once('/') {
        Some((server, service)) => Ok((address(server)?, Some(service.to_owned()))),
        None => address(text).map(|server| (server, None)),
    };
    Ok(
        match (
            block.parsed("http", url)?,
            block.parsed("tcp", address)?,
            block.parsed("grpc", grpc)?,
        ) {
            (Some((url, shown_url)), None, None) => {
                let (method, body) = (
                    method.unwrap_or(Method::GET),
                    body.map(|it| it.text.into()).unwrap_or_default(),
                );
                (
                    "http",
                    Probe::Http(
                        HttpProbe { url, shown_url, method, headers, body, follows_redirects, tls }
                            .into(),
                    ),
                )
            }
            (None, Some(address), None) => {
                ("tcp", Probe::Tcp { address, tls: tcp_tls.then_some(tls) })
            }
            (None, None, Some((address, service))) => {
                ("grpc", Probe::Grpc { address, service, tls: grpc_tls.then_some(tls) })
            }
            _ => return Err(block.error("a check needs exactly one of http, tcp and grpc")),
        },
    )
}

fn headers(block: &mut Block<'_>) -> Result<HeaderMap, Error> {
    let mut headers = HeaderMap::new();
    for (name, value) in block.pairs("header")? {
        let pair =
            HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.text.trim()).ok());
        let (name, text) =
            pair.ok_or_else(|| value.error("HTTP cannot carry this name or value"))?;
        headers.append(name, text);
        if headers.len() > MAX_HEADERS {
            return Err(value.error(format!("a check may have up to {MAX_HEADERS} headers")));
        }
    }
    Ok(headers)
}

/// Also returns the text for the check's output, which anyone who may read the service sees.
fn url(text: &str) -> Result<(Url, String), &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("expected a URL that starts with http:// or https://")?;
    let mut public = url.clone();
    let shown = match url.password().map(|_| public.set_password(None)) {
        Some(_) => public.to_string(),
        None => text.to_owned(),
    };
    Ok((url, shown))
}

/// As in Go, an address with no host means this machine.
fn address(text: &str) -> Result<String, &'static str> {
    match host_port::split(text) {
        ("", Some(port)) if port.parse::<u16>().is_ok() => Ok(format!("localhost:{port}")),
        (host, Some(port)) if port.parse::<u16>().is_ok() && !host.contains('/') => {
            Ok(text.to_owned())
        }
        _ => Err("expected HOST:PORT"),
    }
}

fn status(text: &str) -> Result<CheckStatus, &'static str> {
    let named =
        CheckStatus::ALL.into_iter().find(|status| status.word().eq_ignore_ascii_case(text));
    named.ok_or("expected passing, warning or critical")
}

fn size(text: &str) -> Result<usize, String> {
    let size = text.parse().ok().filter(|size| (1..=MAX_OUTPUT_BYTES).contains(size));
    size.ok_or_else(|| format!("expected a number from 1 to {MAX_OUTPUT_BYTES}"))
}

pub(super) fn time(text: &str) -> Result<Duration, &'static str> {
    let time =
        humantime::parse_duration(&text.to_ascii_lowercase()).ok().filter(|time| *time <= MAX_TIME);
    time.ok_or("expected a time of at most a year, such as \"10s\"")
}

/// The catalog has a check's times as text, such as `1m30s`.
fn as_go_writes(time: Duration) -> String {
    let (minutes, seconds) = (time.as_secs() / 60, (time.as_millis() % 60_000) as f64 / 1000.0);
    match minutes {
        0 if seconds < 1.0 => format!("{}ms", time.as_micros() as f64 / 1000.0),
        0 => format!("{seconds}s"),
        1..60 => format!("{minutes}m{seconds}s"),
        _ => format!("{}h{}m{seconds}s", minutes / 60, minutes % 60),
    }
}
