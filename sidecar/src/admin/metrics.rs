//! The document of `/metrics`.

use std::collections::BTreeSet;

use serin_routemap::feed::{CopyOutcome, Counts, Reason, VersionOutcomes};

use super::Admin;
use super::exposition::Exposition;
use super::status::{Of, Status, VersionStatus};
use crate::control::rollout::Phase;
use crate::feed::Feed;
use crate::util::{clock, lock};

/// Label values come from Consul, so the number of series is limited.
const MAX_VERSIONS: usize = 2500;
const MAX_PROBLEMS: usize = 100;

impl Admin {
    pub(super) fn metrics(&self, status: &Status) -> String {
        let mut out = Exposition::default();
        out.gauge("build_info", "Always 1.").sample(&[("version", &status.version)], 1);
        let started_at = lock(&self.history).started_at().duration_since(std::time::UNIX_EPOCH);
        out.gauge("start_time_seconds", "When the sidecar started.")
            .is(started_at.unwrap_or_default().as_secs());
        out.gauge("ready", "Whether it has routes to serve.").is(u8::from(status.ready));
        out.gauge("apps", "The apps that are routed.").is(status.apps.len());
        out.counter("maps_total", "The maps that were published.").is(status.map.unwrap_or(0));
        out.histogram(
            "apply_duration_seconds",
            "From publishing a change until a proxy worker has applied it.",
        )
        .latencies(&[], &self.feed.stats.delays().histogram);
        let current = status.proxies.iter().filter(|worker| worker.current).count();
        let mut workers =
            out.gauge("proxy_workers", "Proxy workers, by whether they have the latest map.");
        workers.sample(&[("state", "current")], current);
        workers.sample(&[("state", "behind")], status.proxies.len() - current);
        out.gauge("lost_proxies", "The proxies that no longer follow this sidecar.")
            .is(status.lost_proxies.len());

        problems(&mut out, status);
        refusals(&mut out, status, &self.feed);
        cluster(&mut out, status);
        status.node.iter().for_each(|node| super::node::write_metrics(&mut out, node));
        rollouts(&mut out, status);
        versions(&mut out, status, &self.feed);
        #[cfg(feature = "proxy")]
        if let Some(reader) = self.filter_metrics.get() {
            super::filter_metrics::write(&mut out, &reader.read());
        }
        out.0
    }
}

fn problems(out: &mut Exposition, status: &Status) {
    let oldest = status.stale.iter().map(|fault| fault.since).min();
    let stale_for = oldest.and_then(|since| clock::now().duration_since(since).ok());
    out.gauge("stale", "Whether something cannot be read.").is(u8::from(oldest.is_some()));
    out.gauge("stale_seconds", "For how long that has been so.")
        .is(stale_for.unwrap_or_default().as_secs_f64());

    out.gauge("held_apps", "The apps that are held.").is(status.holds.len());
    let mut holds = out.gauge("hold_info", "1 for each of the first 100 holds.");
    for hold in status.holds.iter().take(MAX_PROBLEMS) {
        holds.sample(&[("app", &hold.app), ("cause", &hold.it.cause)], 1);
    }

    out.gauge("fallback_apps", "The apps that are served by fallback.").is(status.fallbacks.len());
    let mut fallbacks = out.gauge("fallback_info", "1 for each of the first 100 of them.");
    for of in status.fallbacks.iter().take(MAX_PROBLEMS) {
        let versions = format!("{:.200}", of.it.versions.join(","));
        fallbacks.sample(&[("app", &of.app), ("versions", &versions)], 1);
    }

    out.gauge("overridden_apps", "The apps that have an override.").is(status.overrides.len());
    let mut overrides = out
        .gauge("override_remaining_seconds", "The time left for each of the first 100 overrides.");
    for of in status.overrides.iter().take(MAX_PROBLEMS) {
        let remaining = of.it.until.duration_since(clock::now()).unwrap_or_default();
        overrides.sample(&[("app", &of.app)], remaining.as_secs());
    }

    out.gauge("ejected_instances", "The instances that proxies leave out.")
        .is(status.ejected.len());
    let mut ejected =
        out.gauge("ejecting_workers", "Who leaves out each of the first 100 of them.");
    for Of { app, it } in status.ejected.iter().take(MAX_PROBLEMS) {
        ejected.sample(
            &[("app", app), ("version", &it.version), ("address", &it.address)],
            it.workers,
        );
    }

    out.gauge("rejected_keys", "The keys that cannot be used.").is(status.rejected.len());
    let mut rejected = out.gauge("rejection_info", "1 for each of the first 100 rejected keys.");
    let findings = status.rejected.iter().take(MAX_PROBLEMS);
    let findings = findings.map(|of| (&of.app, &of.it.key, format!("{:.200}", of.it.cause)));
    for (app, key, cause) in BTreeSet::from_iter(findings) {
        rejected.sample(&[("app", app), ("key", key), ("cause", &cause)], 1);
    }

    out.gauge("save_failing", "Whether the routes cannot be written to the data folder.")
        .is(u8::from(status.save_failure.is_some()));
    out.counter("log_lines_dropped_total", "Log lines that were not read in time.")
        .is(status.log_lines_dropped);
}

