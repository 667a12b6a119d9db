//! Removes the hop-by-hop headers, and adds the forwarding headers.

use std::net::{IpAddr, SocketAddr};

use hyper::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, EXPECT, HOST, HeaderName, HeaderValue, TE,
    TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::{HeaderMap, Method, StatusCode, Version};
use ipnet::IpNet;
use serin_routemap::host::direct;

use super::head::{RequestHead, RequestLine};
use super::reply::Refusal;

static FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static ORIGINAL_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

/// Describes the other end of a client connection.
pub(super) struct Peer {
    address: SocketAddr,
    ip: HeaderValue,
    trusted: bool,
    tls: bool,
}

impl Peer {
    pub(super) fn new(address: SocketAddr, tls: bool, trusted: &[IpNet]) -> Self {
        let ip = address.ip().to_canonical();
        Self {
            address: (ip, address.port()).into(),
            ip: ip.to_string().try_into().unwrap_or(HeaderValue::from_static("unknown")),
            trusted: is_among(trusted, ip),
            tls,
        }
    }

    /// Returns the nearest address that is not a trusted proxy. Addresses beyond that one may be
    /// forged.
    pub(super) fn client(&self, fields: &HeaderMap, trusted: &[IpNet]) -> SocketAddr {
        let mut client = self.address;
        if self.trusted {
            for hop in items(fields, &FOR).rev().map_while(parse_hop) {
                client = (hop, 0).into();
                if !is_among(trusted, hop) {
                    break;
                }
            }
        }
        client
    }
}

fn is_among(networks: &[IpNet], ip: IpAddr) -> bool {
    networks.iter().any(|network| network.contains(&ip))
}

/// Some load balancers add a port, or brackets.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    let with_port = |_| hop.parse().map(|address: SocketAddr| address.ip());
    Some(hop.trim_matches(['[', ']']).parse().or_else(with_port).ok()?.to_canonical())
}

/// Returns the items of a comma-separated header, from all of its lines.
fn items<'a>(
    fields: &'a HeaderMap,
    name: &HeaderName,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a> {
    let lines = fields.get_all(name).into_iter();
    let items = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

fn lists(fields: &HeaderMap, name: &HeaderName, item: &str) -> bool {
    items(fields, name).any(|listed| listed.eq_ignore_ascii_case(item.as_bytes()))
}

/// Turns a client's request into the one that filters and instances see, and checks that it is
/// valid.
pub(super) fn inbound(parts: Parts, peer: &Peer) -> (RequestHead, Result<(), Refusal>) {
    let Parts { method, uri, version, headers: mut fields, .. } = parts;
    let validity = match method {
        Method::CONNECT => Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "CONNECT is not served")),
        _ => normalise_host(&mut fields, uri.authority().map(|host| host.as_str()), version),
    };
    let websocket = version == Version::HTTP_11 && is_websocket(&fields);
    let takes_trailers = lists(&fields, &TE, "trailers");
    strip_hop_by_hop(&mut fields);
    // hyper tells the client to continue as soon as the body is read.
    fields.remove(EXPECT);
    if websocket {
        mark_websocket(&mut fields);
    }
    if takes_trailers {
        fields.insert(TE, HeaderValue::from_static("trailers"));
    }
    // HTTP/2 may split cookies over lines, which HTTP/1.1 may not.
    if version == Version::HTTP_2 && fields.get_all(COOKIE).iter().nth(1).is_some() {
        join(&mut fields, &COOKIE, b"; ");
    }
    add_forwarded(&mut fields, peer);

    let target = uri.into_parts().path_and_query.unwrap_or(PathAndQuery::from_static("/"));
    let scheme = if peer.tls { Scheme::HTTPS } else { Scheme::HTTP };
    (RequestHead { line: RequestLine { method, target, scheme }, fields }, validity)
}

/// Leaves one `Host`, so that the filter and the instance cannot read different ones.
fn normalise_host(
    fields: &mut HeaderMap,
    in_target: Option<&str>,
    version: Version,
) -> Result<(), Refusal> {
    if fields.get_all(HOST).iter().nth(1).is_some() {
        return Err(Refusal::bad_request("the request has more than one Host"));
    }
    if let Some(Ok(host)) = in_target.map(HeaderValue::from_str) {
        fields.insert(HOST, host);
    }
    let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~:[]%!$&'()*+;=".contains(byte);
    match fields.get(HOST) {
        Some(host) if host.as_bytes().iter().all(allowed) => Ok(()),
        Some(_) => Err(Refusal::bad_request("the request's Host is not valid")),
        None if version == Version::HTTP_10 => {
            fields.insert(HOST, HeaderValue::from_static("unknown"));
            Ok(())
        }
        None => Err(Refusal::bad_request("the request has no Host")),
    }
}

