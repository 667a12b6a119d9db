//! Tracks what cannot be read at present, which makes the routes stale.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serin_routing::compile::{MAX_APPS, Service};

use super::file;
use super::sources::MAX_INSTANCES;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Saved,
    Keys { prefix: String },
    File(PathBuf),
    Catalog,
    Apps,
    Instances(Service),
}

/// The failure of a watch. The watch keeps retrying.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {subject}: {cause}")]
pub(crate) struct WatchError {
    pub(super) subject: Subject,
    pub(super) cause: Cause,
}

/// Why something cannot be read.
#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error(transparent)]
    Consul(#[from] serin_consul::Error),
    #[error(transparent)]
    File(#[from] file::Error),
    #[error("there are {0}, and an app may have {MAX_INSTANCES}")]
    TooManyInstances(usize),
    #[error("{0} are not routed, as a sidecar takes {MAX_APPS}; share them out with --apps")]
    TooManyApps(usize),
}

impl Cause {
    /// Whether an operator must fix the cause, so that waiting will not help.
    pub(super) fn is_lasting(&self) -> bool {
        use serin_consul::Error::{Denied, Hidden, TooLarge, Unexpected};
        match self {
            Self::Consul(error) => {
                matches!(error, Denied { .. } | Hidden { .. } | TooLarge(_) | Unexpected(_))
            }
            Self::File(_) | Self::TooManyInstances(_) | Self::TooManyApps(_) => true,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub(crate) subject: String,
    pub(crate) cause: String,
    #[serde(with = "serin_routing::rfc3339")]
    pub(crate) since: SystemTime,
    /// Whether the fault has been logged.
    #[serde(skip)]
    told: bool,
}

#[derive(Default)]
pub(super) struct Faults(BTreeMap<Subject, Fault>);

impl Faults {
    /// Records a fault, and returns whether to log it. Services that fail for the same cause are
    /// logged only once.
    pub(super) fn raise(&mut self, subject: &Subject, cause: &str, now: SystemTime) -> bool {
        let repeats = match subject {
            Subject::Instances(_) => self.0.values().any(|fault| fault.cause == cause),
            _ => self.0.get(subject).is_some_and(|fault| fault.cause == cause),
        };
        let new = || Fault {
            subject: subject.to_string(),
            cause: String::new(),
            since: now,
            told: false,
        };
        let fault = self.0.entry(subject.clone()).or_insert_with(new);
        cause.clone_into(&mut fault.cause);
        fault.told |= !repeats;
        !repeats
    }

    /// Clears a fault, and returns whether it had been logged.
    pub(super) fn clear(&mut self, subject: &Subject) -> bool {
        self.0.remove(subject).is_some_and(|fault| fault.told)
    }

    pub(super) fn has(&self, subject: &Subject) -> bool {
        self.0.contains_key(subject)
    }

    pub(super) fn keep_services(&mut self, keep: impl Fn(&Service) -> bool) {
        self.0.retain(|subject, _| !matches!(subject, Subject::Instances(it) if !keep(it)));
    }

    pub(super) fn list(&self) -> Vec<Fault> {
        self.0.values().cloned().collect()
    }
}

impl WatchError {
    pub(crate) fn is_remote(&self) -> bool {
        self.subject.is_remote()
    }
}

impl Subject {
    /// Whether the subject is a service in a failover datacenter.
    pub(super) fn is_remote(&self) -> bool {
        matches!(self, Self::Instances(service) if service.datacenter.is_some())
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Saved => write!(f, "the saved routes"),
            Self::Keys { prefix } => write!(f, "the keys under {prefix:?}"),
            Self::File(path) => path.display().fmt(f),
            Self::Catalog => write!(f, "the catalog"),
            Self::Apps => write!(f, "all the apps"),
            Self::Instances(Service { name, datacenter }) => {
                write!(f, "the instances of {name:?}")?;
                datacenter.iter().try_for_each(|datacenter| write!(f, " in {datacenter}"))
            }
        }
    }
}
