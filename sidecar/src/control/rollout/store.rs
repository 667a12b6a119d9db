//! Reads and writes rollouts. Each write is a check-and-set on the record, so concurrent writes
//! cannot overwrite each other, even without the lock.

use serin_consul::{KvEntry, Operation, Session};
use serin_routing::edit::AppSnapshot;
use serin_routing::rules::AppKey;

use super::draft::{Plan, draft};
use super::edits::{check, edit};
use super::error::{Error, retry};
use super::record::{Ending, FORMAT, Phase, Record, Rollout, Summary};
use super::webhook::Webhook;
use crate::control::history::{self, Author, Entry};
use crate::control::{KvLayout, decode};
use crate::util::clock;

/// The operations that a write needs besides the edit: the marker, the record and the lock.
const OWN_OPERATIONS: usize = 3;

#[derive(Clone)]
pub(crate) struct RolloutStore {
    pub(crate) kv: KvLayout,
    pub(crate) webhook: Option<Webhook>,
    /// The author of the commands that this process gives.
    pub(crate) author: Author,
}

/// An operator's command to a rollout. Applying it needs no controller.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Instruction {
    Pause,
    Resume {
        detach: bool,
    },
    Promote,
    Abort,
    Approve,
    /// Restores the earlier weights because nothing is left to judge the canary.
    Cancel,
}

/// A record, and the modify index that its key had when it was read.
pub(super) struct StoredRecord {
    pub(super) record: Record,
    index: u64,
}

impl KvLayout {
    fn open(&self, entry: &KvEntry) -> Result<StoredRecord, Error> {
        let record: Record = decode(&entry.value, FORMAT)
            .map_err(|why| Error::Unreadable(entry.key.clone(), why))?;
        if record.prefix != self.prefixes.routing {
            return Err(Error::OtherPrefix(entry.key.clone(), record.prefix));
        }
        Ok(StoredRecord { record, index: entry.modify_index })
    }

    /// Returns the records among `entries`, and skips any that cannot be read.
    pub(super) fn records(&self, entries: &[KvEntry]) -> Vec<Record> {
        let states = entries.iter().filter(|entry| entry.key.ends_with("/state"));
        states.filter_map(|entry| Some(self.open(entry).ok()?.record)).collect()
    }

    /// Returns all rollouts, ordered by app and then latest first.
    pub(crate) async fn rollouts(&self) -> Result<Vec<Summary>, serin_consul::Error> {
        let entries = self.read(&self.rollouts_folder()).await?;
        let mut rollouts = Vec::new();
        for record in self.records(&entries) {
            let mut progress = self.progress_among(&entries, &record.current);
            rollouts
                .extend(record.summaries().map(|it| Summary { progress: progress.take(), ..it }));
        }
        for rollout in rollouts.iter_mut().filter(|rollout| rollout.phase == Phase::Running) {
            let lock = self.rollout_lock_key(&rollout.app);
            rollout.uncontrolled = entries.iter().all(|entry| entry.key != lock);
        }
        Ok(rollouts)
    }
}

impl RolloutStore {
    pub(super) async fn read(&self, app: &str) -> Result<Option<StoredRecord>, Error> {
        let entry = self.kv.read_key(&self.kv.rollout_state_key(app)).await?;
        entry.map(|entry| self.kv.open(&entry)).transpose()
    }

    pub(super) async fn read_app_for(&self, app: &str, plan: &Plan) -> Result<AppSnapshot, Error> {
        let mut current = self.kv.read_app(app, plan.allow_warning).await?;
        (current.expose_tag, current.route_tags) = (plan.expose_tag.clone(), plan.route_tags);
        Ok(current)
    }

    pub(crate) async fn start(&self, app: &str, plan: &Plan) -> Result<Rollout, Error> {
        let stored = self.read(app).await?;
        if let Some(old) =
            stored.as_ref().map(|it| &it.record.current).filter(|old| !old.phase.is_over())
        {
            return Err(Error::UnderWay(old.version.clone(), old.phase));
        }
        let current =
            self.without_zero_percentages(app, plan, self.read_app_for(app, plan).await?).await?;
        let rollout = draft(app, plan, &self.author, &current, clock::now())?;
        self.write(stored, rollout, &current, None, &self.author).await
    }

    pub(crate) async fn apply(
        &self,
        app: &str,
        instruction: Instruction,
    ) -> Result<Rollout, Error> {
        retry(|| self.try_apply(app, instruction)).await
    }

