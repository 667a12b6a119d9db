//! Holds the requests that arrive before the first map.

use std::collections::BTreeMap;

use crate::Ticks;

const CAPACITY: usize = 1024;

/// A request waits for at most five seconds.
const WAIT_FOR: Ticks = 20;

#[derive(Default)]
pub(crate) struct WaitQueue {
    /// The key is the request's context id.
    deadlines: BTreeMap<u32, Ticks>,
}

impl WaitQueue {
    /// Returns whether there was room.
    pub(crate) fn admit(&mut self, context: u32, now: Ticks) -> bool {
        let room = self.deadlines.len() < CAPACITY;
        if room {
            self.deadlines.insert(context, now + WAIT_FOR);
        }
        room
    }

    pub(crate) fn forget(&mut self, context: u32) {
        self.deadlines.remove(&context);
    }

    /// Removes and returns up to `most` requests whose deadline has come, the oldest first.
    pub(crate) fn take_due(&mut self, now: Ticks, most: usize) -> Vec<u32> {
        let due = self.deadlines.extract_if(.., |_, deadline| *deadline <= now);
        due.take(most).map(|(context, _)| context).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_is_bounded_in_number_and_time() {
        let mut waiting = WaitQueue::default();
        assert!((0..CAPACITY as u32).all(|context| waiting.admit(context, context.min(1).into())));
        assert!(!waiting.admit(9999, 1));
        waiting.forget(7);
        assert!(waiting.admit(9999, 1));

        assert_eq!(waiting.take_due(WAIT_FOR - 1, 9), []);
        assert_eq!(waiting.take_due(WAIT_FOR, 9), [0]);
        assert_eq!(waiting.take_due(Ticks::MAX, 2), [1, 2]);
        assert_eq!(waiting.take_due(Ticks::MAX, CAPACITY).len(), CAPACITY - 3);
    }
}
