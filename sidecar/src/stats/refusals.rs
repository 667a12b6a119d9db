//! Counts the requests that all filters together have refused. The caller supplies the time.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serin_routemap::feed::Reason;
use serin_routing::routes::Routes;

/// Refusals count as ongoing until there have been none for this long.
const QUIET: Duration = Duration::from_secs(60);

/// An app's name, which is empty if the app is unknown, and the reason for the refusal.
pub(crate) type RefusalKind = (String, Reason);

#[derive(Default)]
pub(crate) struct RefusalTotals(BTreeMap<RefusalKind, Series>);

struct Series {
    total: u64,
    /// The requests refused since the last quiet minute. `since` and `last_at` are when the first
    /// and the last of them were reported.
    recent: u64,
    since: SystemTime,
    last_at: SystemTime,
}

/// Ongoing refusals for one app and reason.
#[derive(Serialize, Deserialize)]
pub(crate) struct Refusing {
    /// The app's name, or `None` if the requests were for no known app.
    pub(crate) app: Option<String>,
    pub(crate) reason: String,
    pub(crate) requests: u64,
    #[serde(with = "serin_routing::rfc3339")]
    pub(crate) since: SystemTime,
}

impl RefusalTotals {
    /// Adds refusals, and returns whether they end a quiet period and so should be logged.
    pub(super) fn add(&mut self, kind: RefusalKind, requests: u64, now: SystemTime) -> bool {
        let new = Series { total: 0, recent: 0, since: now, last_at: SystemTime::UNIX_EPOCH };
        let series = self.0.entry(kind).or_insert(new);
        let is_news = !series.goes_on(now);
        if is_news {
            (series.recent, series.since) = (0, now);
        }
        series.total = series.total.saturating_add(requests);
        series.recent = series.recent.saturating_add(requests);
        series.last_at = now;
        is_news
    }

    pub(super) fn forget_removed(&mut self, routes: &Routes) {
        self.0.retain(|(app, _), _| is_counted(app, routes));
    }

    /// Returns each app and reason, with its total since the sidecar started.
    pub(crate) fn totals(&self) -> impl Iterator<Item = (&str, &'static str, u64)> {
        self.0.iter().map(|((app, reason), series)| (app.as_str(), reason.word(), series.total))
    }

    pub(crate) fn going_on(&self, now: SystemTime) -> Vec<Refusing> {
        let going_on = self.0.iter().filter(|(_, series)| series.goes_on(now));
        let refusing = going_on.map(|((app, reason), series)| Refusing {
            app: Some(app.clone()).filter(|app| !app.is_empty()),
            reason: reason.word().to_owned(),
            requests: series.recent,
            since: series.since,
        });
        refusing.collect()
    }
}

/// Whether refusals are counted under this name. Only routed apps and the empty name qualify, so
/// that a filter cannot add metric labels.
pub(crate) fn is_counted(app: &str, routes: &Routes) -> bool {
    app.is_empty() || routes.apps.contains_key(app)
}

impl Series {
    fn goes_on(&self, now: SystemTime) -> bool {
        now < self.last_at + QUIET
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_are_news_once_until_a_quiet_minute_and_the_total_never_falls() {
        let mut totals = RefusalTotals::default();
        let at = |seconds: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(1000 + seconds);
        let news =
            [0, 59, 118, 178].map(|s| totals.add(("web".into(), Reason::NoWeight), 2, at(s)));
        assert_eq!(news, [true, false, false, true]);
        assert!(totals.totals().eq([("web", "no_weight", 8)]));
        assert_eq!((totals.going_on(at(237))[0].requests, totals.going_on(at(238)).len()), (2, 0));
    }
}
