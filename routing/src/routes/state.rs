//! A version's state: up, disabled or down.

use std::fmt;

use super::{AppRoutes, VersionRoutes};

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Up,
    Disabled,
    Down,
}

impl AppRoutes {
    pub fn state_of(&self, version: &VersionRoutes) -> State {
        State::of(version.share.up, self.rules.disabled || version.rules.disabled)
    }
}

impl State {
    pub fn of(up: bool, disabled: bool) -> Self {
        match (up, disabled) {
            (true, _) => Self::Up,
            (_, true) => Self::Disabled,
            _ => Self::Down,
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