fn refusals(out: &mut Exposition, status: &Status, feed: &Feed) {
    out.gauge("unserved_apps", "The apps whose requests get 503.").is(status.unserved.len());
    // Disabled apps come last, so that the limit does not hide an app that has failed.
    let mut unserved = Vec::from_iter(&status.unserved);
    unserved.sort_by_key(|of| of.it.reason == Reason::Disabled.word());
    let mut info = out.gauge("unserved_info", "1 for each of the first 100 of them.");
    for of in unserved.iter().take(MAX_PROBLEMS) {
        let cause = format!("{:.200}", of.it.cause);
        info.sample(&[("app", &of.app), ("reason", &of.it.reason), ("cause", &cause)], 1);
    }

    let mut refused = out.counter("refused_total", "Requests that serin answered itself.");
    for (app, reason, total) in feed.stats.refusals().totals().take(MAX_VERSIONS) {
        refused.sample(&[("app", app), ("reason", reason)], total);
    }
}

fn cluster(out: &mut Exposition, status: &Status) {
    if let Some(fleet) = &status.fleet {
        out.gauge("fleet_reporting", "Whether Consul has this sidecar's report.")
            .is(u8::from(fleet.silent_because.is_none()));
    }
    if let Some(gossip) = &status.gossip {
        out.gauge("gossip_cut_off", "Whether no other member answers.")
            .is(u8::from(gossip.cut_off));
        let mut members = out.gauge("gossip_members", "The other members of the pool.");
        for (status, count) in &gossip.counts {
            members.sample(&[("status", status)], count);
        }
    }
}

fn rollouts(out: &mut Exposition, status: &Status) {
    out.gauge("rollouts_stale", "Whether the rollouts are the last known ones.")
        .is(u8::from(status.rollouts_stale));
    let all = &status.rollouts;
    let word = |phase: Phase| phase.to_string().replace(' ', "_");
    let mut counts = out.gauge("rollouts", "The latest 100 rollouts on record.");
    for phase in Phase::ALL {
        counts
            .sample(&[("phase", &word(phase))], all.iter().filter(|it| it.phase == phase).count());
    }
    out.gauge("rollouts_uncontrolled", "The running rollouts that have no controller.")
        .is(all.iter().filter(|it| it.uncontrolled).count());

    let mut apps = BTreeSet::new();
    let latest = Vec::from_iter(all.iter().filter(|it| apps.insert(&it.app)));
    let mut info = out.gauge("rollout_info", "1 for each app's latest rollout.");
    for it in &latest {
        info.sample(&[("app", &it.app), ("version", &it.version), ("phase", &word(it.phase))], 1);
    }
    let mut shares =
        out.gauge("rollout_share_ratio", "The part of the traffic that it gives its canary.");
    for it in &latest {
        let percent = it.events.last().map_or(0.0, |event| event.percent);
        shares.sample(&[("app", &it.app), ("version", &it.version)], percent / 100.0);
    }
}

