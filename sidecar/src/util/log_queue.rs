//! Writes to standard error through a queue and a thread, so that a stalled reader loses log lines
//! but never blocks the sidecar.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

/// The queue has room for one line per app when a few thousand apps change at once.
const MAX_WAITING_LINES: usize = 4096;

/// How long the last lines may delay the end of the process.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// The count of dropped lines. It is global because a process has one standard error.
static DROPPED: AtomicU64 = AtomicU64::new(0);

#[derive(Clone)]
pub(crate) struct LogQueue(SyncSender<Entry>);

enum Entry {
    Line(Vec<u8>),
    /// Dropping this sender signals that all earlier lines are written.
    Flush(#[expect(dead_code, reason = "it is only dropped")] SyncSender<()>),
}

/// Returns how many lines were dropped from a full queue since the process started.
pub(crate) fn dropped_lines() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

impl LogQueue {
    pub(crate) fn start() -> io::Result<Self> {
        let (queue, waiting) = sync_channel(MAX_WAITING_LINES);
        std::thread::Builder::new().name("log".into()).spawn(move || write_lines(&waiting))?;
        Ok(Self(queue))
    }

    /// Waits until the queued lines are written, or for [`FLUSH_TIMEOUT`].
    pub(crate) fn finish(&self) {
        let (deadline, (done, wait)) = (Instant::now() + FLUSH_TIMEOUT, sync_channel(0));
        while self.0.try_send(Entry::Flush(done.clone())).is_err() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        drop(done);
        let _ = wait.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}

/// Each call to `write` must pass one whole line.
impl Write for LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.try_send(Entry::Line(line.to_vec())).is_err() {
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_lines(waiting: &Receiver<Entry>) {
    let mut told = 0;
    while let Ok(first) = waiting.recv() {
        for entry in [first].into_iter().chain(waiting.try_iter()) {
            if let Entry::Line(line) = entry {
                // There is nowhere to report a failure.
                let _ = io::stderr().write_all(&line);
            }
        }
        let dropped = dropped_lines();
        if let lines @ 1.. = dropped - std::mem::replace(&mut told, dropped) {
            tracing::warn!(lines, "standard error was not read in time, and log lines were lost");
        }
    }
}
