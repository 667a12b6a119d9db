//! An app's targeting, in the form that is sent to filters.

use serin_routemap::KeyKind;
use serin_routemap::feed::{Feature, Network, Targeting};

use crate::rules::{Rules, TargetingRules};

impl Rules {
    /// Returns the targeting that filters get.
    pub fn targeting_for_filters(&self) -> Targeting {
        // This pattern names every field, so that a new key does not compile until it is handled.
        let TargetingRules {
            trusted_sources,
            cookie_lifetime,
            mirror_methods,
            version_header,
            rewrite_path,
            strip_prefix,
        } = self.targeting.clone();
        let mut it = Targeting::default();
        for (id, version) in &self.versions {
            it.rules
                .extend(version.rule.as_ref().map(|rule| (id.clone(), rule.expression.clone())));
            it.lanes.extend(version.lane.clone().map(|lane| (id.clone(), lane)));
            it.mirrors.extend(version.mirror.map(|part| (id.clone(), part.0)));
        }
        let sources = trusted_sources.into_iter().flatten();
        it.trusted_sources.extend(sources.map(|own| Network::new(own.addr(), own.prefix_len())));
        if self.key.kind() == KeyKind::Cookie {
            it.cookie_seconds = cookie_lifetime.unwrap_or_default().as_secs();
        }
        if !it.mirrors.is_empty() {
            it.mirror_methods = mirror_methods.unwrap_or_else(|| vec!["GET".into(), "HEAD".into()]);
        }
        (it.version_header, it.rewrite_path) = (version_header, rewrite_path);
        it.strip_prefix = strip_prefix;
        it
    }

    /// Returns what a proxy must be able to do to honour the targeting.
    pub(super) fn targeting_needs(&self) -> impl Iterator<Item = Feature> + use<> {
        let (own, versions) = (&self.targeting, || self.versions.values());
        let has_mirror = versions().any(|version| version.mirror.is_some());
        let all = [
            (Feature::Match, versions().any(|version| version.rule.is_some())),
            (Feature::TrustedSources, own.trusted_sources.is_some()),
            (Feature::SetCookie, own.cookie_lifetime.is_some()),
            (Feature::Lane, versions().any(|version| version.lane.is_some())),
            (Feature::Mirror, has_mirror),
            (Feature::MirrorTransport, has_mirror && (self.balancing.tls || self.balancing.http2)),
            (Feature::VersionHeader, own.version_header.is_some()),
            (Feature::RewritePath, own.rewrite_path.is_some() || own.strip_prefix.is_some()),
            (Feature::PathWildcard, self.paths.iter().any(|path| path.ends_with('*'))),
        ];
        all.into_iter().filter_map(|(feature, is_needed)| is_needed.then_some(feature))
    }
}