fn versions(out: &mut Exposition, status: &Status, feed: &Feed) {
    let all = status.apps.iter().flat_map(|(app, status)| {
        status.versions.iter().map(move |(id, version)| (&**app, &**id, version))
    });
    // Versions with traffic come first, so that old ones cannot crowd them out.
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(.., it)| (it.requests == 0, it.wanted == 0.0, it.instances == 0));
    // Copy the counts, so that reports do not wait for the lock while megabytes are written.
    let shown = {
        let traffic = feed.stats.traffic();
        Vec::from_iter(all.iter().take(MAX_VERSIONS).map(|&(app, id, version)| {
            let counts = traffic.of(app, id).map(|it| (it.total.clone(), it.outcomes.clone()));
            ([("app", app), ("version", id)], version, counts)
        }))
    };
    out.gauge("omitted_versions", "The versions past the limit of 2500, which have no metrics.")
        .is(all.len() - shown.len());

    let mut gauge = |name, help, value: fn(&VersionStatus) -> f64| {
        let mut family = out.gauge(name, help);
        shown.iter().for_each(|(labels, version, _)| family.sample(labels, value(version)));
    };
    gauge("version_up", "Whether the version can serve.", |it| f64::from(it.up));
    gauge("version_instances", "Its healthy instances.", |it| it.instances as f64);
    gauge("version_share_ratio", "Its part of the traffic that no group claims.", |it| it.wanted);

    let mut counter = |name, help, value: fn(&Counts) -> u64| {
        let mut family = out.counter(name, help);
        shown.iter().for_each(|(labels, _, counts)| {
            family.sample(labels, counts.as_ref().map_or(0, |(total, _)| value(total)))
        });
    };
    counter("requests_total", "Requests sent to the version.", |it| it.requests);
    counter("request_errors_total", "Those that ended in a 5xx or a gRPC server error.", |it| {
        it.errors
    });
    counter("connect_failures_total", "Failed connections, retried or not.", |it| {
        it.connect_failures
    });

    let mut latency =
        out.histogram("request_duration_seconds", "The time until a response begins.");
    for (labels, _, counts) in &shown {
        counts.as_ref().inspect(|(total, _)| latency.latencies(labels, total));
    }
    let used = shown.iter().filter_map(|(labels, _, counts)| Some((labels, &counts.as_ref()?.1)));
    outcomes(out, &Vec::from_iter(used), feed);
}

/// Only a version that has had requests gets these series.
fn outcomes(
    out: &mut Exposition,
    versions: &[(&[(&str, &str); 2], &VersionOutcomes)],
    feed: &Feed,
) {
    let mut responses = out.counter("responses_total", "Responses, by class of status.");
    for (labels, outcomes) in versions {
        for (class, total) in (1..).zip(&outcomes.classes) {
            responses.sample(&[labels[0], labels[1], ("class", &format!("{class}xx"))], total);
        }
    }
    let mut cut = out.counter("responses_cut_total", "Responses that began well and broke off.");
    versions.iter().for_each(|(labels, outcomes)| cut.sample(*labels, outcomes.cut));
    let mut abandoned =
        out.counter("requests_abandoned_total", "Requests whose client left before a response.");
    versions.iter().for_each(|(labels, outcomes)| abandoned.sample(*labels, outcomes.abandoned));
    let mut copies = out.counter("mirrored_requests_total", "Copies for a mirror, by outcome.");
    for (labels, outcomes) in versions {
        for ((_, word), total) in CopyOutcome::ALL.iter().zip(&outcomes.copies) {
            copies.sample(&[labels[0], labels[1], ("outcome", word)], total);
        }
    }

    let (mut gauge, in_flight) =
        (out.gauge("requests_in_flight", "Requests that have not ended."), feed.in_flight());
    for (labels @ [(_, app), (_, id)], _) in versions {
        gauge.sample(*labels, in_flight.get(&(app.to_string(), id.to_string())).unwrap_or(&0));
    }
}