fn add_forwarded(fields: &mut HeaderMap, peer: &Peer) {
    if !peer.trusted {
        remove_where(fields, |name| {
            name.starts_with("x-forwarded-") || matches!(name, "forwarded" | "x-real-ip")
        });
    }
    if fields.append(&FOR, peer.ip.clone()) {
        join(fields, &FOR, b", ");
    }
    let scheme = if peer.tls { "https" } else { "http" };
    fields.entry(&PROTO).or_insert(HeaderValue::from_static(scheme));
    if let Some(host) = fields.get(HOST).cloned() {
        fields.entry(&ORIGINAL_HOST).or_insert(host);
    }
}

fn join(fields: &mut HeaderMap, name: &HeaderName, separator: &[u8]) {
    let lines: Vec<_> = fields.get_all(name).iter().map(HeaderValue::as_bytes).collect();
    if let Ok(joined) = HeaderValue::from_bytes(&lines.join(separator)) {
        fields.insert(name, joined);
    }
}

/// Removes the unwanted headers. Scanning the names once is cheaper than looking up each possible
/// name.
fn remove_where(fields: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let names: Vec<_> = fields.keys().filter(|name| unwanted(name.as_str())).cloned().collect();
    for name in names {
        fields.remove(name);
    }
}

pub(super) fn strip_hop_by_hop(fields: &mut HeaderMap) {
    if fields.contains_key(TRANSFER_ENCODING) {
        fields.remove(CONTENT_LENGTH);
    }
    // A sender cannot remove `Host` or `Content-Length` by listing it in `Connection`.
    let named = items(fields, &CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok());
    let named = named.filter(|name| name != HOST && name != CONTENT_LENGTH);
    for name in named.filter(|name| fields.contains_key(name)).collect::<Vec<_>>() {
        fields.remove(name);
    }
    fields.remove(CONNECTION);
    remove_where(fields, |name| {
        matches!(
            name,
            "keep-alive"
                | "proxy-connection"
                | "proxy-authenticate"
                | "proxy-authorization"
                | "te"
                | "transfer-encoding"
                | "upgrade"
        )
    });
}

/// No other upgrade is passed on: after one to h2c, a client could send requests past the filters.
pub(super) fn is_websocket(fields: &HeaderMap) -> bool {
    lists(fields, &UPGRADE, "websocket") && lists(fields, &CONNECTION, "upgrade")
}

pub(super) fn mark_websocket(fields: &mut HeaderMap) {
    fields.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    fields.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Returns whether the request is gRPC. gRPC-Web does not count, because it works over HTTP/1.1.
pub(super) fn is_grpc(head: &RequestHead) -> bool {
    head.line.method == Method::POST
        && head.fields.get(CONTENT_TYPE).is_some_and(|kind| direct::is_grpc(kind.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn forward(peer: &str, fields: &[(&str, &str)]) -> (String, Vec<String>) {
        let trusted = ["10.0.0.0/8".parse().unwrap()];
        let peer = Peer::new(peer.parse().unwrap(), false, &trusted);
        let request = hyper::Request::builder().header(HOST, "web");
        let request =
            fields.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (parts, ()) = request.body(()).unwrap().into_parts();
        let client = peer.client(&parts.headers, &trusted).ip().to_string();
        let (head, validity) = inbound(parts, &peer);
        assert_eq!(validity, Ok(()));
        let line =
            |(name, value): (_, &HeaderValue)| format!("{name}: {}", value.to_str().unwrap());
        let mut lines: Vec<_> = head.fields.iter().map(line).collect();
        lines.sort();
        (client, lines)
    }

    #[test]
    fn a_stranger_is_believed_in_nothing() {
        let (client, lines) = forward(
            "[::ffff:192.0.2.1]:5",
            &[
                ("x-forwarded-for", "10.0.0.1"),
                ("x-forwarded-proto", "https"),
                ("forwarded", "for=x"),
                ("connection", "Upgrade, host, X-Hop, x-forwarded-for"),
                ("upgrade", "h2c"),
                ("x-hop", "1"),
            ],
        );
        assert_eq!(client, "192.0.2.1");
        let forwarded =
            ["x-forwarded-for: 192.0.2.1", "x-forwarded-host: web", "x-forwarded-proto: http"];
        assert_eq!((&*lines[0], &lines[1..]), ("host: web", &forwarded.map(String::from)[..]));
    }

    #[test]
    fn the_client_is_the_nearest_hop_that_is_not_trusted() {
        for (chain, expected) in [
            ("192.0.2.1, 192.0.2.2:80,10.0.0.2", "192.0.2.2"),
            ("[2001:db8::1]", "2001:db8::1"),
            ("192.0.2.1, junk, 10.0.0.2", "10.0.0.2"),
        ] {
            let (client, lines) = forward("10.0.0.1:5", &[("x-forwarded-for", chain)]);
            assert_eq!(client, expected);
            assert_eq!(lines[1], format!("x-forwarded-for: {chain}, 10.0.0.1"));
        }
    }
}
