//! Releases each new version of the apps whose key `releases` is `auto`.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serin_routing::compile::Options;
use serin_routing::edit::AppSnapshot;
use serin_routing::routes::{AppRoutes, VersionRoutes, has_tag, meta_version};
use serin_routing::rules::{CATCH_ALL, Releases};
use tokio::time::{sleep, timeout};

use super::controller::Controller;
use super::draft::Plan;
use super::error::Error;
use super::record::{Phase, Record};
use super::store::RolloutStore;
use crate::control::fleet::pace::Pace;
use crate::feed::Feed;
use crate::util::clock;

/// A scheduler registers several instances at once, and they are looked at together.
const LOOK_AFTER: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(5);

/// The tag that Nomad's manual gives to the instances that are not canaries.
const LIVE_TAG: &str = "live";

/// Starts the releases. Whichever controller gets the lock then runs each one.
pub(crate) async fn release_new_versions(
    rollouts: &RolloutStore,
    feed: &Feed,
    options: &Options,
    pace: &Pace,
) -> Infallible {
    let mut handled = BTreeMap::<Arc<str>, Weak<AppRoutes>>::new();
    let mut failures = BTreeMap::<Arc<str>, String>::new();
    loop {
        let published = feed.published();
        let apps = published.iter().flat_map(|published| &published.routes.apps);
        let apps = BTreeMap::from_iter(apps.filter(|(_, app)| may_have_new_version(app)));
        handled.retain(|name, _| apps.contains_key(name));
        failures.retain(|name, _| apps.contains_key(name));
        for (name, app) in apps {
            if handled.get(name).is_some_and(|seen| seen.ptr_eq(&Arc::downgrade(app))) {
                continue;
            }
            match release_new_version(rollouts, name, options).await.map_err(|it| it.to_string()) {
                Ok(()) => {
                    handled.insert(name.clone(), Arc::downgrade(app));
                    failures.remove(name);
                }
                Err(cause)
                    if failures.insert(name.clone(), cause.clone()).as_ref() == Some(&cause) => {}
                Err(cause) => {
                    tracing::warn!(app = &**name, "cannot release a new version: {cause}")
                }
            }
        }
        let seen = published.as_ref().map(Arc::downgrade).unwrap_or_default();
        drop(published);
        let _ = timeout(RETRY, feed.changed_since(&seen)).await;
        sleep(LOOK_AFTER + pace.jitter()).await;
    }
}

/// This test needs no read from Consul, and rules out an app whose instances all have traffic.
fn may_have_new_version(app: &AppRoutes) -> bool {
    let app = app.without_override();
    let is_idle = |it: VersionRoutes| it.share.up && (it.part == 0.0 || it.id == CATCH_ALL);
    app.rules.releases == Releases::Auto
        && (app.all_versions().any(is_idle)
            || !app.unassigned.is_empty()
            || app.fallback_since.is_some()
            || app.hold.is_some())
}

async fn release_new_version(
    rollouts: &RolloutStore,
    app: &str,
    options: &Options,
) -> Result<(), Error> {
    let (allow_warning, expose_tag) = (options.allow_warning, options.expose_tag.clone());
    let mut plan = Plan {
        allow_warning,
        expose_tag,
        route_tags: options.route_tags,
        detached: true,
        is_release: true,
        ..Plan::default()
    };
    let (stored, current) = (rollouts.read(app).await?, rollouts.read_app_for(app, &plan).await?);
    let record = stored.map(|stored| stored.record);
    let running = record.as_ref().map(|it| &it.current).filter(|it| !it.phase.is_over());
    // The end of a rollout changes the app's routes, and so leads here again.
    if running
        .is_some_and(|it| it.after_its_build_left(&current, &current.now(), clock::now()).is_none())
    {
        return Ok(());
    }
    let Some(version) = new_version(&current, record) else { return Ok(()) };
    plan.version = version;
    match Controller::new(rollouts.clone(), app.to_owned()).try_release(&plan).await {
        Ok(_) | Err(Error::UnderWay(..)) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Returns the version to release, which is the latest that is new and up.
///
/// An old version that is scaled up or rescheduled has new instances too, so a version that has
/// keys is new only if it is a canary tag, or if the scheduler has left nothing else.
pub(super) fn new_version(current: &AppSnapshot, record: Option<Record>) -> Option<String> {
    let routes = current.now();
    if routes.rules.releases != Releases::Auto || current.instances_error().is_some() {
        return None;
    }
    let indexes = |version: &VersionRoutes| {
        BTreeSet::from_iter(
            current.registrations(version.backends.instances()).iter().map(|it| it.create_index),
        )
    };
    let meant =
        Vec::from_iter(routes.versions().filter(|it| it.share.default || it.share.weight > 0));
    let serving_since = meant.iter().filter_map(|it| indexes(it).pop_first()).min();
    let weights_since = meant.iter().map(|it| current.index_of(it.id)).max().unwrap_or(0);
    let tried_until = record
        .as_ref()
        .and_then(|it| it.current.build.as_ref())
        .map_or(0, |it| it.registered_until);
    let rolled_back =
        record.into_iter().flat_map(Record::summaries).filter(|it| it.phase == Phase::RolledBack);
    let rolled_back = BTreeSet::from_iter(rolled_back.map(|it| it.version));

    // Each of these gives the create indexes of a version that is up and has no traffic.
    let idle = |id: &str| {
        let routes = current.with_version(id);
        let version = routes
            .version(id)
            .filter(|it| it.share.up && !it.share.default && it.share.weight == 0)?;
        Some(indexes(&version))
    };
    let in_catch_all = routes.backends.get(CATCH_ALL).into_iter().flat_map(|it| it.instances());
    let metas =
        BTreeSet::from_iter(in_catch_all.filter_map(meta_version).chain(routes.keyless.keys()));
    let keyed = routes.backends.keys().filter(|id| serving_since.is_none() && *id != CATCH_ALL);
    let named = metas.into_iter().chain(keyed).filter(|id| {
        !rolled_back.contains(*id) && !routes.rules.canary_tags().any(|tag| tag == *id)
    });
    let named = named.filter_map(|id| {
        let indexes = idle(id)?;
        let (first, last) = (*indexes.first()?, *indexes.last()?);
        serving_since.map_or(last > weights_since, |since| first > since).then_some((first, id))
    });
    let first_live = || {
        let is_carried = routes.unassigned.iter().any(|instance| has_tag(instance, LIVE_TAG));
        (meant.is_empty() && is_carried && idle(LIVE_TAG).is_some()).then_some(LIVE_TAG)
    };
    let tagged = || {
        let is_new =
            |tag: &&str| idle(tag).is_some_and(|indexes| indexes.first() > Some(&tried_until));
        routes.rules.canary_tags().filter(|_| !meant.is_empty()).find(is_new)
    };
    named.max().map(|(_, id)| id.as_str()).or_else(first_live).or_else(tagged).map(str::to_owned)
}
