//! The `serin status` command.

use hyper::Method;
use serde_json::Value;
use serin_consul::{CheckStatus, NodeReport};
use serin_routemap::feed::Reason;
use serin_routing::routes::{HoldKind, State};
use serin_routing::text::{count, percent};

use super::rollout::listing;
use super::{client, print};
use crate::admin::status::{GossipStatus, Of, SourceKind, Status};
use crate::cli::terminal::{
    BAD, BOLD, DOUBTFUL, GOOD, PLAIN, Table, age, labelled, paint, style_of,
};
use crate::control::fleet::{FleetStatusDocument, Lag};
use crate::control::rollout::Phase;

pub(super) const EXAMPLES: &str = "\
Examples:
  serin status                      The sidecar on this machine
  serin status --fleet              Every sidecar that reports to Consul
  serin status --json | jq .holds";

const ROLLOUTS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Show all sidecars, and any that disagree with Consul
    #[arg(long, hide_env = true)]
    fleet: bool,

    /// Print the document that /v1/status or /v1/fleet serves
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    admin: client::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let (client, path) =
        (args.admin.client()?, if args.fleet { "/v1/fleet" } else { "/v1/status" });
    print(&if args.json {
        format!("{:#}\n", client.ask::<Value>(Method::GET, path).await?)
    } else if args.fleet {
        fleet(&client.ask(Method::GET, path).await?)
    } else {
        let status = client.ask(Method::GET, path).await?;
        let parts = [
            overview(&status),
            problems(&status),
            apps(&status),
            listing::table(&status.rollouts[..status.rollouts.len().min(ROLLOUTS_SHOWN)]),
            workers(&status),
            checks(status.node.as_ref()),
            members(status.gossip.as_ref()),
        ];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n")
    })
}

fn overview(status: &Status) -> String {
    let (style, verdict) = match status {
        Status { ready: false, .. } => (BAD, "not ready"),
        Status { stale, .. } if !stale.is_empty() => (BAD, "stale"),
        _ if status.unserved.iter().any(|of| of.it.reason != Reason::Disabled.word()) => {
            (BAD, "refusing requests")
        }
        Status { failing, .. } if !failing.is_empty() => (BAD, "failing requests"),
        Status { lost_proxies, .. } if !lost_proxies.is_empty() => (BAD, "proxy lost"),
        _ if needs_attention(status) => (DOUBTFUL, "needs attention"),
        _ => (GOOD, "live"),
    };
    let map = status.map.map_or("no map yet".to_owned(), |map| format!("map {map}"));
    let headline = format!("serin {}, {}, {map}", status.version, count(status.apps.len(), "app"));
    let (source, line) = (&status.source, |label, text: &str| labelled(BOLD, label, text));
    let kind = match source.kind {
        SourceKind::Http => "Consul's HTTP API at",
        SourceKind::Gossip => "gossip and RPC with",
        SourceKind::Rpc => "RPC with",
        SourceKind::File => "the file",
        SourceKind::Unknown => "",
    };
    let mut lines = labelled(style, verdict, &headline)
        + &line("source", &format!("{kind} {}", source.address));
    if source.kind != SourceKind::File {
        lines += &line("leader", source.leader.as_deref().unwrap_or("none known"));
    }
    if let Some(gossip) = &status.gossip {
        let counts = gossip
            .counts
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(word, count)| format!("{count} {word}"));
        lines += &line(
            "gossip",
            &Vec::from_iter(gossip.cut_off.then(|| "cut off".to_owned()).into_iter().chain(counts))
                .join(", "),
        );
    }
    if let Some(fleet) = &status.fleet {
        let silent = fleet.silent_because.as_ref().map(|cause| format!("not reporting: {cause}"));
        lines += &line("fleet", &silent.unwrap_or_else(|| format!("reporting as {}", fleet.name)));
    }
    lines
}

/// Refusals for an unknown app do not count here, since any client can cause them.
fn needs_attention(status: &Status) -> bool {
    status.holds.len() + status.rejected.len() + status.unserved.len() > 0
        || status.unsupported.len() + status.fallbacks.len() + status.overrides.len() > 0
        || status.node.as_ref().is_some_and(|node| !node.problems.is_empty())
        || status.ejected.len() + status.rollbacks.len() > 0
        || status.rollouts.iter().any(|it| it.uncontrolled || it.phase == Phase::Paused)
        || status.proxies.iter().any(|worker| worker.error.is_some())
        || status.gossip.as_ref().is_some_and(|gossip| gossip.cut_off)
        || status.save_failure.is_some()
        || status.refused.iter().any(|it| it.reason != Reason::UnknownApp.word())
}

