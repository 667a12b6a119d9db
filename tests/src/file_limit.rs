//! Starting a program under a limit of open files.

use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::process;

#[derive(Clone, Copy)]
pub enum FileLimit {
    /// This sets only the soft limit, which the program may raise.
    Soft(u64),
    /// This sets both the soft and the hard limit.
    Hard(u64),
}

impl FileLimit {
    /// Lets the test itself hold the other ends of many connections.
    pub fn raise_own() {
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    }

    /// Returns the same command under this limit. It also calls [`raise_own`](Self::raise_own).
    pub fn around(self, command: &Command) -> Command {
        Self::raise_own();
        let ulimit = match self {
            Self::Soft(files) => format!("ulimit -Sn {files}"),
            Self::Hard(files) => format!("ulimit -n {files}"),
        };
        let mut shell = process::command("sh");
        shell.args(["-c", &format!(r#"{ulimit} && exec "$0" "$@""#)]);
        shell.arg(command.get_program()).args(command.get_args());
        shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        if let Some(dir) = command.get_current_dir() {
            shell.current_dir(dir);
        }
        shell
    }
}
