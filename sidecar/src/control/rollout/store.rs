//! Reads and writes rollouts. Each write is a check-and-set on the record, so concurrent writes
//! cannot overwrite each other, even without the lock.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serin_consul::{KvEntry, Operation, Session};
use serin_routing::edit::{AppSnapshot, Edit, Objection};
use serin_routing::routes::AppRoutes;
use serin_routing::rules::AppKey;
use serin_verdict::Tolerances;

use super::record::{FORMAT, Phase, Record, Rollout, Summary};
use super::steps::Steps;
use super::webhook::Webhook;
use crate::control::KvLayout;
use crate::util::clock;

/// The operations that a write needs besides the weights: the marker, the record and the lock.
const OWN_OPERATIONS: usize = 3;
const MAX_VERSIONS: usize = 60;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Consul(#[from] serin_consul::Error),
    #[error("{0} cannot be read ({1}); if a newer serin wrote it, use that one")]
    Unreadable(String, String),
    #[error("{0} is about the prefix {1:?}; give each prefix its own --state-prefix")]
    OtherPrefix(String, String),
    #[error("app {0:?} has had no rollout; `serin rollout start` begins one")]
    NoRollout(String),
    #[error("its last rollout is over: it was {0}")]
    Over(Phase),
    #[error(
        "a rollout to {0:?} is {1}; `serin rollout resume` carries it on, and `serin rollout abort` ends it"
    )]
    UnderWay(String, Phase),
    #[error(transparent)]
    Objection(#[from] Objection),
    #[error("no other version is up and has weight, so there is no baseline to compare with")]
    NoBaseline,
    #[error(
        "over {MAX_VERSIONS} versions have a weight, which is more than one transaction can write; delete old ones"
    )]
    TooManyVersions,
}

#[derive(Clone)]
pub(crate) struct RolloutStore {
    pub(crate) kv: KvLayout,
    pub(crate) webhook: Option<Webhook>,
}

/// The settings of a new rollout.
pub(crate) struct Plan {
    pub(crate) version: String,
    /// The steps, or `None` to use those of the app's `scaleMode`.
    pub(crate) steps: Option<Steps>,
    pub(crate) step_time: Duration,
    pub(crate) tolerances: Tolerances,
    pub(crate) allow_warning: bool,
    pub(crate) detached: bool,
}

/// An operator's command to a rollout. Applying it needs no controller.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Instruction {
    Pause,
    Resume { detach: bool },
    Promote,
    Abort,
}

/// A record, and the modify index that its key had when it was read.
pub(super) struct StoredRecord {
    pub(super) record: Record,
    index: u64,
}

impl KvLayout {
    fn open(&self, entry: &KvEntry) -> Result<StoredRecord, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let unreadable = |cause: String| Error::Unreadable(entry.key.clone(), cause);
        let Versioned { format } =
            serde_json::from_slice(&entry.value).map_err(|it| unreadable(it.to_string()))?;
        if format != FORMAT {
            return Err(unreadable(format!("it is in format {format}")));
        }
        let record: Record =
            serde_json::from_slice(&entry.value).map_err(|it| unreadable(it.to_string()))?;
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
        let mut rollouts =
            Vec::from_iter(self.records(&entries).into_iter().flat_map(Record::summaries));
        for rollout in rollouts.iter_mut().filter(|rollout| rollout.phase == Phase::Running) {
            let lock = self.rollout_lock_key(&rollout.app);
            rollout.uncontrolled = entries.iter().all(|entry| entry.key != lock);
        }
        Ok(rollouts)
    }
}

impl RolloutStore {
    pub(super) async fn read(&self, app: &str) -> Result<Option<StoredRecord>, Error> {
        let key = self.kv.rollout_state_key(app);
        let entries = self.kv.read(&key).await?;
        entries.iter().find(|entry| entry.key == key).map(|entry| self.kv.open(entry)).transpose()
    }

    pub(crate) async fn start(&self, app: &str, plan: Plan) -> Result<Rollout, Error> {
        let stored = self.read(app).await?;
        if let Some(old) =
            stored.as_ref().map(|it| &it.record.current).filter(|old| !old.phase.is_over())
        {
            return Err(Error::UnderWay(old.version.clone(), old.phase));
        }
        let current = self.kv.read_app(app, plan.allow_warning).await?;
        let rollout = draft(app, plan, &current)?;
        self.write(stored, rollout, &current, None).await
    }

