//! Keeping the proxies on one core, and their clients and backends on another.
//!
//! When a shared machine slows down, proxies that run at once on one core slow down alike. If they
//! are measured in turn, their ratios vary several times as much.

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
    /// Pins a process to this core, with its threads and children.
    pub(crate) fn pin(self, process: &Process) {
        for id in process.family() {
            let mut taskset = Command::new("taskset");
            output(taskset.args(["--all-tasks", "-pc", &self.number(), &id.to_string()])).unwrap();
        }
    }

    /// Returns a command that runs its first argument on this core.
    pub(crate) fn command(self) -> Command {
        let mut taskset = Command::new("taskset");
        taskset.args(["-c", &self.number()]);
        taskset
    }

    /// Returns the first or the last of the cores that this process may use.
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
