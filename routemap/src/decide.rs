//! Decides which app, version and endpoints a request goes to.

use std::sync::Arc;

use fastrand::Rng;

use crate::evaluator::is_among;
use crate::hash::UserHash;
use crate::lane::NamedLane;
use crate::router::{LiveApp, LiveVersion};
use crate::{Endpoint, MAX_TRIES, Request, Router, Settings};

const VERSION_HEADER: &str = "x-serin-version";
const VERSION_COOKIE: &str = "serin_version";

/// Names the rule that chose a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// The request named a feature candidate.
    Candidate,
    /// The grouping key equals a group.
    ExactGroup,
    /// The grouping key matches a regex group.
    RegexGroup,
    /// The version has the group `default`.
    DefaultGroup,
    /// The weights chose the version, by the hash of the grouping key.
    Weights,
    /// The weights chose the version at random, because the grouping key is empty.
    Random,
    /// The request meets the version's `match`.
    Match,
    /// The request's baggage names the version's lane.
    Lane,
    /// The proxy's own configuration names the version.
    Proxy,
    /// The request is a copy for the version's mirror.
    Mirror,
}

/// Says why a request is refused. Its text is the value of `X-Serin-Reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// No app has this host and path, or this name.
    #[error("unknown app")]
    UnknownApp,
    /// The app's `disabled` key is set.
    #[error("app is disabled")]
    Disabled,
    /// Every version is disabled or short of instances.
    #[error("no version is up")]
    NothingUp,
    /// No group claims the request, and no version that is up has weight.
    #[error("no version that is up has weight")]
    NoWeight,
}

impl Refusal {
    /// Returns the HTTP status to answer with.
    pub fn status(self) -> u16 {
        if self == Self::UnknownApp { 404 } else { 503 }
    }
}

/// Says where one request goes.
pub struct Decision<'r> {
    pub(crate) app: &'r LiveApp,
    pub(crate) version: &'r LiveVersion,
    pub(crate) rule: Rule,
    pub(crate) user: UserHash,
    /// The request had no grouping cookie, and is given this one.
    pub(crate) new_key: Option<[u8; 16]>,
    /// If true, the request names a lane, and its client may not do that.
    pub(crate) has_untrusted_lane: bool,
}

impl Router {
    /// Returns the name of the app that serves the request's host and path.
    pub fn app_of(&self, request: &impl Request) -> Option<&str> {
        self.host_table.find(request, &self.domains).map(|route| &*self.apps[route.app].name)
    }

    /// Returns the feature candidate that the request names, if its client may not do that.
    pub fn refused_candidate(&self, app: &str, request: &impl Request) -> Option<&str> {
        let app = self.app(app).filter(|app| !app.trusts(request))?;
        app.candidate(request).map(|version| version.id.as_str())
    }

    /// Returns whether one of a version's exact or regex groups has this grouping key. The version
    /// need not be up.
    pub fn has_group_for(&self, app: &str, version: &str, key: &[u8]) -> bool {
        let version = self.app(app).and_then(|app| app.versions.get(app.position(version).ok()?));
        version.is_some_and(|LiveVersion { matcher, .. }| {
            matcher.has_exact(key) || !key.is_empty() && matcher.has_pattern_for(key)
        })
    }

    /// Decides where a request goes. If `app` is given, the host and path are ignored.
    pub fn decide(
        &self,
        request: &impl Request,
        app: Option<&str>,
        rng: &mut Rng,
    ) -> Result<Decision<'_>, Refusal> {
        let app = match app {
            Some(name) => self.app(name),
            None => {
                self.host_table.find(request, &self.domains).map(|route| &*self.apps[route.app])
            }
        };
        let app = app.ok_or(Refusal::UnknownApp)?;
        if app.settings.disabled {
            return Err(Refusal::Disabled);
        }
        let key = match request.proxy_choice().key {
            [] => app.settings.key.read(request),
            given => given.into(),
        };
        let sets_cookie = key.is_empty() && app.targeting().is_some_and(|it| it.cookie_seconds > 0);
        let new_key = sets_cookie.then(|| [(); 16].map(|()| rng.alphanumeric() as u8));
        let key = new_key.as_ref().map_or(&*key, |new| new);
        let user =
            if key.is_empty() { UserHash(rng.u64(..)) } else { UserHash::new(app.seed, key) };
        let lane = app.named_lane(request, self.has_lanes);
        match app.choose(request, lane, key, user) {
            Some((version, rule)) => {
                let has_untrusted_lane = matches!(lane, NamedLane::Untrusted);
                Ok(Decision { app, version, rule, user, new_key, has_untrusted_lane })
            }
            None if app.up().next().is_none() => Err(Refusal::NothingUp),
            None => Err(Refusal::NoWeight),
        }
    }
}

impl LiveVersion {
    fn is_up(&self) -> bool {
        self.share.up && !self.pool.endpoints.is_empty()
    }
}

impl LiveApp {
    fn up(&self) -> impl Iterator<Item = &LiveVersion> {
        self.versions.iter().filter(|version| version.is_up())
    }

