//! The table of the keys that say how a version's requests reach its instances.

use std::time::Duration;

use serin_routemap::feed::{Balancing, MAX_RETRIES, Method};
use serin_routemap::host::Statuses;

use super::keys::{flag, set};
use super::row::{Affects, Row, key_table};
use super::values::{self, BadValue, keyword, not};

const MAX_TIME: Duration = Duration::from_secs(86_400);
const MAX_REQUESTS: u32 = 1_000_000;

const METHODS: [(&str, Method); 3] = [
    ("random", Method::Random),
    ("least_request", Method::LeastRequest),
    ("sticky", Method::Sticky),
];

key_table! {
    /// An app's balancing, as its keys state it.
    struct BalancingRules {}

    /// A key of an app's balancing.
    enum BalancingKey {
        /// Whether an instance that keeps failing is left out.
        Ejection => ejection: bool = true, Row {
            name: "ejection",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.ejection, values::boolean(text)),
            write: |rules| (!rules.ejection).then(|| "off".into()),
        };
        /// How a request's first instance is chosen.
        Balance => method: Method = Method::Random, Row {
            name: "balance",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.method, method(text)),
            write: |rules| {
                let other = METHODS[1..].iter().find(|(_, method)| *method == rules.method);
                other.map(|(word, _)| (*word).into())
            },
        };
        /// The time over which a new instance's share rises.
        SlowStart => slow_start: Option<Duration> = None, Row {
            name: "slowStart",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.slow_start, time(text)),
            write: |rules| rules.slow_start.map(written_time),
        };
        /// The time within which a response must begin.
        Timeout => timeout: Option<Duration> = None, Row {
            name: "timeout",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.timeout, time(text)),
            write: |rules| rules.timeout.map(written_time),
        };
        /// How many more instances a request may be tried on.
        Retries => retries: Option<u32> = None, Row {
            name: "retries",
            affects: Affects::App,
            read: |rules, text| {
                let count = number(text, 0, MAX_RETRIES, "a whole number from 0 to 5");
                set(&mut rules.retries, count.map(Some))
            },
            write: |rules| rules.retries.map(|count| count.to_string()),
        };
        /// The statuses after which a safe request is tried on another instance.
        RetryOn => retry_on: Statuses = Statuses::default(), Row {
            name: "retryOn",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.retry_on, statuses(text)),
            write: |rules| Some(Vec::from_iter(rules.retry_on.iter().map(|it| it.to_string())).join(",")),
        };
        /// How many of the app's requests one proxy may have in flight.
        MaxRequests => max_requests: Option<u32> = None, Row {
            name: "maxRequests",
            affects: Affects::App,
            read: |rules, text| {
                let count = number(text, 1, MAX_REQUESTS, "a whole number from 1 to 1000000");
                set(&mut rules.max_requests, count.map(Some))
            },
            write: |rules| rules.max_requests.map(|count| count.to_string()),
        };
        /// Whether every request goes to the instances over HTTP/2.
        UpstreamProtocol => http2: bool = false, Row {
            name: "upstreamProtocol",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.http2, is_http2(text)),
            write: |rules| rules.http2.then(|| "http2".into()),
        };
        /// Whether the instances speak TLS.
        UpstreamTls => tls: bool = false, Row {
            name: "upstreamTls",
            affects: Affects::App,
            read: |rules, text| {
                // A new app has no last good rules, and a slip must not make it send in plaintext.
                rules.tls = true;
                set(&mut rules.tls, values::boolean(text))
            },
            write: |rules| flag(rules.tls),
        };
        /// The name that the instances must prove. `None` stands for the app's name in Consul's DNS.
        UpstreamServerName => server_name: Option<String> = None, Row {
            name: "upstreamServerName",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.server_name, server_name(text).map(Some)),
            write: |rules| rules.server_name.clone(),
        };
        /// Whether traffic stays in the sidecar's zone while enough instances are healthy there.
        PreferZone => prefer_zone: bool = false, Row {
            name: "preferZone",
            affects: Affects::App,
            read: |rules, text| set(&mut rules.prefer_zone, values::boolean(text)),
            write: |rules| flag(rules.prefer_zone),
        };
    }
}

