//! Sends each copy on a connection of its own, and drops the response.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ngx::ffi::ngx_addr_t;
use serin_routemap::MAX_COPY_TIME;

use super::RequestCopy;
use super::message::{STATUS_BYTES, status_of};
use crate::nginx::{self, Connection, Event, Transfer};

/// After this many reads of a large response, clients get their turn.
const READS_AT_ONCE: usize = 8;
const PAUSE: Duration = Duration::from_millis(1);

thread_local! {
    static LAST_ID: Cell<u64> = const { Cell::new(0) };
    static OUTGOING: RefCell<BTreeMap<u64, Outgoing>> = const { RefCell::new(BTreeMap::new()) };
}

struct Outgoing {
    copy: RequestCopy,
    socket: Connection,
    unsent: Vec<u8>,
    /// These are the response's first bytes.
    received: Vec<u8>,
    deadline: Instant,
    timer: Event,
}

pub(super) fn send(mut copy: RequestCopy, mut address: ngx_addr_t, unsent: Vec<u8>) {
    // Clients need the connections more.
    if !nginx::has_spare_connections() || nginx::is_exiting() {
        return;
    }
    let id = LAST_ID.replace(LAST_ID.get() + 1);
    copy.ending.attempts = 1;
    let Some(socket) = Connection::open(&mut address, true, move || advance(id)) else { return };
    let (timer, deadline) =
        (Event::new(false, move || advance(id)), Instant::now() + MAX_COPY_TIME);
    timer.soon();
    let outgoing = Outgoing { copy, socket, unsent, received: Vec::new(), deadline, timer };
    OUTGOING.with_borrow_mut(|all| all.insert(id, outgoing));
}

/// Call this when the worker exits.
pub(crate) fn close_all() {
    OUTGOING.take();
}

fn advance(id: u64) {
    let Some(mut outgoing) = OUTGOING.with_borrow_mut(|all| all.remove(&id)) else { return };
    match outgoing.advance() {
        Some(wait) => {
            outgoing.timer.after(wait.max(PAUSE));
            OUTGOING.with_borrow_mut(|all| all.insert(id, outgoing));
        }
        None => outgoing.copy.ending.status = status_of(&outgoing.received).unwrap_or(0),
    }
}

impl Outgoing {
    /// Returns how long to wait for an event, or `None` once the copy has ended.
    fn advance(&mut self) -> Option<Duration> {
        let left = self.deadline.checked_duration_since(Instant::now())?;
        while !self.unsent.is_empty() {
            match self.socket.send(&self.unsent) {
                Transfer::Bytes(count) => drop(self.unsent.drain(..count)),
                Transfer::Later => break,
                // The instance may have answered without reading the whole body.
                Transfer::Closed => self.unsent.clear(),
            }
        }
        let mut buffer = [0; 16 << 10];
        for _ in 0..READS_AT_ONCE {
            match self.socket.receive(&mut buffer) {
                Transfer::Bytes(count) => {
                    self.received.extend(&buffer[..count.min(STATUS_BYTES - self.received.len())]);
                }
                Transfer::Later => return Some(left),
                Transfer::Closed => return None,
            }
        }
        Some(PAUSE)
    }
}
