//! How a version fares, in a word.

use std::fmt;

use anstyle::Style;

use super::{AppRoutes, VersionRoutes};
use crate::terminal::{BAD, DOUBTFUL, PLAIN};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Up,
    Disabled,
    Down,
}

impl AppRoutes {
    pub(crate) fn state_of(&self, version: &VersionRoutes) -> State {
        State::of(version.share.up, self.rules.disabled || version.rules.disabled)
    }
}

impl State {
    pub(crate) fn of(up: bool, disabled: bool) -> Self {
        match (up, disabled) {
            (true, _) => Self::Up,
            (_, true) => Self::Disabled,
            _ => Self::Down,
        }
    }

    pub(crate) fn style(self) -> Style {
        match self {
            Self::Up => PLAIN,
            Self::Disabled => DOUBTFUL,
            Self::Down => BAD,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Up => "up",
            Self::Disabled => "disabled",
            Self::Down => "down",
        })
    }
}
