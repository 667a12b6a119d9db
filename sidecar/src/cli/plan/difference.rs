//! Compares two documents of routes. They stay JSON, as one may come from another release.

use std::collections::BTreeSet;

use hyper::Method;
use serde_json::Value;
use wildmatch::WildMatch;

use crate::cli::client::Client;

/// The fields that are not compared, because they follow from the rest or get no traffic.
const DERIVED: [&str; 6] = ["excluded", "unassigned", "rejected", "warnings", "held", "unserved"];

/// The apps to compare: those that neither side's `--apps` leaves out.
pub(super) struct Scope<'a> {
    plan: &'a [WildMatch],
    sidecar: Vec<WildMatch>,
}

impl<'a> Scope<'a> {
    pub(super) async fn new(plan: &'a [WildMatch], client: &Client) -> Self {
        Self { plan, sidecar: globs_of(client).await.unwrap_or_default() }
    }

    /// Returns the rest of the sentence that begins with the sidecar's address.
    pub(super) fn verdict(&self, differences: &[String]) -> String {
        let globs = Vec::from_iter(self.sidecar.iter().map(ToString::to_string)).join(",");
        let within = if globs.is_empty() { globs } else { format!(", within its --apps {globs}") };
        match differences {
            [] => format!("serves exactly this{within}."),
            _ => format!("differs (sidecar -> plan){within}:"),
        }
    }

    fn covers(&self, app: &str) -> bool {
        [self.plan, &self.sidecar]
            .iter()
            .all(|globs| globs.is_empty() || globs.iter().any(|glob| glob.matches(app)))
    }
}

/// Returns a sidecar's `--apps` globs. The first release does not report them.
async fn globs_of(client: &Client) -> Option<Vec<WildMatch>> {
    let status: Value = client.ask(Method::GET, "/v1/status").await.ok()?;
    status["app_globs"].as_array()?.iter().map(|glob| glob.as_str().map(WildMatch::new)).collect()
}

/// Returns one line for each difference between two `apps` objects.
pub(super) fn between(live: &Value, planned: &Value, scope: &Scope) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, live, planned) in pairs(live, planned).filter(|(name, ..)| scope.covers(name)) {
        let before = lines.len();
        compare(name, live, planned, &mut lines);
        if let Some(cause) = live["held"]["cause"].as_str().filter(|_| lines.len() > before) {
            lines.push(format!("{name}: held, as {cause}"));
        }
        if live["override"].is_object() {
            lines.push(format!("{name}: the sidecar has an override; `serin status` shows it"));
        }
    }
    lines
}

fn compare(place: &str, live: &Value, planned: &Value, lines: &mut Vec<String>) {
    if live.is_null() || planned.is_null() {
        lines.push(format!(
            "{place}: only in the {}",
            if live.is_null() { "plan" } else { "sidecar" }
        ));
        return;
    }
    // A field that only one side has comes from another release, so it is skipped.
    let known =
        pairs(live, planned).filter(|(_, live, planned)| !live.is_null() && !planned.is_null());
    for (field, live, planned) in known.filter(|(field, ..)| !DERIVED.contains(field)) {
        match field {
            "versions" => pairs(live, planned).for_each(|(id, live, planned)| {
                compare(&format!("{place} {id}"), live, planned, lines)
            }),
            "instances" => {
                let (live, planned) = (instances(live), instances(planned));
                lines.extend(live.difference(&planned).map(|it| format!("{place}: loses {it}")));
                lines.extend(planned.difference(&live).map(|it| format!("{place}: gains {it}")));
            }
            field => lines.push(format!(
                "{place}: {field} {:.80} -> {:.80}",
                live.to_string(),
                planned.to_string()
            )),
        }
    }
}

/// Returns the entries that differ between two objects, by name. A missing entry is null.
fn pairs<'a>(
    one: &'a Value,
    other: &'a Value,
) -> impl Iterator<Item = (&'a str, &'a Value, &'a Value)> {
    let names = [one, other].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys());
    let entries = BTreeSet::from_iter(names)
        .into_iter()
        .map(|name| (name.as_str(), &one[name], &other[name]));
    entries.filter(|(_, one, other)| one != other)
}

fn instances(list: &Value) -> BTreeSet<String> {
    let describe = |it: &Value| {
        let [id, node, address] =
            ["id", "node", "address"].map(|field| it[field].as_str().unwrap_or_default());
        format!("{id} on {node} ({address}, port {}, weight {})", it["port"], it["weight"])
    };
    list.as_array().into_iter().flatten().map(describe).collect()
}