impl BalancingRules {
    /// Returns the keys that differ from their defaults, with their values.
    pub fn to_keys(&self) -> impl Iterator<Item = (&'static str, String)> {
        let keys =
            BalancingKey::ALL.iter().filter_map(|key| Some((key.name(), (key.row().write)(self)?)));
        keys.filter(|(_, value)| !value.is_empty())
    }

    /// Returns the settings that filters get, without the addresses of a zone.
    pub(crate) fn for_filters(&self, app: &str) -> Balancing {
        // This pattern names every field, so that a new key does not compile until it is handled.
        let Self {
            ejection,
            method,
            slow_start,
            timeout,
            retries,
            retry_on,
            max_requests,
            http2,
            tls,
            server_name,
            prefer_zone: _,
        } = self;
        let millis = |time: &Option<Duration>| time.unwrap_or_default().as_millis() as u32;
        let mut it = Balancing::default();
        (it.never_ejects, it.method, it.http2) = (!ejection, (*method).into(), *http2);
        (it.slow_start_millis, it.timeout_millis) = (millis(slow_start), millis(timeout));
        (it.retries, it.retry_on) = (*retries, retry_on.iter().map(u32::from).collect());
        it.max_requests = max_requests.unwrap_or(0);
        if *tls {
            let in_consul = || format!("{}.service.consul", app.to_ascii_lowercase());
            it.tls_name = server_name.clone().unwrap_or_else(in_consul);
        }
        it
    }

    /// Returns each key that another makes void, with the reason.
    pub(super) fn void_keys(&self) -> impl Iterator<Item = (BalancingKey, &'static str)> {
        let all = [
            (
                BalancingKey::SlowStart,
                self.slow_start.is_some() && self.method == Method::Sticky,
                "it has no effect while balance is sticky",
            ),
            (
                BalancingKey::RetryOn,
                self.retry_on != Statuses::default() && self.retries == Some(0),
                "it has no effect while retries is 0",
            ),
            (
                BalancingKey::UpstreamServerName,
                self.server_name.is_some() && !self.tls,
                "it has no effect until upstreamTls is true",
            ),
        ];
        all.into_iter().filter_map(|(key, is_void, why)| is_void.then_some((key, why)))
    }
}

fn method(text: &str) -> Result<Method, BadValue> {
    let found = METHODS.iter().find(|(word, _)| *word == keyword(text));
    found.map(|(_, method)| *method).ok_or_else(|| not(text, "random, least_request or sticky"))
}

fn is_http2(text: &str) -> Result<bool, BadValue> {
    match keyword(text).as_str() {
        "http1" => Ok(false),
        "http2" => Ok(true),
        _ => Err(not(text, "http1 or http2")),
    }
}

/// A time of 0 turns the key off.
fn time(text: &str) -> Result<Option<Duration>, BadValue> {
    match values::time(text) {
        Ok(Duration::ZERO) => Ok(None),
        Ok(time) if (Duration::from_millis(1)..=MAX_TIME).contains(&time) => Ok(Some(time)),
        _ => Err(not(text, "a time from 1ms to 24h, such as 300ms")),
    }
}

fn written_time(time: Duration) -> String {
    humantime::format_duration(time).to_string()
}

fn number(text: &str, least: u32, most: u32, expected: &'static str) -> Result<u32, BadValue> {
    let number = keyword(text).parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| not(text, expected))
}

fn statuses(text: &str) -> Result<Statuses, BadValue> {
    let mut statuses = Vec::new();
    for item in values::names(text)? {
        let word = keyword(&item);
        let is_meant =
            |status: &u16| word == status.to_string() || (word == "5xx" && *status >= 500);
        let known = statuses.len();
        statuses.extend(Statuses::POSSIBLE.into_iter().filter(is_meant));
        if statuses.len() == known {
            return Err(not(&item, "429, 500, 502, 503, 504 or 5xx"));
        }
    }
    Ok(statuses.into_iter().collect())
}

/// nginx cannot check a certificate for an IP address, so only a host name will do.
fn server_name(text: &str) -> Result<String, BadValue> {
    let word = keyword(text);
    let name = word.strip_suffix('.').unwrap_or(&word);
    let is_name =
        crate::text::is_host_name(name) && serin_util::host_port::parse_ip(name).is_none();
    is_name.then(|| name.to_owned()).ok_or_else(|| not(text, "a host name, such as web.internal"))
}
