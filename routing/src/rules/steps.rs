//! The canary's share at each step of a rollout.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::ScaleMode;

const MAX_STEPS: usize = 50;

/// Two or more rising percentages, of which the last is 100.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<f64>")]
pub struct Steps(Vec<f64>);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BadSteps {
    #[error("{0:?} is not a percentage from 0.01 to 100")]
    NotAShare(String),
    #[error("each step must be above the one before")]
    NotRising,
    #[error("the last step must be 100")]
    Unfinished,
    #[error("100 needs a step before it, for a baseline to compare with")]
    NoBaseline,
    #[error("there may be at most {MAX_STEPS} steps")]
    TooMany,
}

impl Steps {
    pub fn of(mode: ScaleMode) -> Self {
        Self(match mode {
            ScaleMode::Linear => (1..=10).map(|step| f64::from(step * 10)).collect(),
            ScaleMode::Exponential => vec![1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 100.0],
        })
    }

    /// Drops the steps below the canary's current share, which would move users off the canary.
    pub fn not_below(mut self, percent: f64) -> Self {
        self.0.retain(|step| *step >= percent - 1e-6);
        if self.0.len() < 2 {
            self.0 = vec![(percent * 100.0).ceil().clamp(1.0, 9999.0) / 100.0, 100.0];
        }
        self
    }

    pub fn all(&self) -> &[f64] {
        &self.0
    }

    /// Returns the step's percentage, or 100 for a step past the end.
    pub fn percent(&self, step: usize) -> f64 {
        self.0.get(step).copied().unwrap_or(100.0)
    }

    pub fn is_last(&self, step: usize) -> bool {
        step + 1 >= self.0.len()
    }
}

impl TryFrom<Vec<f64>> for Steps {
    type Error = BadSteps;

    fn try_from(steps: Vec<f64>) -> Result<Self, BadSteps> {
        if let Some(odd) = steps.iter().find(|step| !(0.01..=100.0).contains(*step)) {
            return Err(BadSteps::NotAShare(odd.to_string()));
        }
        match steps[..] {
            _ if !steps.is_sorted_by(|one, next| one < next) => Err(BadSteps::NotRising),
            _ if steps.len() > MAX_STEPS => Err(BadSteps::TooMany),
            [100.0] => Err(BadSteps::NoBaseline),
            [.., 100.0] => Ok(Self(steps)),
            _ => Err(BadSteps::Unfinished),
        }
    }
}

impl FromStr for Steps {
    type Err = BadSteps;

    fn from_str(text: &str) -> Result<Self, BadSteps> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let share = |item: &str| {
            item.trim_end_matches('%')
                .trim()
                .parse()
                .map_err(|_| BadSteps::NotAShare(item.to_owned()))
        };
        items.map(share).collect::<Result<Vec<f64>, _>>()?.try_into()
    }
}