fn checks(node: Option<&NodeReport>) -> String {
    let Some(node) = node else { return String::new() };
    let mut table = Table::new(["CHECK", "SERVICE", "STATUS", "LAST RUN", "OUTPUT"]);
    for check in &node.checks {
        let style = match check.status {
            CheckStatus::Passing => GOOD,
            CheckStatus::Warning => DOUBTFUL,
            CheckStatus::Critical => BAD,
        };
        let run = check.seconds_ago.map_or("not yet".to_owned(), |age| format!("{age:.0}s ago"));
        let (service, output) =
            (check.service.as_deref().unwrap_or("-"), format!("{:.100}", check.output));
        table.row(style, [&check.id, service, check.status.word(), &run, &output]);
    }
    let problems = node.problems.iter().map(|problem| labelled(BAD, "catalog", problem));
    let services =
        (!node.services.is_empty()).then(|| labelled(BOLD, "services", &node.services.join(", ")));
    services
        .into_iter()
        .chain(problems)
        .chain((!node.checks.is_empty()).then(|| table.render()))
        .collect()
}

fn problems(status: &Status) -> String {
    let stale = status.stale.iter().map(|it| {
        labelled(BAD, "stale", &format!("{}, for {}: {}", it.subject, age(it.since), it.cause))
    });
    let holds = status.holds.iter().map(|of| {
        let (app, since, cause) = (&of.app, age(of.it.since), &of.it.cause);
        let status = if of.it.kind == HoldKind::Removal { 404 } else { 503 };
        let text = format!(
            "{app}, for {since}: {cause}; `serin accept APP` ends the hold, and its requests may then get {status}"
        );
        labelled(DOUBTFUL, "held", &text)
    });
    let fallbacks = status.fallbacks.iter().map(|of| {
        let (since, versions) = (age(of.it.since), of.it.versions.join(", "));
        let text =
            format!("{}, for {since}: no version with weight is up, so {versions} serves", of.app);
        labelled(DOUBTFUL, "fallback", &text)
    });
    let overrides = status
        .overrides
        .iter()
        .map(|of| labelled(DOUBTFUL, "override", &format!("{}: {}", of.app, of.it)));
    let rejected = status
        .rejected
        .iter()
        .map(|of| labelled(BAD, "rejected", &format!("{}: {}", of.it.key, of.it.cause)));
    let unserved = status.unserved.iter().map(|of| {
        labelled(BAD, "unserved", &format!("{}: requests get 503: {}", of.app, of.it.cause))
    });
    let unsupported = status.unsupported.iter().map(|of| {
        let text = match (&of.it.key, &of.it.cause) {
            (Some(key), _) => format!(
                "a proxy cannot honour the key {key}; upgrade it, and write its configuration again with `serin init`"
            ),
            (_, Some(cause)) => format!("requests get 503, since Envoy refused a cluster: {cause}"),
            _ => format!("a proxy's filter lacks {}; upgrade it", of.it.needs),
        };
        labelled(BAD, "unsupported", &format!("{}: {text}", of.app))
    });
    let ejected = status.ejected.iter().map(|Of { app, it }| {
        let (id, by) = (&it.instance, count(it.workers, "worker"));
        labelled(
            DOUBTFUL,
            "ejected",
            &format!("{app} {}: {id} at {}, by {by}", it.version, it.address),
        )
    });
    let refused = status.refused.iter().map(|it| {
        let requests = count(usize::try_from(it.requests).unwrap_or(usize::MAX), "request");
        let app = it.app.as_ref().map(|app| format!(" for {app}")).unwrap_or_default();
        labelled(
            DOUBTFUL,
            "refused",
            &format!("{requests}{app} in {}: {}", age(it.since), it.reason),
        )
    });
    let stranded = status
        .stranded
        .iter()
        .map(|of| labelled(DOUBTFUL, "warning", &format!("{}: {}", of.it.key, of.it.cause)));
    let unsaved = status
        .save_failure
        .iter()
        .map(|it| labelled(BAD, "not saved", &format!("for {}: {}", age(it.since), it.cause)));
    let rollouts = status
        .rollouts_stale
        .then(|| labelled(DOUBTFUL, "stale", "the rollouts below are the last known ones"));
    let failing = status.failing.iter().map(|Of { app, it }| {
        let text =
            format!("{app} {}: {} of {} requests failed", it.version, it.errors, it.requests);
        labelled(BAD, "failing", &text)
    });
    let lost = status.lost_proxies.iter().map(|it| {
        labelled(
            BAD,
            "lost",
            &format!("the proxy {} last polled {}s ago", it.name, it.silent_seconds),
        )
    });
    let rollbacks = status.rollbacks.iter().map(|Of { app, it }| {
        let text = format!("{app} {}, {} ago: {}", it.version, age(it.since), it.cause);
        labelled(DOUBTFUL, "rollback", &text)
    });
    let lines = unserved
        .chain(failing)
        .chain(lost)
        .chain(rollbacks)
        .chain(stale)
        .chain(holds)
        .chain(fallbacks)
        .chain(overrides)
        .chain(rejected)
        .chain(unsupported)
        .chain(ejected)
        .chain(refused);
    lines.chain(unsaved).chain(stranded).chain(rollouts).collect()
}

