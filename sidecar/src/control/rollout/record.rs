//! The record of an app's rollouts that is stored in Consul.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serin_routing::rules::Steps;
use serin_verdict::{Outcomes, Period, Side, Step, Tolerances};

use super::evidence::Evidence;
use super::progress::Progress;
use crate::control::history::Author;

pub(super) const FORMAT: u32 = 1;

const ROLLOUTS_KEPT: usize = 10;
const EVENTS_KEPT: usize = 120;

/// The counts of this many passed steps are kept, so that the record fits in a transaction.
const STEPS_KEPT: usize = 16;

const WARM_UP: Duration = Duration::from_secs(30);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) format: u32,
    /// The prefix of the routing keys that the record is about.
    pub(super) prefix: String,
    pub(super) current: Rollout,
    /// The earlier rollouts, latest first.
    pub(super) earlier: Vec<Summary>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rollout {
    pub(crate) id: String,
    pub(crate) app: String,
    pub(crate) version: String,
    pub(crate) steps: Steps,
    /// An index into `steps`.
    pub(crate) step: usize,
    pub(crate) phase: Phase,
    pub(super) step_seconds: f64,
    pub(super) tolerances: Tolerances,
    pub(super) allow_warning: bool,
    /// Whether sidecars with `--controller` should run the rollout.
    pub(crate) detached: bool,
    /// The weights that a rollback restores, exactly as they were written.
    pub(super) before: BTreeMap<String, String>,
    /// Each other version's fraction of the traffic that the canary does not get.
    pub(super) parts: BTreeMap<String, f64>,
    /// A counter that rises with each event, such as a new or resumed step. Each round has its own
    /// counts.
    pub(crate) round: u32,
    /// The samples of the steps that have passed. They are cleared when the rollout ends.
    pub(super) periods: Vec<Period>,
    /// The other outcomes of the canary and the baseline in the last of those steps. They are apart
    /// so that release 0.1.0 can read `periods`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) outcomes: Vec<[Option<Outcomes>; 2]>,
    /// The sidecars that fell silent and have not come back.
    pub(super) missing: Vec<String>,
    pub(crate) events: Vec<Event>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) author: Author,
    /// A release has this, and a rollout from `serin rollout start` does not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) release: Option<Release>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) deadline: Option<Deadline>,
    /// The value of the key `fallback` at the start, which an undo restores.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) fallback_before: String,
    /// The canary's build, if the version is one of the app's `canaryTags`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) build: Option<TaggedBuild>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) ending: Option<Ending>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) warm_up_seconds: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) conditions: Conditions,
    /// Whether the first step is still waiting for the gate or for approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) is_pending: bool,
}

