//! Makes a new rollout from its settings and the app's present state.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serin_routing::edit::{AppSnapshot, Objection};
use serin_routing::routes::{AppRoutes, has_tag};
use serin_routing::rules::{Fallback, RolloutSettings, Steps};
use serin_verdict::Tolerances;

use super::edits;
use super::error::{Error, MAX_VERSIONS};
use super::record::{Conditions, Deadline, Ending, Phase, Release, Rollout, TaggedBuild};
use crate::control::history::Author;

const STEP_TIME: Duration = Duration::from_secs(60);
const KEEP: usize = 2;

/// By default a release may take this much longer than its steps need.
const RELEASE_SLACK: Duration = Duration::from_secs(3600);

/// What a new rollout is asked to do.
#[derive(Clone, Default)]
pub(crate) struct Plan {
    pub(crate) version: String,
    /// The settings that flags gave. The others come from the app's keys.
    pub(crate) settings: RolloutSettings,
    pub(crate) allow_warning: bool,
    pub(crate) detached: bool,
    pub(crate) is_release: bool,
    pub(crate) expose_tag: Option<String>,
    pub(crate) route_tags: serin_routing::compile::RouteTags,
}

impl Plan {
    pub(super) fn settings_for(&self, app: &AppRoutes) -> RolloutSettings {
        let mut settings =
            self.settings.clone().or(RolloutSettings::clone(&app.rules.rollout_settings));
        let steps =
            settings.steps.get_or_insert(Steps::of(app.rules.scale_mode)).all().len() as u32;
        let least = *settings.step_time.get_or_insert(STEP_TIME) * steps;
        settings.deadline = settings.deadline.or(self.is_release.then_some(least + RELEASE_SLACK));
        settings
    }
}

pub(super) fn draft(
    app: &str,
    plan: &Plan,
    author: &Author,
    current: &AppSnapshot,
    now: SystemTime,
) -> Result<Rollout, Error> {
    let (routes, canary) = (current.with_version(&plan.version), plan.version.as_str());
    let settings = plan.settings_for(&routes);
    if let Some(problem) = settings.problem {
        return Err(Error::BadSetting(problem));
    }
    let checks = settings.checks.unwrap_or_default();
    let prometheus = settings.prometheus.filter(|_| !checks.is_empty());
    if !checks.is_empty() && prometheus.is_none() {
        return Err(Error::NoPrometheus);
    }
    let holder =
        routes.versions().find(|it| plan.is_release && it.rules.default && it.id != canary);
    let holder = holder.map(|version| version.id.to_owned());
    let (mut parts, has_baseline) = parts(&routes, canary, holder.as_ref());
    // A weight of `0%` cannot stand beside the plain numbers that a rollout writes.
    for version in routes.versions().filter(|it| it.id != canary) {
        if version.share.weight > 0 || current.written_weight(version.id, 0.0).contains('%') {
            parts.entry(version.id.to_owned()).or_default();
        }
    }
    let version = |id: &str| routes.version(id);
    let written = |id: &str| {
        (id.to_owned(), current.written_weight(id, version(id).map_or(0.0, |it| it.weight())))
    };
    let share = version(canary).map_or(0.0, |it| it.part * 100.0);
    let is_tag = routes.rules.canary_tags().any(|tag| tag.eq_ignore_ascii_case(canary))
        && current.local().any(|it| has_tag(&it.instance, canary));

    let mut tolerances = Tolerances::default();
    tolerances.errors = settings.error_tolerance.map_or(tolerances.errors, |points| points / 100.0);
    tolerances.latency = settings.latency_tolerance.map_or(tolerances.latency, |it| it / 100.0);
    tolerances.min_requests = settings.min_requests.map_or(tolerances.min_requests, |it| it as u64);
    let steps = settings.steps.unwrap_or(Steps::of(routes.rules.scale_mode)).not_below(share);
    let rollout = Rollout {
        is_pending: settings.gate.is_some()
            || settings.approve_at.is_some_and(|it| it <= steps.percent(0)),
        conditions: Conditions {
            checks,
            prometheus,
            gate: settings.gate,
            approve_at: settings.approve_at,
        },
        warm_up_seconds: settings.warm_up.map(|time| time.as_secs_f64()),
        outcomes: Vec::new(),
        id: format!("{:08x}", fastrand::u32(..)),
        app: app.to_owned(),
        version: canary.to_owned(),
        steps,
        step: 0,
        phase: Phase::Running,
        step_seconds: settings.step_time.unwrap_or(STEP_TIME).as_secs_f64(),
        tolerances,
        allow_warning: plan.allow_warning,
        detached: plan.detached,
        before: parts.keys().map(String::as_str).chain([canary]).map(written).collect(),
        parts,
        round: 0,
        periods: Vec::new(),
        missing: Vec::new(),
        events: Vec::new(),
        author: author.clone(),
        release: plan
            .is_release
            .then(|| Release { keep: settings.keep.unwrap_or(KEEP), default_holder: holder }),
        deadline: settings.deadline.map(|time| Deadline { seconds: time.as_secs_f64(), from: now }),
        fallback_before: routes
            .rules
            .fallback
            .as_ref()
            .map(Fallback::to_string)
            .unwrap_or_default(),
        build: is_tag.then(TaggedBuild::default),
        ending: None,
    };
    let mut rollout = if has_baseline || !plan.is_release {
        rollout.entering(Phase::Running, "started".to_owned(), None, now)
    } else {
        rollout.ended(
            Ending::Unjudged,
            "no other version serves, so it was not judged".to_owned(),
            None,
            now,
        )
    };
    rollout.take_in_instances(current, &routes);
    match edits::check(&rollout, current) {
        Ok(()) | Err(Error::Objection(Objection::BadValue(..)))
            if !has_baseline && !plan.is_release =>
        {
            Err(Error::NoBaseline)
        }
        Ok(()) if rollout.before.len() > MAX_VERSIONS => Err(Error::TooManyVersions),
        outcome => outcome.map(|()| rollout),
    }
}

/// Returns each other version's fraction of the traffic that the canary does not get, and whether
/// any of them is up.
fn parts(
    routes: &AppRoutes,
    canary: &str,
    holder: Option<&String>,
) -> (BTreeMap<String, f64>, bool) {
    let others = || routes.all_versions().filter(|it| it.id != canary);
    let fallback = routes.unserved().map(|_| routes.fallback_candidates()).unwrap_or_default();
    let by_default = others().filter(|it| holder.is_some_and(|id| id == it.id)).map(|it| (it, 1));
    let by_weight = others().map(|it| (it.share.weight, it)).map(|(weight, it)| (it, weight));
    let by_fallback = others().filter(|it| fallback.contains(it.id)).map(|it| (it, 1));

    // The first of these that has a version up is what serves the app now.
    for split in [Vec::from_iter(by_default), by_weight.collect(), by_fallback.collect()] {
        let total: f64 =
            split.iter().filter(|(it, _)| it.share.up).map(|(_, weight)| *weight as f64).sum();
        if total > 0.0 {
            let weighted = split.into_iter().filter(|(_, weight)| *weight > 0);
            return (
                weighted.map(|(it, weight)| (it.id.to_owned(), weight as f64 / total)).collect(),
                true,
            );
        }
    }
    let down = others().filter(|it| it.share.weight > 0 || it.share.default);
    (down.map(|it| (it.id.to_owned(), 1.0)).collect(), false)
}
