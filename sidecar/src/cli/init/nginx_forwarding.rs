//! The lines of nginx's configuration that set, keep or remove the forwarding headers.

use ipnet::IpNet;

/// The headers that are kept from a trusted proxy and removed otherwise. They are listed because
/// nginx cannot remove headers by prefix.
const OTHER_HEADERS: [&str; 8] = [
    "Forwarded",
    "X-Real-IP",
    "X-Forwarded-Client-Cert",
    "X-Forwarded-Port",
    "X-Forwarded-Scheme",
    "X-Forwarded-Server",
    "X-Forwarded-Ssl",
    "X-Forwarded-Uri",
];

/// The headers that nginx sets unless a trusted proxy has, each with nginx's own value.
const DEFAULTED_HEADERS: [(&str, &str); 2] =
    [("X-Forwarded-Host", "$http_host"), ("X-Forwarded-Proto", "$scheme")];

/// serin's module gives this header's value, for an app whose keys change the path.
const PREFIX: &str = "X-Forwarded-Prefix";

pub(super) struct Forwarding {
    /// The lines for the `http` block.
    definitions: Vec<String>,
    /// Each header with its value. nginx sends no header whose value is empty.
    headers: Vec<(&'static str, String)>,
}

impl Forwarding {
    /// `dual_stack` says whether IPv4 clients can reach an IPv6 listener.
    pub(super) fn new(trusted: &[IpNet], dual_stack: bool) -> Self {
        let mut forwarding = Self { definitions: Vec::new(), headers: Vec::new() };
        // `set_real_ip_from` replaces the peer's address in `$remote_addr` with the client's.
        let mut peer = if trusted.is_empty() { "$remote_addr" } else { "$realip_remote_addr" };
        if dual_stack {
            forwarding.definitions.extend([
                "# An IPv4 peer of a listener for IPv6 is written as IPv4.".into(),
                format!(r#"map {peer} $peer {{ "~^::ffff:(.+)$" $1; default {peer}; }}"#),
            ]);
            peer = "$peer";
        }
        if trusted.is_empty() {
            forwarding.trust_nobody(peer);
        } else {
            forwarding.trust(trusted, peer);
        }
        forwarding
    }

    fn trust_nobody(&mut self, peer: &str) {
        self.definitions
            .push("# Behind a load balancer, write this file again with --trusted-proxies.".into());
        self.headers.push(("X-Forwarded-For", peer.into()));
        self.headers.extend(DEFAULTED_HEADERS.map(|(name, own)| (name, own.into())));
        self.headers.push((PREFIX, "$serin_prefix".into()));
        self.headers.extend(OTHER_HEADERS.map(|name| (name, r#""""#.into())));
    }

    fn trust(&mut self, networks: &[IpNet], peer: &str) {
        // nginx warns of a network that is repeated, or that has host bits.
        let networks = IpNet::aggregate(&networks.to_vec());
        let lines = &mut self.definitions;
        lines.push("# The proxies whose forwarding headers are believed, in two lists.".into());
        lines.extend(networks.iter().map(|network| format!("set_real_ip_from {network};")));
        lines.push("geo $realip_remote_addr $trusted_peer {".into());
        lines.extend(networks.iter().map(|network| format!("    {network} 1;")));
        lines.extend(
            [
                "}",
                "real_ip_header X-Forwarded-For;",
                "real_ip_recursive on;",
                "variables_hash_bucket_size 128;",
                "# Each $trusted_* is a header as a trusted proxy sent it, and else empty.",
            ]
            .map(String::from),
        );
        self.keep_or_set("X-Forwarded-For", peer, |sent| format!(r#""{sent}, {peer}""#));
        for (name, own) in DEFAULTED_HEADERS {
            self.keep_or_set(name, own, str::to_owned);
        }
        let (sent, result) = (self.define_trusted(PREFIX), variable("outgoing", PREFIX));
        self.definitions.push(format!(
            r#"map $serin_prefix {result} {{ volatile; "" {sent}; default $serin_prefix; }}"#
        ));
        self.headers.push((PREFIX, result));
        for name in OTHER_HEADERS {
            let sent = self.define_trusted(name);
            self.headers.push((name, sent));
        }
    }

    /// Sets the header to `own`. If a trusted proxy sent it, `kept` derives the value from that.
    fn keep_or_set(&mut self, name: &'static str, own: &str, kept: impl Fn(&str) -> String) {
        let (sent, result) = (self.define_trusted(name), variable("outgoing", name));
        self.definitions
            .push(format!(r#"map {sent} {result} {{ "" {own}; default {}; }}"#, kept(&sent)));
        self.headers.push((name, result));
    }

    fn define_trusted(&mut self, name: &str) -> String {
        let (received, trusted) = (variable("http", name), variable("trusted", name));
        self.definitions.push(format!("map $trusted_peer {trusted} {{ 1 {received}; }}"));
        trusted
    }

    /// Returns the lines for the `http` block.
    pub(super) fn definitions(&self) -> String {
        self.definitions.join("\n    ")
    }

    /// Returns the lines for a server. `directive` is `proxy_set_header` or `grpc_set_header`.
    pub(super) fn headers(&self, directive: &str) -> String {
        let lines = self.headers.iter().map(|(name, value)| format!("{directive} {name} {value};"));
        Vec::from_iter(lines).join("\n        ")
    }
}

fn variable(prefix: &str, header: &str) -> String {
    format!("${prefix}_{}", header.to_ascii_lowercase().replace('-', "_"))
}
