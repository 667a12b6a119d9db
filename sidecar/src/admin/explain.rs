//! Explains where a request would go and why, with the same code and map that filters use.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::IpAddr;

use prost::Message;
use serde::{Deserialize, Serialize};
use serin_routemap::feed::{TargetingByApp, Update};
use serin_routemap::host::{Extras, Place};
use serin_routemap::{ApplyError, Decision, Request, Router, Rule, WHOLE_MIRROR, find_cookie};
use serin_routing::routes::{AppRoutes, Hold};
use serin_routing::text::did_you_mean;

use super::passed_over::Case;
use crate::feed::Published;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Question {
    pub(crate) url: String,
    /// The request's headers, each as `Name: value`.
    #[serde(default)]
    pub(crate) headers: Vec<String>,
    pub(crate) client_ip: Option<IpAddr>,
    /// By default, `GET`. It is left out then, since a sidecar of release 0.1.0 would refuse it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) method: Option<String>,
    /// The app, if the proxy's own configuration names one for the route.
    pub(crate) app: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Explanation {
    pub(crate) map: u64,
    pub(crate) app: Option<String>,
    pub(crate) held: Option<Hold>,
    /// Where the grouping key is read from, such as `cookie:aid_3`.
    pub(crate) grouping: Option<String>,
    pub(crate) key: String,
    /// The machine-readable name of the rule, or `None` if the request is refused.
    pub(crate) rule: Option<String>,
    /// A sentence that explains the rule or the refusal.
    pub(crate) reason: String,
    /// The HTTP status, if the request is refused.
    pub(crate) refused: Option<u16>,
    /// The versions that the request may go to. There is one, unless the choice is random.
    pub(crate) versions: Vec<Destination>,
    /// The path and query that the instance receives.
    pub(crate) target: String,
    /// What each version's `match` makes of the request.
    pub(crate) matches: Vec<MatchOutcome>,
    /// A sentence for each header and each version's groups that did not decide the request.
    pub(crate) passed_over: Vec<String>,
    /// The feature candidate that the request names in vain, since its client is not trusted.
    pub(crate) untrusted_for: Option<String>,
    /// Whether the request names a lane in vain, since its client is not trusted.
    pub(crate) untrusted_lane: bool,
    /// Whether the response sets the grouping cookie, whose new value places the request.
    pub(crate) sets_cookie: bool,
    /// The headers that are replaced for the instance, unless the choice is random. An empty value
    /// is a header that is removed.
    pub(crate) headers: BTreeMap<String, String>,
    /// The chance that the request is copied to each version with a mirror.
    pub(crate) mirrors: BTreeMap<String, f64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct MatchOutcome {
    pub(crate) version: String,
    pub(crate) up: bool,
    pub(crate) matched: bool,
    /// The conditions that decided it, in the order in which they were tried.
    pub(crate) conditions: Vec<ConditionOutcome>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ConditionOutcome {
    pub(crate) text: String,
    pub(crate) holds: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Destination {
    pub(crate) id: String,
    pub(crate) chance: f64,
    /// The version's instances, each as `ip:port`.
    pub(crate) instances: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadQuestion {
    #[error("{0:?} has no host; write a URL such as http://shop.example.com/cart")]
    NoHost(String),
    #[error("{0:?} is not a header; write one as \"Name: value\"")]
    Header(String),
    #[error("{0:?} is not a method; write one such as POST")]
    Method(String),
    #[error("the map cannot be read: {0}")]
    Unreadable(#[from] prost::DecodeError),
    #[error("the map cannot be applied: {0}")]
    Unusable(#[from] ApplyError),
}

struct Asked<'a> {
    method: hyper::Method,
    authority: &'a str,
    target: String,
    headers: Vec<(&'a str, &'a str)>,
    client_ip: Option<String>,
}

impl Question {
    pub(crate) fn check(&self) -> Result<(), BadQuestion> {
        self.read().map(drop)
    }

    /// Parses the request by hand. A URL parser would normalise the path, which is the router's
    /// job.
    fn read(&self) -> Result<Asked<'_>, BadQuestion> {
        let url = self.url.trim().split('#').next().unwrap_or_default();
        let has_scheme =
            |(scheme, _): &(&str, &str)| scheme.bytes().all(|it| it.is_ascii_alphabetic());
        let url = url.split_once("://").filter(has_scheme).map_or(url, |(_, rest)| rest);
        let (authority, target) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));

        let mut headers = Vec::new();
        for line in self.headers.iter().filter(|line| !line.trim().is_empty()) {
            let header = line.split_once(':').map(|(name, value)| (name.trim(), value.trim()));
            let header =
                header.filter(|(name, _)| hyper::header::HeaderName::try_from(*name).is_ok());
            headers.push(header.ok_or_else(|| BadQuestion::Header(line.clone()))?);
        }
        let host = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("host"));
        let authority =
            host.map_or(authority.rsplit('@').next().unwrap_or_default(), |host| host.1);
        if authority.is_empty() && self.app.is_none() {
            return Err(BadQuestion::NoHost(self.url.clone()));
        }
        let method = self.method.as_deref().unwrap_or("GET").trim().to_ascii_uppercase();
        Ok(Asked {
            method: method.parse().map_err(|_| BadQuestion::Method(method))?,
            authority,
            target: if target.starts_with('/') { target.to_owned() } else { format!("/{target}") },
            headers,
            client_ip: self.client_ip.map(|ip| ip.to_canonical().to_string()),
        })
    }
}

impl Asked<'_> {
    fn all<'a>(&'a self, wanted: &str) -> impl Iterator<Item = &'a [u8]> {
        let named = self.headers.iter().filter(move |(name, _)| name.eq_ignore_ascii_case(wanted));
        named.map(|(_, value)| value.as_bytes())
    }
}