/// What must hold, besides the verdict, for a rollout to go on.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Conditions {
    pub(super) checks: Vec<String>,
    /// This is set only if there are checks.
    pub(super) prometheus: Option<String>,
    pub(super) gate: Option<String>,
    /// The first step of at least this percentage waits for approval, which clears the field.
    pub(super) approve_at: Option<f64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Release {
    /// How many unused versions keep their keys afterwards.
    pub(super) keep: usize,
    /// The version that had the group `default` at the start.
    pub(super) default_holder: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Deadline {
    pub(super) seconds: f64,
    /// When the rollout started, or when a person last let it go on.
    #[serde(with = "serin_routing::rfc3339")]
    pub(super) from: SystemTime,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct TaggedBuild {
    /// The build's instances are those that Consul had registered by this index.
    pub(super) registered_until: u64,
    /// The create indexes of a few of them, by which they are known under another tag.
    pub(super) instances: Vec<u64>,
}

/// An ending that was no verdict. The phase stays one that release 0.1.0 can read.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    /// The deadline passed. The earlier weights are back, and the canary is not disabled.
    Undecided,
    /// The command was stopped, with the same result.
    Cancelled,
    /// The scheduler moved the canary's instances into the baseline, which has its weights back.
    Retagged,
    /// The canary got all traffic because there was nothing to compare it with.
    Unjudged,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    Running,
    Paused,
    Promoted,
    RolledBack,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Event {
    #[serde(with = "serin_routing::rfc3339")]
    pub(crate) at: SystemTime,
    /// The phase that the rollout entered with this event.
    pub(crate) phase: Phase,
    /// The canary's share after this event.
    pub(crate) percent: f64,
    pub(crate) cause: String,
    /// The measurements of the step that this event ended.
    pub(crate) evidence: Option<Evidence>,
}

/// A summary of a rollout, for the command line and the admin API.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) id: String,
    pub(crate) app: String,
    pub(crate) version: String,
    pub(crate) phase: Phase,
    pub(crate) steps: Vec<f64>,
    pub(crate) step: usize,
    pub(crate) events: Vec<Event>,
    /// Whether the rollout is running but no controller has its lock.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) uncontrolled: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) progress: Option<Progress>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) ending: Option<Ending>,
}

impl Record {
    pub(super) fn first(prefix: &str, rollout: Rollout) -> Self {
        Self { format: FORMAT, prefix: prefix.to_owned(), current: rollout, earlier: Vec::new() }
    }

    pub(super) fn with(mut self, rollout: Rollout) -> Self {
        let old = std::mem::replace(&mut self.current, rollout);
        if old.id != self.current.id {
            let mut summary = old.summary();
            // An earlier rollout keeps only its first and last events.
            let ends = old.events.first().into_iter().chain(old.events.last());
            summary.events = ends.cloned().collect();
            self.earlier.insert(0, summary);
            self.earlier.truncate(ROLLOUTS_KEPT);
        }
        self
    }

    /// Returns a summary of each rollout, latest first.
    pub(super) fn summaries(self) -> impl Iterator<Item = Summary> {
        std::iter::once(self.current.summary()).chain(self.earlier)
    }
}

impl Phase {
    pub(crate) const ALL: [Self; 4] =
        [Self::Running, Self::Paused, Self::Promoted, Self::RolledBack];

    pub(crate) fn is_over(self) -> bool {
        matches!(self, Self::Promoted | Self::RolledBack)
    }
}

impl Rollout {
    pub(super) fn step_time(&self) -> Duration {
        Duration::try_from_secs_f64(self.step_seconds).unwrap_or(Duration::MAX)
    }

    pub(super) fn warm_up(&self) -> Duration {
        let wanted =
            self.warm_up_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        wanted.unwrap_or(WARM_UP).min(self.step_time() / 2)
    }

    pub(super) fn next_step(&self) -> usize {
        self.step.saturating_add(usize::from(!self.is_pending))
    }

    pub(super) fn next_step_needs_approval(&self) -> bool {
        self.conditions
            .approve_at
            .is_some_and(|percent| self.steps.percent(self.next_step()) >= percent)
    }

    /// Returns the counts of the steps that have passed.
    pub(super) fn passed_steps(&self) -> Vec<Step> {
        let mut steps = Vec::from_iter(self.periods.iter().cloned().map(Step::from));
        for (step, outcomes) in steps.iter_mut().rev().zip(self.outcomes.iter().rev()) {
            [step.canary.outcomes, step.baseline.outcomes] = outcomes.clone();
        }
        steps
    }

    /// Moves on to the next step. `passed` has the counts of the one that ends, if one does.
    pub(super) fn advanced(mut self, passed: Option<Step>) -> Self {
        if let Some(Step { canary, baseline, .. }) = passed {
            let (
                Side { sample: canary, outcomes: ours },
                Side { sample: baseline, outcomes: theirs },
            ) = (canary, baseline);
            self.periods.push(Period { canary, baseline, borrowed: false });
            self.outcomes.push([ours, theirs]);
            self.periods.drain(..self.periods.len().saturating_sub(STEPS_KEPT));
            self.outcomes.drain(..self.outcomes.len().saturating_sub(STEPS_KEPT));
        }
        Self { step: self.next_step(), is_pending: false, ..self }
    }

    /// Returns the value of the app's rollout key, which makes sidecars count for this round.
    pub(super) fn marker(&self) -> String {
        format!("{}-{}", self.id, self.round)
    }

    /// Returns the weights for the current phase and step.
    pub(super) fn weights(&self) -> Vec<(String, String)> {
        if self.has_gone_back() || self.is_pending {
            return self.before.clone().into_iter().collect();
        }
        // The other versions keep their ratios, so no user moves between them or leaves the canary.
        let (percent, written) =
            (self.percent(), |weight: f64| ((weight * 1e9).round() / 1e9).to_string());
        let others =
            self.parts.iter().map(|(id, part)| (id.clone(), written(part * (100.0 - percent))));
        others.chain([(self.version.clone(), written(percent))]).collect()
    }

    /// Whether the weights are again those from before the rollout.
    pub(super) fn has_gone_back(&self) -> bool {
        self.phase == Phase::RolledBack || self.ending == Some(Ending::Retagged)
    }

    /// Returns the versions that the canary is compared with.
    pub(super) fn baseline(&self) -> impl Iterator<Item = &String> {
        self.parts.iter().filter(|(_, part)| **part > 0.0).map(|(id, _)| id)
    }

    /// Whether sidecars with `--controller` run the rollout when nobody else has its lock.
    pub(super) fn is_for_controllers(&self) -> bool {
        (self.detached || self.release.is_some()) && !self.phase.is_over()
    }

    pub(super) fn is_overdue(&self, now: SystemTime) -> bool {
        let has_passed = |it: Deadline| {
            now.duration_since(it.from).is_ok_and(|time| time.as_secs_f64() >= it.seconds)
        };
        self.deadline.is_some_and(has_passed)
    }

    /// Gives the rollout its whole time again, since it has been waiting for a person.
    pub(super) fn restart_deadline(&mut self, now: SystemTime) {
        self.deadline.iter_mut().for_each(|deadline| deadline.from = now);
    }

    /// Returns the rollout after it ends with no verdict.
    pub(super) fn ended(
        mut self,
        ending: Ending,
        cause: String,
        evidence: Option<Evidence>,
        at: SystemTime,
    ) -> Self {
        self.ending = Some(ending);
        let phase = match ending {
            Ending::Undecided | Ending::Cancelled => Phase::RolledBack,
            Ending::Retagged | Ending::Unjudged => Phase::Promoted,
        };
        self.entering(phase, cause, evidence, at)
    }

    pub(crate) fn percent(&self) -> f64 {
        match self.phase {
            _ if self.is_pending => 0.0,
            Phase::Running | Phase::Paused => self.steps.percent(self.step),
            Phase::Promoted => 100.0,
            Phase::RolledBack => 0.0,
        }
    }

    /// Returns the rollout after it enters `phase`, with a new round and an event that records it.
    pub(super) fn entering(
        mut self,
        phase: Phase,
        cause: String,
        evidence: Option<Evidence>,
        at: SystemTime,
    ) -> Self {
        self.phase = phase;
        self.round += 1;
        if phase.is_over() {
            (self.periods, self.outcomes, self.is_pending) = Default::default();
        }
        if self.events.len() >= EVENTS_KEPT {
            self.events.remove(1);
        }
        self.events.push(Event { at, phase, percent: self.percent(), cause, evidence });
        self
    }

    fn summary(&self) -> Summary {
        let Self { id, app, version, phase, step, events, .. } = self;
        let (id, app, version, steps) =
            (id.clone(), app.clone(), version.clone(), self.steps.all().to_vec());
        Summary {
            id,
            app,
            version,
            phase: *phase,
            steps,
            step: *step,
            events: events.clone(),
            uncontrolled: false,
            progress: None,
            ending: self.ending,
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Promoted => "promoted",
            Self::RolledBack => "rolled back",
        })
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.phase {
            Phase::Running => write!(f, "at {}%", self.percent),
            Phase::Paused => write!(f, "paused at {}%", self.percent),
            phase => phase.fmt(f),
        }?;
        write!(f, ": {}", self.cause)?;
        self.evidence.iter().try_for_each(|evidence| write!(f, " ({evidence})"))
    }
}
