//! Keeping the proxies on one core, and their clients and backends on another.
//!
//! Proxies that run at once on one core meet the same slow spells of a shared machine. Taken in
//! turn, their ratios scatter several times as widely.

use std::fs;
use std::process::Command;

use serin_tests::Process;
use xtask::command::output;

#[derive(Clone, Copy)]
pub(crate) enum Core {
    Proxies,
    Load,
}

impl Core {
    /// Moves a process here, with its threads and children.
    pub(crate) fn take(self, process: &Process) {
        for id in process.family() {
            let mut taskset = Command::new("taskset");
            output(taskset.args(["--all-tasks", "-pc", &self.number(), &id.to_string()])).unwrap();
        }
    }

    /// Runs here the program that is given as its first argument.
    pub(crate) fn command(self) -> Command {
        let mut taskset = Command::new("taskset");
        taskset.args(["-c", &self.number()]);
        taskset
    }

    /// The first or the last of the cores that this process may use.
    fn number(self) -> String {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
        let mut cores = allowed.unwrap().trim().split([',', '-']);
        match self {
            Self::Proxies => cores.next(),
            Self::Load => cores.next_back(),
        }
        .unwrap()
        .to_owned()
    }
}