    pub(crate) async fn apply(
        &self,
        app: &str,
        instruction: Instruction,
    ) -> Result<Rollout, Error> {
        // A controller may be writing the next step at the same time, so retry on a conflict.
        for _ in 0..3 {
            match self.try_apply(app, instruction).await {
                Err(Error::Consul(serin_consul::Error::RolledBack(_))) => {}
                outcome => return outcome,
            }
        }
        self.try_apply(app, instruction).await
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
                (Phase::Running, "resumed")
            }
            Instruction::Promote => (Phase::Promoted, "by `serin rollout promote`"),
            Instruction::Abort => (Phase::RolledBack, "by `serin rollout abort`"),
        };
        let current = self.kv.read_app(app, rollout.allow_warning).await?;
        let rollout = rollout.entering(phase, cause.to_owned(), None, clock::now());
        if matches!(phase, Phase::Running | Phase::Promoted) {
            check(&rollout, &current)?;
        }
        self.write(Some(stored), rollout, &current, None).await
    }

    /// Writes the rollout and its weights in one transaction, unless either changed after it was
    /// read.
    pub(super) async fn write(
        &self,
        stored: Option<StoredRecord>,
        rollout: Rollout,
        current: &AppSnapshot,
        lock: Option<Session>,
    ) -> Result<Rollout, Error> {
        let (prefix, app) = (&self.kv.prefixes.routing, &rollout.app);
        let is_news =
            stored.as_ref().is_none_or(|it| it.record.current.marker() != rollout.marker());
        let edit = edit(&rollout, &current.now());
        let mut operations = edit.try_on(current).operations(OWN_OPERATIONS);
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
        self.kv.client.transact(&operations).await?;
        if let Some(webhook) = self.webhook.as_ref().filter(|_| is_news) {
            webhook.notify(&rollout);
        }
        Ok(rollout)
    }

    pub(super) fn locking(&self, app: &str, session: Session) -> Operation {
        let holder = serin_consul::AgentConfig::host_name();
        Operation::LockKey { key: self.kv.rollout_lock_key(app), value: holder.into(), session }
    }
}

pub(super) fn draft(app: &str, plan: Plan, current: &AppSnapshot) -> Result<Rollout, Error> {
    let (routes, canary) = (current.now(), plan.version.as_str());
    let weighted = || routes.versions().filter(|it| it.id == canary || it.rules.weight.is_some());
    let others = || weighted().filter(|it| it.id != canary);
    let total: f64 = others().filter(|it| it.share.up).map(|it| it.share.weight as f64).sum();
    let share = weighted().find(|it| it.id == canary).map_or(0.0, |it| it.part * 100.0);
    let rollout = Rollout {
        id: format!("{:08x}", fastrand::u32(..)),
        app: app.to_owned(),
        steps: plan.steps.unwrap_or(Steps::of(routes.rules.scale_mode)).not_below(share),
        step: 0,
        phase: Phase::Running,
        step_seconds: plan.step_time.as_secs_f64(),
        tolerances: plan.tolerances,
        allow_warning: plan.allow_warning,
        detached: plan.detached,
        before: weighted().map(|it| (it.id.to_owned(), current.written_weight(it.id))).collect(),
        parts: others()
            .map(|it| (it.id.to_owned(), it.share.weight as f64 / total.max(1.0)))
            .collect::<BTreeMap<_, _>>(),
        round: 0,
        periods: Vec::new(),
        missing: Vec::new(),
        events: Vec::new(),
        version: plan.version.clone(),
    };
    let rollout = rollout.entering(Phase::Running, "started".to_owned(), None, clock::now());
    match check(&rollout, current) {
        Ok(()) | Err(Error::Objection(Objection::BadValue(..))) if total == 0.0 => {
            Err(Error::NoBaseline)
        }
        Ok(()) if rollout.before.len() > MAX_VERSIONS => Err(Error::TooManyVersions),
        outcome => outcome.map(|()| rollout),
    }
}

/// Checks the rollout's edit for objections. Only the canary has to be up.
fn check(rollout: &Rollout, current: &AppSnapshot) -> Result<(), Error> {
    let edit = edit(rollout, &current.now());
    let matters = |it: &Objection| !matches!(it, Objection::NotUp(id, _) if *id != rollout.version);
    edit.try_on(current).objections().into_iter().find(matters).map_or(Ok(()), |it| Err(it.into()))
}

/// Returns the edit that the rollout's phase needs. A pause changes no keys, and a deleted version
/// is not recreated, except for the canary of a rollout that goes forward.
pub(super) fn edit(rollout: &Rollout, app: &AppRoutes) -> Edit {
    if rollout.phase == Phase::Paused {
        return Edit::default();
    }
    let going_back = rollout.phase == Phase::RolledBack;
    let stays = |id: &String| {
        app.rules.versions.contains_key(id) || (*id == rollout.version && !going_back)
    };
    let mut weights = rollout.weights();
    weights.retain(|(id, _)| stays(id));
    let disable = Some(rollout.version.clone()).filter(|id| going_back && stays(id));
    Edit { weights, disable: disable.into_iter().collect(), ..Edit::default() }
}
