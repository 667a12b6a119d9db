//! Why a rollout cannot be started or changed.

use serin_routing::edit::Objection;

use super::record::Phase;
use crate::control::Unreadable;

/// One transaction has room for the weights of this many versions.
pub(super) const MAX_VERSIONS: usize = 60;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Consul(#[from] serin_consul::Error),
    #[error("{0} cannot be read ({1}); if a newer serin wrote it, use that one")]
    Unreadable(String, Unreadable),
    #[error("{0} is about the prefix {1:?}; give each prefix its own --state-prefix")]
    OtherPrefix(String, String),
    #[error("app {0:?} has had no rollout; `serin release` begins one")]
    NoRollout(String),
    #[error("its last rollout is over: it was {0}")]
    Over(Phase),
    #[error(
        "a rollout to {0:?} is {1}; `serin rollout resume` carries it on, and `serin rollout abort` ends it"
    )]
    UnderWay(String, Phase),
    #[error(transparent)]
    Objection(#[from] Objection),
    #[error("fix the key {0}")]
    BadSetting(String),
    #[error("a check needs --prometheus, or the app's key rollout/prometheus")]
    NoPrometheus,
    #[error("it needs no approval, or has it already")]
    NothingToApprove,
    #[error("no other version is up and has weight, so there is no baseline to compare with")]
    NoBaseline,
    #[error(
        "over {MAX_VERSIONS} versions have a weight above 0, which is more than one transaction can write"
    )]
    TooManyVersions,
    #[error("version {0:?} is not up: {1}")]
    NotUp(String, String),
    #[error("no release of it is on record; name the version to go back to with --to")]
    NothingToUndo,
    #[error("the split from before the release of {0:?} cannot serve: {1}")]
    CannotServe(String, String),
    #[error(
        "the instances of {0:?} have lost that tag, so weights cannot tell the builds apart; \
         deploy the earlier build again, as with `nomad job revert`"
    )]
    Retagged(String),
}

impl Error {
    /// Whether somebody else wrote first, so that reading again may succeed.
    pub(super) fn is_conflict(&self) -> bool {
        matches!(self, Self::Consul(serin_consul::Error::RolledBack(_)))
    }
}

/// Tries again after a conflict, since a controller may be writing the next step at the same time.
pub(super) async fn retry<T, F: Future<Output = Result<T, Error>>>(
    attempt: impl Fn() -> F,
) -> Result<T, Error> {
    for _ in 0..3 {
        match attempt().await {
            Err(error) if error.is_conflict() => {}
            outcome => return outcome,
        }
    }
    attempt().await
}
