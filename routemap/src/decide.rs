//! Decides which app, version and endpoints a request goes to.

use std::sync::Arc;

use fastrand::Rng;

use crate::evaluator::is_among;
use crate::hash::UserHash;
use crate::path::{is_under, normalise_path, split_target};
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
    app: &'r LiveApp,
    version: &'r LiveVersion,
    rule: Rule,
    user: UserHash,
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
        let key = app.settings.key.read(request);
        let user =
            if key.is_empty() { UserHash(rng.u64(..)) } else { UserHash::new(app.seed, &key) };
        match app.choose(request, &key, user) {
            Some((version, rule)) => Ok(Decision { app, version, rule, user }),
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

    fn choose(
        &self,
        request: &impl Request,
        key: &[u8],
        user: UserHash,
    ) -> Option<(&LiveVersion, Rule)> {
        let by = |rule| move |version| (version, rule);
        let by_pattern = || self.up().find(|v| !key.is_empty() && v.matcher.has_pattern_for(key));
        let by_weight = if key.is_empty() { Rule::Random } else { Rule::Weights };
        self.candidate(request)
            .filter(|_| self.trusts(request))
            .map(by(Rule::Candidate))
            .or_else(|| self.matching(request).map(by(Rule::Match)))
            .or_else(|| self.up().find(|v| v.matcher.has_exact(key)).map(by(Rule::ExactGroup)))
            .or_else(|| by_pattern().map(by(Rule::RegexGroup)))
            .or_else(|| self.up().find(|v| v.share.default).map(by(Rule::DefaultGroup)))
            .or_else(|| self.weighted(user).map(by(by_weight)))
    }

    fn candidate(&self, request: &impl Request) -> Option<&LiveVersion> {
        let candidates = || self.up().filter(|version| version.share.candidate);
        // With no candidate, the header and cookie are not worth reading.
        candidates().next()?;
        let named = |id: &[u8]| candidates().find(|v| v.id.as_bytes() == id.trim_ascii());
        let by_header = request.header(VERSION_HEADER).and_then(|id| named(&id));
        by_header.or_else(|| named(&request.cookie(VERSION_COOKIE)?))
    }

    fn trusts(&self, request: &impl Request) -> bool {
        let sources = self.targeting.as_ref().map(|it| &it.settings.trusted_sources);
        let includes =
            |sources: &Vec<_>| request.client_ip().is_some_and(|ip| is_among(&ip, sources));
        sources.filter(|sources| !sources.is_empty()).is_none_or(includes)
    }

    fn matching(&self, request: &impl Request) -> Option<&LiveVersion> {
        self.targeting.as_ref()?.rules.iter().find_map(|(id, rule)| {
            let version = &self.versions[self.position(id).ok()?];
            (version.is_up() && rule.matches(request)).then_some(version)
        })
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

    /// Returns the request target without the app's path prefix, if the app asks for that.
    pub fn stripped_target(&self, request: &impl Request) -> Option<Vec<u8>> {
        let settings = Some(self.settings()).filter(|settings| settings.strip_path)?;
        let target = request.header(":path")?;
        let (path, query) = split_target(&target);
        let path = normalise_path(path);
        let prefixes = settings.paths.iter().filter(|prefix| is_under(&path, prefix));
        let length = prefixes.map(String::len).max().filter(|&length| length > 0)?;
        let rest = if length == path.len() { b"/" } else { &path[length..] };
        Some([rest, query].concat())
    }
}
