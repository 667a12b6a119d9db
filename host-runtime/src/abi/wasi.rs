//! The WASI calls that language runtimes need. A guest has no files, arguments or environment.

use std::sync::LazyLock;
use std::time::Instant;

use super::call::{Call, Status};
use super::process::{LOG_COST, unix_nanos};
use crate::{LogLevel, Stream};

const MAX_VECTORS: u32 = 1024;
const MAX_WRITE_BYTES: usize = 64 << 10;

pub(super) enum Errno {
    BadDescriptor = 8,
    Fault = 21,
    Invalid = 28,
    Io = 29,
    NotSupported = 58,
}

/// Only memory access gives a status here.
impl From<Status> for Errno {
    fn from(_: Status) -> Self {
        Self::Fault
    }
}

type Outcome = Result<(), Errno>;

pub(super) fn proc_exit(code: u32) -> wasmtime::Result<()> {
    wasmtime::bail!("it exited with code {code}")
}

impl<S: Stream> Call<'_, S> {
    pub(super) fn finish_wasi(self, outcome: Outcome) -> wasmtime::Result<u32> {
        self.finish_with(outcome.err().map_or(0, |errno| errno as u32))
    }

    /// Standard output and error go to the log.
    pub(super) fn fd_write(
        &mut self,
        descriptor: u32,
        vectors: u32,
        count: u32,
        written_out: u32,
    ) -> Outcome {
        let level = match descriptor {
            _ if count > MAX_VECTORS => return Err(Errno::Invalid),
            1 => LogLevel::Info,
            2 => LogLevel::Error,
            _ => return Err(Errno::BadDescriptor),
        };
        let (memory, state) = self.parts();
        let mut text = Vec::new();
        for [pointer, size] in memory.read(vectors, count * 8)?.as_chunks().0.as_chunks().0 {
            let part = memory.read(u32::from_le_bytes(*pointer), u32::from_le_bytes(*size))?;
            text.extend(part.iter().take(MAX_WRITE_BYTES - text.len()));
        }
        if !text.trim_ascii().is_empty() {
            state.common.log(level, &text);
            state.spend(LOG_COST);
        }
        Ok(self.write_u32(written_out, text.len() as u32)?)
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
