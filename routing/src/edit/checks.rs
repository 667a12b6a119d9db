//! The objections to an edit, and the warnings about it.

use super::{MAX_OPERATIONS, Trial};
use crate::routes::{AppRoutes, State, VersionRoutes};
use crate::rules::{self, AppKey, BalancingKey, Finding, TargetingKey, Weight};
use crate::text::did_you_mean;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Objection {
    #[error("there is no app {0:?} under {1:?}{2}")]
    UnknownApp(String, String, String),
    #[error("there is no version {0:?}{1}")]
    UnknownVersion(String, String),
    #[error("{0}: {1}")]
    BadValue(String, String),
    #[error("sidecars ignore this app's changes until {0} is fixed: {1}")]
    StillBad(String, String),
    #[error(
        "version {0:?} has weight {1} and was left out; name it too, with 0 to take its traffic away"
    )]
    LeftOut(String, f64),
    #[error("version {0:?} is not up, so its weight would get no traffic: {1}")]
    NotUp(String, String),
    #[error(
        "version {0:?} has the group default, which takes all traffic whatever the weights say; \
         `serin set --drop-default` removes that group"
    )]
    Void(String),
    #[error("version {0:?} still gets traffic; take its weight and groups away, or disable it")]
    InUse(String),
    #[error("without its keys, the instances of version {0:?} could get traffic; stop them first")]
    WouldServe(String),
    #[error("no version would be left to take the traffic")]
    NothingLeft,
    #[error("that is {0} keys, and Consul writes at most {MAX_OPERATIONS} in one step")]
    TooMany(usize),
}

impl Objection {
    pub fn can_be_forced(&self) -> bool {
        !matches!(self, Self::BadValue(..) | Self::TooMany(_))
    }
}

