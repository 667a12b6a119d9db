//! Reads Fabio's tags, such as `urlprefix-shop.example.com/api strip=/api weight=0.1`.

use crate::compile::Registered;
use crate::rules::values::{self, BadValue};

const PREFIX: &str = "urlprefix-";
const MAX_ROUTES: usize = 100;

/// Stands for one instance on one route.
pub(super) struct Carrier {
    /// The route's app, such as `shop.example.com/api` or `/api`.
    pub(super) app: String,
    /// The route's values of the keys `hosts` and `paths`, if they can express it.
    pub(super) mount: Option<[String; 2]>,
    pub(super) tag: String,
    pub(super) registered: Registered,
    pub(super) options: Result<RouteOptions, Unhonoured>,
}

#[derive(Default)]
pub(super) struct RouteOptions {
    /// The instance's fraction of the route's traffic. With 0, it shares what the others leave.
    pub(super) weight: f64,
    pub(super) forwarding: Forwarding,
}

/// All instances of a route must agree on these options.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Forwarding {
    pub(super) strip: Option<String>,
    pub(super) prepend: Option<String>,
    pub(super) rewrites_host: bool,
    pub(super) tls: bool,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Unhonoured {
    #[error("serin cannot honour the option {0:?}, which restricts access")]
    Restriction(String),
    #[error("serin cannot honour the option {0:.100}")]
    Option(String),
    #[error("serin does not match a route by its port")]
    Port,
    #[error(transparent)]
    Value(#[from] BadValue),
    #[error("the instance has over {MAX_ROUTES} routes")]
    TooMany,
    #[error("the instance also has a restricted route that serin cannot match")]
    BesideRestriction,
}

/// Returns the text after the prefix.
pub(super) fn route_in(tag: &str) -> Option<&str> {
    tag.trim().strip_prefix(PREFIX).map(str::trim_start)
}

pub(super) fn carriers(registered: &Registered) -> Vec<Carrier> {
    let mut tags = registered.instance.tags.iter().filter_map(|tag| route_in(tag));
    let mut all = Vec::from_iter(tags.by_ref().take(MAX_ROUTES).map(|it| carrier(it, registered)));
    // Another of the instance's routes could let in what such a route is to keep out.
    let is_unguarded = |it: &Carrier| {
        it.mount.is_none()
            && !it.app.starts_with(':')
            && matches!(it.options, Err(Unhonoured::Restriction(_)))
    };
    let for_all = match tags.next() {
        Some(_) => Some(Unhonoured::TooMany),
        None => all.iter().any(is_unguarded).then_some(Unhonoured::BesideRestriction),
    };
    if let Some(why) = for_all {
        all.iter_mut().filter(|it| it.options.is_ok()).for_each(|it| it.options = Err(why.clone()));
    }
    all
}

fn carrier(text: &str, registered: &Registered) -> Carrier {
    let (route, options) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let datacenter = &registered.instance.datacenter;
    let route = route.replace("${DC}", datacenter).replace("$DC", datacenter);
    let (host, path) = route.find('/').map_or((&*route, "/"), |at| route.split_at(at));
    let (app, mount, options) = match (mount(host, path), parse_options(options)) {
        (Ok((host, path)), options) => {
            let app = format!("{}{path}", if host == "*" { "" } else { &host });
            (app, Some([host, path + "*"]), options)
        }
        // No route that can be matched has a `?` in its name.
        (Err(why), options) => {
            let restriction = options.err().filter(|it| matches!(it, Unhonoured::Restriction(_)));
            (format!("{host:.100}{path:.100}?"), None, Err(restriction.unwrap_or(why)))
        }
    };
    Carrier {
        app,
        mount,
        tag: format!("{PREFIX}{text:.200}"),
        registered: registered.clone(),
        options,
    }
}

fn mount(host: &str, path: &str) -> Result<(String, String), Unhonoured> {
    if serin_util::host_port::split(host).1.is_some() {
        return Err(Unhonoured::Port);
    }
    // A comma or a quote would be taken for part of a list, and Fabio replaces a variable by nothing.
    if path.contains([',', '"', '\'', '$']) {
        return Err(
            BadValue::Not(path.to_owned(), "a path without commas, quotes and variables").into()
        );
    }
    Ok((values::host(if host.is_empty() { "*" } else { host })?, values::path(path)?))
}

fn parse_options(text: &str) -> Result<RouteOptions, Unhonoured> {
    let all = text.split_whitespace().map(|option| option.split_once('=').unwrap_or((option, "")));
    let restricts =
        |name: &&str| ["allow", "deny", "auth"].iter().any(|it| it.eq_ignore_ascii_case(name));
    if let Some(name) = all.clone().map(|(name, _)| name).find(restricts) {
        return Err(Unhonoured::Restriction(name.to_owned()));
    }
    let RouteOptions { mut weight, mut forwarding } = RouteOptions::default();
    for (name, value) in all {
        let unhonoured = || Unhonoured::Option(format!("{name}={value}"));
        match (name, value) {
            ("strip" | "prepend" | "host", "") | ("tlsskipverify" | "pxyproto", "false") => {}
            // Fabio strips only what a path starts with.
            ("strip", _) => {
                forwarding.strip =
                    value.starts_with('/').then(|| values::path(value)).transpose()?
            }
            ("prepend", _) => forwarding.prepend = Some(values::path(value)?),
            ("host", "dst") => forwarding.rewrites_host = true,
            ("proto", "http" | "https") => forwarding.tls = value == "https",
            ("weight", _) => {
                let number = value.parse::<f64>().ok().filter(|number| *number <= 1e9);
                weight = number.ok_or_else(unhonoured)?.max(0.0);
            }
            _ => return Err(unhonoured()),
        }
    }
    Ok(RouteOptions { weight, forwarding })
}
