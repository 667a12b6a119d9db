//! Overrides, which change routes at the sidecar and need no Consul.

mod book;
mod event;
mod sharing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serin_routing::compile::{BadOverride, Compiler, Input};
use serin_routing::routes::Override;

use super::history::Author;
use crate::pipeline::PipelineHandle;
use crate::util::{clock, lock};
use book::{Book, Entry, MAX_APPS};
pub(crate) use event::Scope;
pub(crate) use sharing::Sharing;

const MAX_TIME: Duration = Duration::from_secs(7 * 86_400);

/// A clearing is remembered at least this long, for sidecars that have yet to hear of it.
const CLEARED_FOR: Duration = Duration::from_secs(3600);

const MAX_VERSIONS: usize = 64;
const MAX_AUTHOR_BYTES: usize = 1024;

/// The body of `POST /v1/override`. With no weights and nothing to disable, it clears the override.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OverrideRequest {
    pub(crate) app: String,
    pub(crate) weights: BTreeMap<String, f64>,
    pub(crate) disable: BTreeSet<String>,
    pub(crate) seconds: f64,
    pub(crate) by: String,
    pub(crate) reason: String,
    pub(crate) fleet: bool,
    pub(crate) force: bool,
}

/// What became of a request.
#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(crate) change: Arc<Override>,
    /// Why the override would not survive a restart, if it would not.
    pub(crate) not_saved: Option<String>,
    /// The number of gossip members that it was sent to, if it is for the fleet.
    pub(crate) members: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refused {
    #[error("{0}. To apply it anyway, add --force")]
    Objection(#[from] BadOverride),
    #[error("an override lasts for more than 0 s and at most 7 days")]
    Time,
    #[error("a weight is a number from 0 to 1000000000")]
    Weight,
    #[error(
        "an override names at most {MAX_VERSIONS} versions, and has {MAX_AUTHOR_BYTES} bytes for who made it and why"
    )]
    TooLarge,
    #[error(
        "the override does not fit in a gossip event; name fewer versions, or give a shorter reason"
    )]
    TooLargeToShare,
    #[error("{MAX_APPS} apps have overrides already")]
    TooMany,
    #[error(
        "--fleet needs a sidecar that joins the gossip, and has the secret of --fleet-secret-file"
    )]
    NoFleet,
}

/// The saved overrides, between loading them and starting the pipeline.
pub(crate) struct SavedOverrides {
    book: Book,
    path: Option<PathBuf>,
}

pub(crate) struct Overrides {
    book: Mutex<Book>,
    /// The file in the data folder. The lock keeps writes in order.
    path: Option<tokio::sync::Mutex<PathBuf>>,
    pipeline: PipelineHandle,
    sharing: Option<Sharing>,
}

impl SavedOverrides {
    /// Gives the compiler the overrides in the data folder, so that its first routes have them.
    pub(crate) fn load(data_dir: Option<PathBuf>, compiler: &mut Compiler) -> Self {
        let (path, prefix) =
            (data_dir.map(|it| it.join("overrides.json")), &compiler.options().prefix);
        let book = path.as_ref().and_then(|path| Book::load(path, prefix));
        let book = book.unwrap_or_else(|| Book::new(prefix));
        for (app, entry) in &book.apps {
            compiler.handle(Input::Override(app.clone(), entry.change.clone()));
        }
        Self { book, path }
    }

    pub(crate) fn start(
        self,
        pipeline: PipelineHandle,
        sharing: Option<Sharing>,
    ) -> Arc<Overrides> {
        let (book, path) = (self.book.into(), self.path.map(Into::into));
        Arc::new(Overrides { book, path, pipeline, sharing })
    }
}

impl OverrideRequest {
    pub(crate) fn by(self, Author { by, reason }: Author) -> Self {
        Self { by, reason, ..self }
    }

    fn to_entry(&self, last: Option<&Entry>, now: SystemTime) -> Result<Entry, Refused> {
        let Self { weights, disable, by, reason, fleet, .. } = self;
        if weights.len() + disable.len() > MAX_VERSIONS
            || by.len() + reason.len() > MAX_AUTHOR_BYTES
        {
            return Err(Refused::TooLarge);
        }
        if !weights.values().all(|weight| (0.0..=1e9).contains(weight)) {
            return Err(Refused::Weight);
        }
        let time = match Duration::try_from_secs_f64(self.seconds) {
            _ if weights.is_empty() && disable.is_empty() => CLEARED_FOR,
            Ok(time) if !time.is_zero() && time <= MAX_TIME => time,
            _ => return Err(Refused::Time),
        };
        // Times travel in whole milliseconds.
        let since_1970 = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let now = now - Duration::from_nanos((since_1970.subsec_nanos() % 1_000_000).into());
        // The later override wins everywhere, so this one must be later even if clocks differ.
        let since = last.map_or(now, |last| now.max(last.change.since + Duration::from_millis(1)));
        let (weights, disable, by, reason) =
            (weights.clone(), disable.clone(), by.clone(), reason.clone());
        let change =
            Override { weights, disable, since, until: now + time, by, reason, fleet: *fleet };
        let kept_until = last.map_or(change.until, |last| last.kept_until.max(change.until));
        Ok(Entry { change: Arc::new(change), kept_until })
    }
}

impl Overrides {
    pub(crate) async fn request(&self, request: &OverrideRequest) -> Result<Receipt, Refused> {
        let sharing =
            request.fleet.then(|| self.sharing.as_ref().ok_or(Refused::NoFleet)).transpose()?;
        let entry = request.to_entry(lock(&self.book).apps.get(&request.app), clock::now())?;
        let (app, change) = (&request.app, entry.change.clone());
        match self.pipeline.check_override(app.clone(), change.clone()).await {
            Err(BadOverride::UnknownApp(_)) if lock(&self.book).apps.contains_key(app) => {}
            Err(BadOverride::NothingLeft) if change.is_empty() => {}
            Err(objection) if !request.force => return Err(objection.into()),
            _ => {}
        }
        let members =
            sharing.map(|it| it.send(app, &entry).ok_or(Refused::TooLargeToShare)).transpose()?;
        if !self.apply(app, entry).await {
            return Err(Refused::TooMany);
        }
        Ok(Receipt { change, not_saved: self.save().await.err(), members })
    }

    async fn apply(&self, app: &str, entry: Entry) -> bool {
        let change = entry.change.clone();
        let is_taken = lock(&self.book).take(app, entry, clock::now());
        if is_taken {
            self.pipeline.set_override(app.to_owned(), change).await;
        }
        is_taken
    }

    /// Saves the overrides, or returns why they would not survive a restart.
    async fn save(&self) -> Result<(), String> {
        let path = self.path.as_ref().ok_or("the sidecar has no --data-dir")?.lock().await;
        let (book, file) = (lock(&self.book).clone(), path.clone());
        let outcome = tokio::task::spawn_blocking(move || book.save(&file)).await;
        let outcome = outcome.unwrap_or_else(|error| Err(error.into()));
        let outcome = outcome.map_err(|error| format!("cannot write {}: {error}", path.display()));
        outcome.inspect_err(|cause| {
            tracing::error!("an override would not survive a restart: {cause}")
        })
    }
}
