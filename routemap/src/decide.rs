//! The decision: from a request to an app, a version and its endpoints.

use std::sync::Arc;

use fastrand::Rng;

use crate::hash::User;
use crate::path::{is_under, normalise_path, split_target};
use crate::router::{LiveApp, LiveVersion};
use crate::{Endpoint, MAX_TRIES, Request, Router, Settings};

const VERSION_HEADER: &str = "x-serin-version";
const VERSION_COOKIE: &str = "serin_version";

/// The rule that chose a version.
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
    /// The weights, by the hash of the grouping key.
    Weights,
    /// The weights, at random, since the grouping key is empty.
    Random,
}

/// Why a request goes nowhere. Its text is what `X-Serin-Reason` says.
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
    /// The HTTP status to answer with.
    pub fn status(self) -> u16 {
        if self == Self::UnknownApp { 404 } else { 503 }
    }
}

/// Where one request goes.
pub struct Decision<'r> {
    app: &'r LiveApp,
    version: &'r LiveVersion,
    rule: Rule,
    user: User,
}

impl Router {
    /// The name of the app that has a request's host and path.
    pub fn app_of(&self, request: &impl Request) -> Option<&str> {
        self.mounts.find(request).map(|mount| &*self.apps[mount.app].name)
    }

    /// Decides a request. `app` names its app, in place of its host and path.
    pub fn decide(
        &self,
        request: &impl Request,
        app: Option<&str>,
        rng: &mut Rng,
    ) -> Result<Decision<'_>, Refusal> {
        let app = match app {
            Some(name) => self.app(name),
            None => self.mounts.find(request).map(|mount| &*self.apps[mount.app]),
        };
        let app = app.ok_or(Refusal::UnknownApp)?;
        if app.settings.disabled {
            return Err(Refusal::Disabled);
        }
        let key = app.settings.key.read(request);
        let user = if key.is_empty() { User(rng.u64(..)) } else { User::new(app.seed, &key) };
        match app.choose(request, &key, user) {
            Some((version, rule)) => Ok(Decision { app, version, rule, user }),
            None if app.up().next().is_none() => Err(Refusal::NothingUp),
            None => Err(Refusal::NoWeight),
        }
    }
}

impl LiveApp {
    fn up(&self) -> impl Iterator<Item = &LiveVersion> {
        self.versions
            .iter()
            .filter(|version| version.share.up && !version.pool.endpoints.is_empty())
    }

    fn choose(
        &self,
        request: &impl Request,
        key: &[u8],
        user: User,
    ) -> Option<(&LiveVersion, Rule)> {
        let by = |rule| move |version| (version, rule);
        let by_pattern = || self.up().find(|v| !key.is_empty() && v.matcher.has_pattern_for(key));
        let by_weight = if key.is_empty() { Rule::Random } else { Rule::Weights };
        self.candidate(request)
            .map(by(Rule::Candidate))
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

    fn weighted(&self, user: User) -> Option<&LiveVersion> {
        let weighted = || self.up().filter(|version| version.share.weight > 0);
        if weighted().nth(1).is_none() {
            return weighted().next();
        }
        user.place(weighted().map(|version| (version, version.seed, version.share.weight)))
    }
}

impl<'r> Decision<'r> {
    /// The app's name.
    pub fn app(&self) -> &'r str {
        &self.app.name
    }

    /// The app's settings.
    pub fn settings(&self) -> &'r Settings {
        &self.app.settings
    }

    /// The version's id.
    pub fn version(&self) -> &'r str {
        &self.version.id
    }

    /// A hash of the app's name and the version's id: a cheap key for counting.
    pub fn fingerprint(&self) -> u64 {
        self.version.seed
    }

    /// The rule that chose the version.
    pub fn rule(&self) -> Rule {
        self.rule
    }

    /// The user's bucket, below [`USER_BUCKETS`](crate::USER_BUCKETS).
    pub fn bucket(&self) -> usize {
        self.user.bucket()
    }

    /// Different endpoints to try in turn, drawn by weight. Those to `avoid` come only when no
    /// other is left. The first is always there.
    pub fn pick(
        &self,
        rng: &mut Rng,
        avoid: impl Fn(&Endpoint) -> bool,
    ) -> [Option<&'r Arc<Endpoint>>; MAX_TRIES] {
        self.version.pool.pick(rng, avoid)
    }

    /// The request target without the app's path prefix, if the app asks for that.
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