fn apps(status: &Status) -> String {
    let requests = format!("REQUESTS/{}s", status.window_seconds);
    let mut table = Table::new([
        "APP",
        "SINCE",
        "VERSION",
        "WANTED",
        "MEASURED",
        &requests,
        "ERRORS",
        "INSTANCES",
        "STATE",
    ]);
    for (name, app) in &status.apps {
        for (id, version) in &app.versions {
            let (state, measured) = (
                State::of(version.up, version.disabled),
                version.measured.map_or("-".to_owned(), percent),
            );
            let [requests, errors] =
                [version.requests, version.errors].map(|number| number.to_string());
            let (since, wanted, instances) =
                (age(app.since), percent(version.wanted), version.instances.to_string());
            table.row(
                style_of(state),
                [
                    name,
                    &since,
                    id,
                    &wanted,
                    &measured,
                    &requests,
                    &errors,
                    &instances,
                    &state.to_string(),
                ],
            );
        }
    }
    table.render()
}

fn workers(status: &Status) -> String {
    if status.proxies.is_empty() {
        return labelled(DOUBTFUL, "proxies", "none follows this sidecar's feed");
    }
    let mut table = Table::new(["PROXY WORKER", "MAP", "STATE"]);
    for worker in &status.proxies {
        let state =
            worker.error.as_deref().unwrap_or(if worker.current { "current" } else { "behind" });
        let map = worker.map.map_or("-".to_owned(), |map| map.to_string());
        table.row(if worker.current { PLAIN } else { BAD }, [&worker.id, &map, state]);
    }
    table.render()
}

fn members(gossip: Option<&GossipStatus>) -> String {
    const SHOWN: usize = 20;
    let mut table = Table::new(["MEMBER", "ADDRESS", "ROLE", "STATUS"]);
    for member in gossip.iter().flat_map(|gossip| &gossip.members).take(SHOWN) {
        let role = if member.server { "server" } else { "client" };
        table.row(
            if member.status == "alive" { PLAIN } else { DOUBTFUL },
            [&member.name, &member.address, role, &member.status],
        );
    }
    let all: usize = gossip.iter().flat_map(|gossip| gossip.counts.values()).sum();
    table.render()
        + &if all > SHOWN { format!("and {} more\n", all - SHOWN) } else { String::new() }
}

fn fleet(survey: &FleetStatusDocument) -> String {
    let mut table = Table::new(["SIDECAR", "SERIN", "KEYS AT", "WORKERS", "STATE"]);
    for sidecar in &survey.sidecars {
        let (report, agrees) = (&sidecar.report, sidecar.disagreements.is_empty());
        let state = if agrees {
            "agrees".to_owned()
        } else {
            format!("disagrees: {}", sidecar.disagreements.join("; "))
        };
        let index = report.keys.map_or("-".to_owned(), |keys| keys.index.to_string());
        table.row(
            if agrees { PLAIN } else { BAD },
            [&report.name, &report.version, &index, &report.workers.to_string(), &state],
        );
    }
    for sidecar in &survey.vanished {
        let state = format!("vanished: {}", Lag::Vanished(sidecar.key.clone()));
        table.row(BAD, [&sidecar.name, "-", "-", "-", &state]);
    }
    let all = count(survey.sidecars.len() + survey.vanished.len(), "sidecar");
    let disagreeing = survey.sidecars.iter().filter(|it| !it.disagreements.is_empty()).count();
    let index = survey.keys.index;
    let verdict = match disagreeing + survey.vanished.len() {
        _ if survey.sidecars.is_empty() => {
            paint(BAD, "No sidecar reports; `serin status` says why this one does not.")
        }
        0 => paint(
            GOOD,
            &format!("{all}, and none differs from Consul's keys, which are at index {index}."),
        ),
        some => paint(
            BAD,
            &format!("{some} of {all} out of step with Consul's keys, which are at index {index}."),
        ),
    };
    table.render() + &verdict + "\n"
}
