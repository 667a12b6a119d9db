//! Implements the WASI calls that language runtimes need. A guest has no files, arguments or
//! environment.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::call::{Call, Status};
use super::process::unix_nanos;
use crate::Stream;
use crate::plugin::PluginState;

const MAX_VECTORS: u32 = 1024;
const MAX_WRITE_BYTES: usize = 64 << 10;

const SUBSCRIPTION_BYTES: usize = 48;

/// The kernel cannot sleep for less, and a guest must be charged about the time that it really
/// takes.
const MIN_SLEEP: Duration = Duration::from_micros(50);

/// One call sleeps for at most this long. A runtime that wants to sleep longer calls again.
const MAX_SLEEP: Duration = Duration::from_millis(10);

/// Sleeping blocks a worker just as running does. At this rate a request's callback may sleep for 1
/// s.
const NANOS_PER_FUEL: u128 = 5;

pub(super) enum Errno {
    BadDescriptor = 8,
    Fault = 21,
    Invalid = 28,
    Io = 29,
    NoSuchFile = 44,
    NotSupported = 58,
}

/// In a WASI call, only a bad memory access produces a `Status`.
impl From<Status> for Errno {
    fn from(_: Status) -> Self {
        Self::Fault
    }
}

type Outcome = Result<(), Errno>;

pub(super) fn proc_exit(code: u32) -> wasmtime::Result<()> {
    wasmtime::bail!("it exited with code {code}")
}

/// Returns the index of standard output or standard error in
/// [`State::output`](crate::state::State).
fn output(descriptor: u32) -> Result<usize, Errno> {
    match descriptor {
        1 | 2 => Ok(descriptor as usize - 1),
        _ => Err(Errno::BadDescriptor),
    }
}

/// Returns how long a subscription waits. One for a file or for an absolute time does not wait.
fn delay(subscription: &[u8; SUBSCRIPTION_BYTES]) -> Duration {
    let (is_clock, is_relative) = (subscription[8] == 0, subscription[40] & 1 == 0);
    let nanos = subscription[24..].first_chunk().filter(|_| is_clock && is_relative);
    Duration::from_nanos(nanos.map_or(0, |nanos| u64::from_le_bytes(*nanos)))
}

impl<S: Stream> Call<'_, S> {
    pub(super) fn finish_wasi(self, outcome: Outcome) -> wasmtime::Result<u32> {
        self.finish_with(outcome.err().map_or(0, |errno| errno as u32))
    }

    /// Standard output and error go to the log by lines, as Go writes a panic word by word.
    pub(super) fn fd_write(
        &mut self,
        descriptor: u32,
        vectors: u32,
        count: u32,
        written_out: u32,
    ) -> Outcome {
        if count > MAX_VECTORS {
            return Err(Errno::Invalid);
        }
        let output = output(descriptor)?;
        let (memory, state) = self.parts();
        let mut text = Vec::new();
        for [pointer, size] in memory.read(vectors, count * 8)?.as_chunks().0.as_chunks().0 {
            let part = memory.read(u32::from_le_bytes(*pointer), u32::from_le_bytes(*size))?;
            text.extend(part.iter().take(MAX_WRITE_BYTES - text.len()));
        }
        state.output[output].extend(&text);
        if text.ends_with(b"\n") || state.output[output].len() >= PluginState::MAX_LINE_BYTES {
            state.flush_output();
        }
        Ok(self.write_u32(written_out, text.len() as u32)?)
    }

    /// Standard output and error are of no known type, and can only be written.
    pub(super) fn fd_fdstat_get(&mut self, descriptor: u32, stat_out: u32) -> Outcome {
        const RIGHT_TO_WRITE: u64 = 1 << 6;
        output(descriptor)?;
        Ok(self.write(stat_out, [0, RIGHT_TO_WRITE, 0].map(u64::to_le_bytes).as_flattened())?)
    }

    pub(super) fn fd_sync(&mut self, descriptor: u32) -> Outcome {
        output(descriptor).map(drop)
    }

    /// Succeeds with no events, as in Envoy. Go's runtime dies on any error.
    ///
    /// Envoy returns at once, so a guest that sleeps spins on the clock. Here that would use up
    /// its fuel within milliseconds, so the call does sleep.
    pub(super) fn poll_oneoff(
        &mut self,
        subscriptions: u32,
        _events: u32,
        count: u32,
        events_out: u32,
    ) -> Outcome {
        self.write_u32(events_out, 0)?;
        let (memory, state) = self.parts();
        let subscriptions =
            memory.read(subscriptions, count.saturating_mul(SUBSCRIPTION_BYTES as u32))?;
        let shortest = subscriptions.as_chunks().0.iter().map(delay).min().unwrap_or_default();
        if !shortest.is_zero() {
            let sleep = shortest.clamp(MIN_SLEEP, MAX_SLEEP);
            state.spend((sleep.as_nanos() / NANOS_PER_FUEL) as usize);
            std::thread::sleep(sleep);
        }
        Ok(())
    }

    /// This is how a C library learns that there are no more open folders.
    pub(super) fn fd_prestat_get(&mut self, _: u32, _: u32) -> Outcome {
        Err(Errno::BadDescriptor)
    }

    pub(super) fn clock_time_get(&mut self, clock: u32, _precision: u64, time_out: u32) -> Outcome {
        // Go's runtime refuses a monotonic time of 0, so it starts from the wall clock's.
        static START: LazyLock<(u64, Instant)> = LazyLock::new(|| (unix_nanos(), Instant::now()));
        let nanos = match clock {
            0 => unix_nanos(),
            1 => START.0 + START.1.elapsed().as_nanos() as u64,
            _ => return Err(Errno::NotSupported),
        };
        Ok(self.write(time_out, &nanos.to_le_bytes())?)
    }

    pub(super) fn clock_res_get(&mut self, clock: u32, resolution_out: u32) -> Outcome {
        match clock {
            0 | 1 => Ok(self.write(resolution_out, &1_u64.to_le_bytes())?),
            _ => Err(Errno::NotSupported),
        }
    }

    pub(super) fn random_get(&mut self, buffer: u32, size: u32) -> Outcome {
        getrandom::fill(self.parts().0.writable(buffer, size as usize)?).map_err(|_| Errno::Io)
    }

    pub(super) fn environ_sizes_get(&mut self, count_out: u32, size_out: u32) -> Outcome {
        self.write_u32(count_out, 0)?;
        Ok(self.write_u32(size_out, 0)?)
    }

    pub(super) fn environ_get(&mut self, _: u32, _: u32) -> Outcome {
        Ok(())
    }

    pub(super) fn args_sizes_get(&mut self, count_out: u32, size_out: u32) -> Outcome {
        self.environ_sizes_get(count_out, size_out)
    }

    pub(super) fn args_get(&mut self, _: u32, _: u32) -> Outcome {
        Ok(())
    }

    pub(super) fn sched_yield(&mut self) -> Outcome {
        Ok(())
    }
}
