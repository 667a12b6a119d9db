//! Gives a host call checked access to the guest's memory, and reports its outcome.

use wasmtime::{Caller, ensure};

use crate::Stream;
use crate::state::State;

/// Every host call costs this much of its callback's budget, plus one for each byte that it moves.
const CALL_COST: usize = 500;

/// Each byte that a stream keeps costs this much more, which limits such bytes to a few MiB.
pub(super) const KEPT_BYTE_COST: usize = 64;

/// The buffer for outgoing bytes is reused unless it has grown beyond this.
const MAX_IDLE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Status {
    NotFound = 1,
    BadArgument = 2,
    ParseFailure = 4,
    InvalidMemoryAccess = 6,
    Empty = 7,
    CasMismatch = 8,
    InternalFailure = 10,
    Unimplemented = 12,
}

pub(super) type Outcome<T = ()> = Result<T, Status>;

pub(super) struct Call<'c, S: Stream> {
    caller: Caller<'c, State<S>>,
    moved: std::cell::Cell<usize>,
    /// The guest's allocator trapped.
    trap: Option<wasmtime::Error>,
}

/// This is the only way to reach the guest's memory, so every pointer is checked here.
pub(super) struct Memory<'m> {
    bytes: &'m mut [u8],
    moved: &'m std::cell::Cell<usize>,
}

impl Memory<'_> {
    fn range(&self, pointer: u32, size: usize) -> Outcome<std::ops::Range<usize>> {
        let end = (pointer as usize).checked_add(size).filter(|&end| end <= self.bytes.len());
        let end = end.ok_or(Status::InvalidMemoryAccess)?;
        self.moved.set(self.moved.get().saturating_add(size));
        Ok(pointer as usize..end)
    }

    pub(super) fn read(&self, pointer: u32, size: u32) -> Outcome<&[u8]> {
        Ok(&self.bytes[self.range(pointer, size as usize)?])
    }

    pub(super) fn writable(&mut self, pointer: u32, size: usize) -> Outcome<&mut [u8]> {
        let range = self.range(pointer, size)?;
        Ok(&mut self.bytes[range])
    }
}

impl<'c, S: Stream> Call<'c, S> {
    pub(super) fn new(caller: Caller<'c, State<S>>) -> Self {
        Self { caller, moved: 0.into(), trap: None }
    }

    pub(super) fn state(&mut self) -> &mut State<S> {
        self.caller.data_mut()
    }

    pub(super) fn parts(&mut self) -> (Memory<'_>, &mut State<S>) {
        let (bytes, state) = match self.caller.data().memory {
            Some(memory) => memory.data_and_store_mut(&mut self.caller),
            // A start function runs before the exports are known.
            None => (&mut [][..], self.caller.data_mut()),
        };
        (Memory { bytes, moved: &self.moved }, state)
    }

    pub(super) fn write(&mut self, pointer: u32, bytes: &[u8]) -> Outcome {
        self.parts().0.writable(pointer, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    pub(super) fn write_u32(&mut self, pointer: u32, value: u32) -> Outcome {
        self.write(pointer, &value.to_le_bytes())
    }

    /// Hands the guest the bytes that `fill` produces, in memory from its own allocator.
    pub(super) fn return_bytes<T>(
        &mut self,
        bytes_out: u32,
        size_out: u32,
        fill: impl FnOnce(&Memory, &mut State<S>, &mut Vec<u8>) -> Outcome<T>,
    ) -> Outcome<T> {
        let (memory, state) = self.parts();
        // The pointers are checked first, so that an item is not taken from a queue and then lost.
        memory.read(bytes_out, 4).and(memory.read(size_out, 4))?;
        let mut bytes = std::mem::take(&mut state.outgoing);
        let outcome = fill(&memory, state, &mut bytes).and_then(|result| {
            let pointer = self.allocate(bytes.len())?;
            self.write(pointer, &bytes)?;
            self.write_u32(bytes_out, pointer)?;
            self.write_u32(size_out, bytes.len() as u32)?;
            Ok(result)
        });
        self.state().spend(bytes.len());
        if bytes.capacity() <= MAX_IDLE_BYTES {
            bytes.clear();
            self.state().outgoing = bytes;
        }
        outcome
    }

    fn allocate(&mut self, size: usize) -> Outcome<u32> {
        if size == 0 {
            return Ok(0);
        }
        let size = u32::try_from(size).map_err(|_| Status::InvalidMemoryAccess)?;
        let allocator = self.state().allocator.take().ok_or(Status::InvalidMemoryAccess)?;
        let pointer = allocator.call(&mut self.caller, size);
        self.state().allocator = Some(allocator);
        let pointer = pointer.map_err(|trap| self.trap = Some(trap));
        pointer.ok().filter(|&pointer| pointer != 0).ok_or(Status::InvalidMemoryAccess)
    }

    pub(super) fn finish(self, outcome: Outcome) -> wasmtime::Result<u32> {
        self.finish_with(outcome.err().map_or(0, |status| status as u32))
    }

    pub(super) fn finish_with(mut self, code: u32) -> wasmtime::Result<u32> {
        let moved = self.moved.get();
        charge(self.state(), moved)?;
        self.trap.map_or(Ok(code), Err)
    }
}

pub(super) fn charge<S>(state: &mut State<S>, bytes: usize) -> wasmtime::Result<()> {
    state.spend(bytes.saturating_add(CALL_COST));
    ensure!(state.budget > 0, "it asked too much of the host, or slept too long, in one callback");
    Ok(())
}