impl Trial<'_> {
    pub fn objections(&self) -> Vec<Objection> {
        let (current, known) = (self.current, &self.before.rules.versions);
        let mut objections = Vec::from_iter(self.bad_values());
        let is_known = |id: &&str| known.contains_key(*id);
        let unknown = self.edit.versions().filter(|id| !is_known(id) && !current.is_carried(id));
        let absent = self.edit.remove.iter().map(String::as_str).filter(|id| !is_known(id));
        let mut unknown = Vec::from_iter(unknown.chain(absent));
        unknown.dedup();
        let has_keys = current.entries.iter().any(|entry| !entry.key.ends_with('/'));
        if has_keys || current.local().next().is_some() {
            let hint = |id| {
                did_you_mean(id, self.before.all_versions().map(|it| it.id).filter(|it| *it != id))
            };
            objections.extend(
                unknown.iter().map(|id| Objection::UnknownVersion((*id).to_owned(), hint(id))),
            );
        } else {
            let (app, prefix, hint) =
                (current.app.clone(), current.prefix.clone(), current.hint.clone());
            objections.push(Objection::UnknownApp(app, prefix, hint));
        }
        objections.extend(self.edit.remove.iter().filter_map(|id| self.of_removal(id)));
        // Objections that follow from a mistyped name or value would only obscure that mistake.
        if objections.is_empty() && !self.edit.weights.is_empty() {
            objections.extend(self.of_weights());
        }
        if objections.is_empty() && !self.edit.only_disables() && self.leaves_nothing() {
            objections.push(Objection::NothingLeft);
        }
        let count = self.changed_keys().count();
        objections.extend((count > MAX_OPERATIONS).then_some(Objection::TooMany(count)));
        objections
    }

    fn bad_values(&self) -> impl Iterator<Item = Objection> {
        // An unknown strategy is only a warning in existing keys, but an error in an edit.
        let slips = self.after.warnings.iter().filter(|it| {
            self.writes.contains_key(&it.key)
                && it.key.rsplit('/').next().and_then(AppKey::named)
                    == Some(AppKey::GroupingStrategy)
        });
        let rejected = self.after.rejected.iter().filter(|_| !self.edit.only_disables());
        let of_keys = self.edit.keys.iter().filter(|(_, value)| !value.is_empty());
        let of_keys =
            of_keys.filter(|(path, _)| AppKey::named(path) != Some(AppKey::GroupingStrategy));
        // A key that a sidecar would only warn of and ignore is a mistake here too.
        let ignored = of_keys.filter_map(|(path, value)| {
            let alone = [(path.clone(), value.clone().into())].into();
            let reading = rules::read(&self.current.prefix, &self.current.app, &alone, false);
            // Another key may give this one its effect, as upstreamTls does for upstreamServerName.
            let has_effect = |warning: &Finding| {
                (BalancingKey::named(path).is_some() || TargetingKey::named(path).is_some())
                    && !self.after.warnings.contains(warning)
            };
            let warning = reading.warnings.into_iter().find(|warning| !has_effect(warning))?;
            Some(Objection::BadValue(warning.key, warning.cause))
        });
        let bad = rejected.chain(slips).map(|finding| {
            let Finding { key, cause } = finding.clone();
            let is_old = self.before.rejected.contains(finding) && !self.writes.contains_key(&key);
            if is_old { Objection::StillBad(key, cause) } else { Objection::BadValue(key, cause) }
        });
        bad.chain(ignored)
    }

    fn of_removal(&self, id: &str) -> Option<Objection> {
        let version = self.before.versions().find(|version| version.id == id)?;
        let is_meant = version.share.weight > 0 || version.rules.takes_chosen_requests();
        let is_fallback =
            self.before.unserved().is_some() && self.before.fallback_candidates().contains(id);
        if is_fallback || is_meant && !version.rules.disabled {
            return Some(Objection::InUse(id.to_owned()));
        }
        let mut takers = self.after.versions().filter(|it| it.share.weight > 0 || it.share.default);
        let is_taken =
            takers.any(|it| version.backends.instances().any(|own| it.backends.has(own)));
        let escapes = version.rules.disabled && self.after.fallback_candidates().contains(id);
        (is_taken || escapes).then(|| Objection::WouldServe(id.to_owned()))
    }

    fn of_weights(&self) -> Vec<Objection> {
        let named =
            |version: &VersionRoutes| self.edit.weights.iter().any(|(id, _)| id == version.id);
        let left_out = weighted(&self.before).filter(|version| !named(version)).map(|version| {
            Objection::LeftOut(
                version.id.to_owned(),
                self.before.rules.weight_of(version.rules).as_f64(),
            )
        });
        let down = weighted(&self.after).filter(|version| named(version) && !version.share.up);
        let down =
            down.map(|version| Objection::NotUp(version.id.to_owned(), self.why_down(&version)));
        let default = self.after.versions().find(|it| it.rules.default && !it.rules.disabled);
        let voiding =
            default.filter(|default| weighted(&self.after).any(|other| other.id != default.id));
        left_out
            .chain(down)
            .chain(voiding.map(|default| Objection::Void(default.id.to_owned())))
            .collect()
    }

    fn why_down(&self, version: &VersionRoutes) -> String {
        match &self.current.instances_error {
            Some(cause) if self.after.state_of(version) != State::Disabled => {
                format!("its instances cannot be read: {cause}")
            }
            _ => self.after.why_down(version),
        }
    }

    /// Disabling the whole app by its own key is deliberate, and does not count.
    fn leaves_nothing(&self) -> bool {
        let serves =
            |app: &AppRoutes| app.rules.versions.values().any(|it| app.rules.gives_traffic_to(it));
        let stops_app = self.after.rules.disabled && !self.edit.keys.is_empty();
        serves(&self.before) && !serves(&self.after) && !stops_app
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for version in self.after.versions().filter(|version| !version.rules.disabled) {
            let zeroed = version.share.weight == 0
                && self.edit.weights.iter().any(|(id, _)| id == version.id);
            let (id, groups) = (version.id, version.rules.written_groups.join(","));
            if zeroed && !groups.is_empty() {
                warnings.push(format!(
                    "version {id:?} has weight 0, but its groups ({groups:.80}) still send users there; \
                     --disable stops that"
                ));
            }
        }
        let has_default =
            |app: &AppRoutes| app.rules.versions.values().any(|version| version.default);
        if has_default(&self.before) && !has_default(&self.after) {
            warnings.push(
                "no version has the group default now; proxies still on a rendered map need that group".to_owned(),
            );
        }
        let fallback = Vec::from_iter(self.after.fallback_candidates()).join(", ");
        if self.after.unserved().is_some() && !fallback.is_empty() {
            warnings
                .push(format!("no version with weight is up, so {fallback} serves by fallback"));
        } else if self.edit.only_disables() && self.leaves_nothing() {
            warnings.push(format!("{}, so requests will get 503", Objection::NothingLeft));
        }
        warnings
    }
}

fn weighted(app: &AppRoutes) -> impl Iterator<Item = VersionRoutes<'_>> {
    app.versions().filter(|version| app.rules.weight_of(version.rules) > Weight::ZERO)
}
