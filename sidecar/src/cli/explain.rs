//! The `serin explain` command.

use std::net::IpAddr;

use serde_json::Value;
use serin_routing::text::percent;

use super::{UsageError, client, print};
use crate::admin::explain::{Destination, Explanation, MatchOutcome, Question};
use crate::cli::terminal::{BAD, BOLD, DOUBTFUL, labelled};

pub(super) const EXAMPLES: &str = "\
Examples:
  serin explain http://shop.example.com/cart -H 'Cookie: aid_3=alice'
  serin explain web -H 'X-Correlation-Id: 42' -H 'X-Serin-Version: v2'";

const INSTANCES_SHOWN: usize = 10;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The request's URL, or just its host. No request is made to it
    url: String,

    /// A header of the request (repeats)
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", hide_env = true)]
    headers: Vec<String>,

    /// The request's method [default: GET]
    #[arg(short = 'X', long, hide_env = true)]
    method: Option<String>,

    /// The client's address, for an app whose keys read it
    #[arg(long, value_name = "IP", hide_env = true)]
    client_ip: Option<IpAddr>,

    /// The app, where the proxy's own configuration names it for a route
    #[arg(long, hide_env = true)]
    app: Option<String>,

    /// Print the document that /v1/explain serves
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    admin: client::Args,
}

pub(super) async fn run(
    Args { url, headers, method, client_ip, app, json, admin }: Args,
) -> anyhow::Result<()> {
    let question = Question { url, headers, method, client_ip, app };
    question.check().map_err(|error| UsageError(error.to_string()))?;
    let answer: Value = admin.client()?.post("/v1/explain", &question).await?;
    print(&if json { format!("{answer:#}\n") } else { describe(&serde_json::from_value(answer)?) })
}

fn describe(answer: &Explanation) -> String {
    let line = |label, text: &str| labelled(BOLD, label, text);
    let mut lines = line("app", answer.app.as_deref().unwrap_or("none"));
    lines.extend(answer.held.iter().map(|hold| labelled(DOUBTFUL, "held", &hold.cause)));
    lines.extend(answer.grouping.iter().map(|place| match answer.key.as_str() {
        "" if place == "client_ip" => {
            line("key", "none; give the client's address with --client-ip")
        }
        "" => line("key", &format!("none in {place}")),
        key => line("key", &format!("{key:?}, from {place}")),
    }));
    lines.extend(answer.untrusted_for.iter().map(|id| {
        labelled(
            DOUBTFUL,
            "ignored",
            &format!(
                "the request names {id}, but its client is not in trustedSources; see --client-ip"
            ),
        )
    }));
    if answer.untrusted_lane {
        let why = "the request names a lane, but its client is not trusted; see --client-ip";
        lines += &labelled(DOUBTFUL, "ignored", why);
    }
    lines.extend(answer.matches.iter().map(|outcome| line("match", &describe_match(outcome))));
    lines.extend(answer.passed_over.iter().map(|sentence| line("skipped", sentence)));
    if let Some(status) = answer.refused {
        return lines + &labelled(BAD, "refused", &format!("{status}, {}", answer.reason));
    }
    lines += &line("rule", &answer.reason);
    for Destination { id, chance, instances } in &answer.versions {
        let chance = if *chance < 1.0 {
            format!(", {} of the time", percent(*chance))
        } else {
            String::new()
        };
        let (shown, rest) = instances.split_at(instances.len().min(INSTANCES_SHOWN));
        let more =
            if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        lines += &(line("version", &format!("{id}{chance}"))
            + &line("instances", &(shown.join(", ") + &more)));
    }
    if answer.sets_cookie {
        lines += &line("cookie", "the response sets one, which keeps the client on its version");
    }
    lines.extend(answer.headers.iter().map(|(name, value)| match value.as_str() {
        "" => line("header", &format!("{name} is removed")),
        value => line("header", &format!("{name}: {value}")),
    }));
    lines.extend(answer.mirrors.iter().map(|(id, chance)| {
        line("mirror", &format!("{id} gets a copy of {} of such requests", percent(*chance)))
    }));
    lines + &line("path", &answer.target)
}

fn describe_match(MatchOutcome { version, up, matched, conditions }: &MatchOutcome) -> String {
    let verdict = match (matched, up) {
        (true, true) => "matches",
        (true, false) => "would match, but is not up",
        (false, _) => "does not match",
    };
    let reasons = conditions.iter().map(|it| format!("{} is {}", it.text, it.holds));
    format!("{version} {verdict}: {}", Vec::from_iter(reasons).join("; "))
}
