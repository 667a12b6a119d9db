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

#[cfg(test)]
mod tests {
    use serin_consul::KvEntry;
    use serin_routemap::feed::{AppChange, MapId, TargetingByApp, Update};
    use serin_routemap::host::direct::Request;
    use serin_routemap::{Router, Rule};

    use crate::compile::tests::instance;
    use crate::compile::{Options, preview};

    #[test]
    fn a_decision_allocates_nothing_whatever_its_keys() {
        let rule = r#"header.a == 1 or cookie.b in ["x"] or query.c is not empty
            or path matches "^/api/v2/" or client_ip in "192.0.2.0/24" or host contains "x""#;
        let keys = [
            ("groupingStrategy", "cookie:id"),
            ("setCookie", "1h"),
            ("versionHeader", "x-version"),
            ("versions/v1/weight", "1"),
            ("versions/v1/lane", "blue"),
            ("versions/v2/match", rule),
            ("versions/v2/mirror", "1%"),
        ];
        let entries = keys.map(|(key, value)| KvEntry {
            key: format!("web/{key}"),
            value: value.into(),
            modify_index: 1,
        });
        let instances = ["v1", "v2"].map(|id| instance("n", id, "127.0.0.1").into()).into();
        let routes = preview(&Options::default(), "web", &entries, &[("web".into(), instances)]);
        let (mut router, mut targeting) = (Router::default(), TargetingByApp::default());
        let change = AppChange::between("web", None, Some(&routes.to_app()));
        router.apply(Update::new(None, MapId::default(), change.into_iter().collect())).unwrap();
        targeting.by_app.insert("web".into(), routes.rules.targeting_for_filters());
        router.apply_targeting(targeting);

        let (mut headers, mut edits) = (Vec::new(), Vec::with_capacity(1000));
        Request::append_header(&mut headers, b"baggage", b"a=1,serin-lane=red");
        let request = Request {
            authority: b"web",
            target: b"/a?b",
            method: b"GET",
            client_ip: b"10.0.0.1",
            headers: &headers,
            ..Request::default()
        };
        let mut rng = fastrand::Rng::with_seed(1);
        let mut decide = || {
            let decision = router.decide(&request, None, &mut rng).unwrap();
            decision.append_edits(&request, &mut edits);
            assert!(decision.rule() == Rule::Weights && decision.sets_cookie());
            assert_eq!(decision.mirrors(&request).count(), 1);
        };
        // A regex builds its states when it first needs them.
        decide();
        assert_eq!(allocation_counter::measure(decide).count_total, 0);
    }
}
