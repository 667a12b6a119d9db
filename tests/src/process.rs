//! A child process that does not outlive its test.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::wait::WAIT_LIMIT;
use crate::{World, wait_for, wait_within};

const LOG_LINES_SHOWN: usize = 60;

/// Returns a command without the developer's own Consul and serin environment variables.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CONSUL_") || text.starts_with("SERIN_") {
            command.env_remove(&name);
        }
    }
    command.env("SERIN_TEST_COMPILED", xtask::root().join("target/compiled"));
    command.stdin(Stdio::null());
    command
}

/// Dropping this kills the process, and prints the end of its log if the test is failing.
pub struct Process {
    name: &'static str,
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(world: &World, name: &'static str, command: &mut Command) -> Self {
        Self::spawn_with(world, name, command, None)
    }

    /// If `stderr` is given, the log has only standard output.
    pub(crate) fn spawn_with(
        world: &World,
        name: &'static str,
        command: &mut Command,
        stderr: Option<Stdio>,
    ) -> Self {
        let log = world.dir(name).join("log");
        let file = File::create(&log).unwrap();
        let child = command
            .stdout(file.try_clone().unwrap())
            .stderr(stderr.unwrap_or(file.into()))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { name, child, log }
    }

    /// Returns all that the process has written to stdout and stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits for one line that holds all the `parts`, and returns it.
    #[track_caller]
    pub fn wait_for_log(&mut self, parts: &[&str]) -> String {
        let path = self.log.clone();
        self.wait_for(&format!("log {parts:?}"), || {
            let log = fs::read(&path)?;
            let log = String::from_utf8_lossy(&log);
            let line = log.lines().find(|line| parts.iter().all(|part| line.contains(part)));
            line.map(str::to_owned).ok_or_else(|| anyhow::anyhow!("no such line"))
        })
    }

    /// Like [`wait_for`], but fails at once if the process exits.
    #[track_caller]
    pub fn wait_for<T>(&mut self, what: &str, mut attempt: impl FnMut() -> anyhow::Result<T>) -> T {
        wait_for(&format!("{} to {what}", self.name), || {
            // The exit is checked first, so that what the process did just before it still counts.
            match (self.child.try_wait()?, attempt()) {
                (Some(status), Err(_)) => {
                    panic!("{} exited ({status}) before it could {what}", self.name)
                }
                (_, outcome) => outcome,
            }
        })
    }

    /// The ids of its living children, such as nginx's workers.
    pub fn children(&self) -> BTreeSet<i32> {
        let parent = self.child.id().to_string();
        let child = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.parse().ok()?;
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            let mut fields = stat.rsplit_once(") ")?.1.split(' ');
            (fields.next()? != "Z" && fields.next()? == parent).then_some(id)
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(child).collect()
    }

    /// Returns the resident bytes of the process and its children, without mapped files, which the
    /// kernel may page in and out at any time.
    pub fn resident(&self) -> u64 {
        self.memory(&["RssAnon:", "RssShmem:"])
    }

    /// Returns the resident bytes that `ps` would show for the process and its children.
    pub fn resident_with_files(&self) -> u64 {
        self.memory(&["VmRSS:"])
    }

    fn memory(&self, fields: &[&str]) -> u64 {
        let kibibytes = |id: i32| -> u64 {
            let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
            let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            fields
                .iter()
                .map(|name| field(name).trim_end_matches("kB").trim().parse::<u64>().unwrap())
                .sum()
        };
        self.family().map(kibibytes).sum::<u64>() << 10
    }

    /// The time that its living threads, and those of its children, have spent on a core.
    pub fn cpu_time(&self) -> Duration {
        let threads = self
            .family()
            .flat_map(|id| fs::read_dir(format!("/proc/{id}/task")).unwrap().flatten());
        let stats =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        Duration::from_nanos(
            stats.map(|stat| stat.split(' ').next().unwrap().parse::<u64>().unwrap()).sum(),
        )
    }

    pub fn id(&self) -> i32 {
        self.child.id().cast_signed()
    }

    /// Its id, and those of its children.
    pub fn family(&self) -> impl Iterator<Item = i32> {
        self.children().into_iter().chain([self.id()])
    }

    /// Sends SIGKILL, also to its children, and waits until the process is gone.
    pub fn kill(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // A stopped parent neither replaces a child nor frees a child's id for reuse.
            self.signal(Signal::STOP);
            while let Some(child) = self.children().pop_first().and_then(Pid::from_raw) {
                if kill_process(child, Signal::KILL).is_err() {
                    break;
                }
            }
        }
        // These calls fail only if the process has already exited.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends SIGTERM.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until it exits by itself, and gives its exit code.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> Option<i32> {
        self.wait_for_exit_within(WAIT_LIMIT)
    }

    #[track_caller]
    pub fn wait_for_exit_within(&mut self, limit: Duration) -> Option<i32> {
        wait_within(limit, &format!("{} to exit", self.name), || {
            self.child.try_wait()?.ok_or_else(|| anyhow::anyhow!("it still runs"))
        })
        .code()
    }

    /// The TCP addresses that it listens on.
    pub fn listening(&self) -> BTreeSet<SocketAddr> {
        const LISTEN: &str = "0A";
        let proc = PathBuf::from(format!("/proc/{}", self.child.id()));
        let open: BTreeSet<_> = fs::read_dir(proc.join("fd"))
            .unwrap()
            .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
            .collect();
        let tables = ["net/tcp", "net/tcp6"]
            .map(|table| fs::read_to_string(proc.join(table)).unwrap_or_default());
        tables
            .iter()
            .flat_map(|table| table.lines().skip(1))
            .map(|line| line.split_whitespace().collect::<Vec<_>>())
            .filter(|row| {
                row[3] == LISTEN && open.contains(&PathBuf::from(format!("socket:[{}]", row[9])))
            })
            .map(|row| parse_proc_address(row[1]))
            .collect()
    }
}

/// The kernel prints an address as 32-bit words in host order.
fn parse_proc_address(text: &str) -> SocketAddr {
    let (ip, port) = text.split_once(':').unwrap();
    let port = u16::from_str_radix(port, 16).unwrap();
    let bytes: Vec<u8> = (0..ip.len())
        .step_by(8)
        .flat_map(|at| u32::from_str_radix(&ip[at..at + 8], 16).unwrap().to_ne_bytes())
        .collect();
    match <[u8; 4]>::try_from(bytes) {
        Ok(v4) => (Ipv4Addr::from(v4), port).into(),
        Err(v6) => (Ipv6Addr::from(<[u8; 16]>::try_from(v6).unwrap()), port).into(),
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("---- end of the log of {} ----", self.name);
            for line in &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..] {
                eprintln!("{line:.400}");
            }
        }
    }
}