impl Request for Asked<'_> {
    fn header(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        match name {
            ":authority" => Some(self.authority.as_bytes().into()),
            ":method" => Some(self.method.as_str().as_bytes().into()),
            ":path" => Some(self.target.as_bytes().into()),
            name => self.all(name).next().map(Cow::from),
        }
    }

    fn cookie(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        self.all("cookie").find_map(|header| find_cookie(header, name)).map(Cow::from)
    }

    fn each_header(&self, name: &str, visit: &mut dyn FnMut(&[u8])) {
        self.all(name).for_each(visit);
    }

    fn client_ip(&self) -> Option<Cow<'_, [u8]>> {
        self.client_ip.as_ref().map(|ip| ip.as_bytes().into())
    }
}

pub(super) fn explain(
    question: &Question,
    published: &Published,
) -> Result<Explanation, BadQuestion> {
    let (request, apps) = (question.read()?, &published.routes.apps);
    let mut router = Router::default();
    router.apply(Update::decode(published.full())?)?;
    router.apply_targeting(TargetingByApp::decode(published.full())?);

    let name = question.app.as_deref().or_else(|| router.app_of(&request));
    let mut answer = Explanation {
        map: published.id.sequence,
        target: request.target.clone(),
        ..Explanation::default()
    };
    let app = name.and_then(|name| apps.get(name));
    if let Some(app) = app {
        answer.app = name.map(str::to_owned);
        answer.held.clone_from(&app.hold);
        answer.grouping = Some(app.rules.grouping_key());
        answer.key = String::from_utf8_lossy(&app.rules.key.read(&request)).into_owned();
        answer.matches = match_outcomes(app, &request);
        answer.untrusted_for =
            name.and_then(|name| router.refused_candidate(name, &request)).map(str::to_owned);
    }
    let outcome = router.decide(&request, name, &mut fastrand::Rng::new());
    if let Some((name, app)) = name.zip(app) {
        let decision = outcome.as_ref().ok();
        answer.passed_over =
            Case { router: &router, name, app, request: &request, decision }.passed_over();
    }
    match (outcome, app) {
        (Ok(decision), Some(app)) => answer.describe(&decision, app, &request),
        (Ok(_), None) => {}
        (Err(refusal), _) => {
            let names = apps.keys().map(|name| &**name).filter(|_| app.is_none());
            let hint = did_you_mean(name.unwrap_or(request.authority), names);
            (answer.refused, answer.reason) = (Some(refusal.status()), format!("{refusal}{hint}"));
        }
    }
    Ok(answer)
}

impl Explanation {
    fn describe(&mut self, decision: &Decision, app: &AppRoutes, request: &Asked) {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let rule = match decision.rule() {
            Rule::Weights | Rule::RegexGroup if decision.sets_cookie() => Rule::Random,
            rule => rule,
        };
        (self.rule, self.reason) = (Some(rule.word().to_owned()), rule.explanation().to_owned());
        self.versions = destinations(app, (rule != Rule::Random).then(|| decision.version()));
        self.target =
            decision.stripped_target(request).map_or(request.target.clone(), |it| text(&it));
        (self.untrusted_lane, self.sets_cookie) =
            (decision.has_untrusted_lane(), decision.sets_cookie());
        let mut edits = Vec::new();
        if self.versions.len() == 1 {
            decision.append_edits(request, &mut edits);
        }
        let edits = Extras(&edits).edits(Place::Request);
        self.headers.extend(edits.map(|(name, value)| (name.to_owned(), text(value))));
        self.mirrors.extend(decision.mirrors(request).map(|(copy, part)| {
            (copy.version().to_owned(), f64::from(part) / f64::from(WHOLE_MIRROR))
        }));
    }
}

fn match_outcomes(app: &AppRoutes, request: &Asked) -> Vec<MatchOutcome> {
    let outcomes = app.versions().filter_map(|version| {
        let (matched, tried) = version.rules.rule.as_ref()?.explain(request);
        let outcome =
            |(text, holds): (&str, bool)| ConditionOutcome { text: text.to_owned(), holds };
        let conditions = tried.into_iter().map(outcome).collect();
        Some(MatchOutcome {
            version: version.id.to_owned(),
            up: version.share.up,
            matched,
            conditions,
        })
    });
    outcomes.collect()
}

fn destinations(app: &AppRoutes, chosen: Option<&str>) -> Vec<Destination> {
    let all = app.versions().map(|version| Destination {
        id: version.id.to_owned(),
        chance: chosen.map_or(version.part, |id| f64::from(id == version.id)),
        instances: version.backends.endpoints.iter().map(|it| it.address.clone()).collect(),
    });
    all.filter(|destination| destination.chance > 0.0).collect()
}