    async fn try_apply(&self, app: &str, instruction: Instruction) -> Result<Rollout, Error> {
        let stored = self.read(app).await?.ok_or_else(|| Error::NoRollout(app.to_owned()))?;
        let mut rollout = stored.record.current.clone();
        let (phase, cause) = match instruction {
            _ if rollout.phase.is_over() => return Err(Error::Over(rollout.phase)),
            Instruction::Pause if rollout.phase == Phase::Paused => return Ok(rollout),
            Instruction::Pause => (Phase::Paused, "by `serin rollout pause`"),
            Instruction::Resume { detach } => {
                rollout.detached |= detach;
                rollout.missing.clear();
                rollout.restart_deadline(clock::now());
                (Phase::Running, "resumed")
            }
            Instruction::Promote => (Phase::Promoted, "by `serin rollout promote`"),
            Instruction::Abort => (Phase::RolledBack, "by `serin rollout abort`"),
            Instruction::Approve => return self.approve(stored).await,
            Instruction::Cancel => {
                rollout.ending = Some(Ending::Cancelled);
                (
                    Phase::RolledBack,
                    "`serin release` was stopped, and no controller could take over",
                )
            }
        };
        let current = self.kv.read_app(app, rollout.allow_warning).await?;
        let rollout = rollout.entering(phase, cause.to_owned(), None, clock::now());
        if matches!(phase, Phase::Running | Phase::Promoted) {
            check(&rollout, &current)?;
        }
        self.write(Some(stored), rollout, &current, None, &self.author).await
    }

    /// This changes only the record, so that the current step keeps its counts.
    async fn approve(
        &self,
        StoredRecord { mut record, index }: StoredRecord,
    ) -> Result<Rollout, Error> {
        let rollout = &mut record.current;
        let percent = rollout.conditions.approve_at.take().ok_or(Error::NothingToApprove)?;
        rollout.restart_deadline(clock::now());
        let action = format!("{} approved for {percent}% and beyond", rollout.version);
        let entry =
            Entry { at: clock::now(), author: self.author.clone(), action, changes: Vec::new() };
        let (app, value) = (&record.current.app, serde_json::to_vec(&record).unwrap_or_default());
        let write =
            Operation::SwapKey { key: self.kv.rollout_state_key(app), value, index: Some(index) };
        self.kv.commit(app, entry, &[write]).await?;
        Ok(record.current)
    }

    /// Writes the rollout and its weights in one transaction, unless either changed after it was
    /// read.
    pub(super) async fn write(
        &self,
        stored: Option<StoredRecord>,
        mut rollout: Rollout,
        current: &AppSnapshot,
        lock: Option<Session>,
        author: &Author,
    ) -> Result<Rollout, Error> {
        let routes = current.now();
        rollout.take_in_instances(current, &routes);
        let (prefix, app) = (&self.kv.prefixes.routing, &rollout.app);
        let is_news =
            stored.as_ref().is_none_or(|it| it.record.current.marker() != rollout.marker());
        let edit = edit(&rollout, &routes);
        let trial = edit.try_on(current);
        let mut operations = trial.operations(OWN_OPERATIONS + history::OPERATIONS);
        let key = format!("{prefix}{app}/{}", AppKey::Rollout.name());
        operations.push(match rollout.phase {
            Phase::Running => Operation::SetKey { key, value: rollout.marker().into() },
            _ => Operation::DeleteKey { key },
        });
        let (index, record) = match stored {
            Some(StoredRecord { record, index }) => (Some(index), record.with(rollout.clone())),
            None => (None, Record::first(prefix, rollout.clone())),
        };
        let value = serde_json::to_vec(&record).unwrap_or_default();
        operations.push(Operation::SwapKey { key: self.kv.rollout_state_key(app), value, index });
        operations.extend(lock.map(|session| self.locking(app, session)));
        let Some(event) = rollout.events.last().filter(|_| is_news) else {
            self.kv.client.transact(&operations).await?;
            return Ok(rollout);
        };
        let entry = Entry::of(&trial, author, format!("{} {event}", rollout.version));
        self.kv.commit(app, entry, &operations).await?;
        self.webhook.iter().for_each(|webhook| webhook.notify(&rollout));
        if let Some(release) = rollout.release.as_ref().filter(|_| rollout.phase.is_over())
            && let Err(error) = self.tidy(&rollout, release.keep).await
        {
            tracing::warn!(app, "the keys of unused versions stay until the next release: {error}");
        }
        Ok(rollout)
    }

    pub(super) fn locking(&self, app: &str, session: Session) -> Operation {
        let holder = serin_consul::AgentConfig::host_name();
        Operation::LockKey { key: self.kv.rollout_lock_key(app), value: holder.into(), session }
    }
}