    /// Returns the version with this id, if it is up.
    pub(crate) fn if_up(&self, id: &str) -> Option<&LiveVersion> {
        Some(&self.versions[self.position(id).ok()?]).filter(|version| version.is_up())
    }

    fn choose<'r>(
        &'r self,
        request: &impl Request,
        lane: NamedLane<'r>,
        key: &[u8],
        user: UserHash,
    ) -> Option<(&'r LiveVersion, Rule)> {
        let by = |rule| move |version| (version, rule);
        let by_pattern = || self.up().find(|v| !key.is_empty() && v.matcher.has_pattern_for(key));
        let by_weight = if key.is_empty() { Rule::Random } else { Rule::Weights };
        let candidate = || self.candidate(request).filter(|_| self.trusts(request));
        self.named_by_proxy(request)
            .map(by(Rule::Proxy))
            .or_else(|| candidate().map(by(Rule::Candidate)))
            .or_else(|| lane.version().map(by(Rule::Lane)))
            .or_else(|| self.matching(request).map(by(Rule::Match)))
            .or_else(|| self.up().find(|v| v.matcher.has_exact(key)).map(by(Rule::ExactGroup)))
            .or_else(|| by_pattern().map(by(Rule::RegexGroup)))
            .or_else(|| self.up().find(|v| v.share.default).map(by(Rule::DefaultGroup)))
            .or_else(|| self.weighted(user).map(by(by_weight)))
    }

    fn named_by_proxy(&self, request: &impl Request) -> Option<&LiveVersion> {
        let id = Some(request.proxy_choice().version).filter(|id| !id.is_empty())?;
        self.if_up(str::from_utf8(id).ok()?)
    }

    fn candidate(&self, request: &impl Request) -> Option<&LiveVersion> {
        let candidates = || self.up().filter(|version| version.share.candidate);
        // With no candidate, the header and cookie are not worth reading.
        candidates().next()?;
        let named = |id: &[u8]| candidates().find(|v| v.id.as_bytes() == id.trim_ascii());
        let by_header = request.header(VERSION_HEADER).and_then(|id| named(&id));
        by_header.or_else(|| named(&request.cookie(VERSION_COOKIE)?))
    }

    /// Returns whether `trustedSources` is absent or includes the client.
    pub(crate) fn trusts(&self, request: &impl Request) -> bool {
        let sources = self.targeting().map(|it| &it.trusted_sources);
        let includes =
            |sources: &Vec<_>| request.client_ip().is_some_and(|ip| is_among(&ip, sources));
        sources.filter(|sources| !sources.is_empty()).is_none_or(includes)
    }

    fn matching(&self, request: &impl Request) -> Option<&LiveVersion> {
        let mut rules = self.targeting.as_ref()?.rules.iter();
        rules.find_map(|(id, rule)| self.if_up(id).filter(|_| rule.matches(request)))
    }

    fn weighted(&self, user: UserHash) -> Option<&LiveVersion> {
        let weighted = || self.up().filter(|version| version.share.weight > 0);
        if weighted().nth(1).is_none() {
            return weighted().next();
        }
        user.place(weighted().map(|version| (version, version.seed, version.share.weight)))
    }
}

impl<'r> Decision<'r> {
    /// Returns the app's name.
    pub fn app(&self) -> &'r str {
        &self.app.name
    }

    /// Returns the app's settings.
    pub fn settings(&self) -> &'r Settings {
        &self.app.settings
    }

    /// Returns the version's id.
    pub fn version(&self) -> &'r str {
        &self.version.id
    }

    /// Returns a hash of the app's name and the version's id, which is a cheap key for counting.
    pub fn fingerprint(&self) -> u64 {
        self.version.seed
    }

    /// Returns the rule that chose the version.
    pub fn rule(&self) -> Rule {
        self.rule
    }

    /// Returns the user's bucket, which is below [`USER_BUCKETS`](crate::USER_BUCKETS).
    pub fn bucket(&self) -> usize {
        self.user.bucket()
    }

    /// Returns the hash of the grouping key, or a random number for a request with no key.
    pub fn user_hash(&self) -> u64 {
        self.user.0
    }

    /// Returns the version's endpoints, sorted by address. There is at least one.
    pub fn endpoints(&self) -> &'r [Arc<Endpoint>] {
        &self.version.pool.endpoints
    }

    /// Draws different endpoints by weight, to be tried in order. An endpoint to `avoid` is drawn
    /// only when no other is left. The first item is never `None`.
    pub fn pick(
        &self,
        rng: &mut Rng,
        avoid: impl Fn(&Endpoint) -> bool,
    ) -> [Option<&'r Arc<Endpoint>>; MAX_TRIES] {
        self.version.pool.pick(rng, avoid)
    }

    /// Returns whether the request had no grouping cookie, and was placed by a new one.
    pub fn sets_cookie(&self) -> bool {
        self.new_key.is_some()
    }

    /// Returns whether the request names a lane, and its client may not do that.
    pub fn has_untrusted_lane(&self) -> bool {
        self.has_untrusted_lane
    }
}
