//! The rules of blocking queries: which index to send, and when to pause. This has no I/O and no
//! clock.

use std::ops::Range;
use std::time::Duration;

use crate::backoff::RETRY;
use crate::query::Block;

/// A call that lasted this long did block, so repeating it is not a busy loop.
const BLOCKED: Duration = Duration::from_secs(1);

/// Unrelated writes can wake a watch again and again. After `FREE_WAKEUPS` of them in a row, calls
/// start this far apart. That delays a real change by at most this long.
const WAKEUP_SPACING: Duration = Duration::from_millis(20);
const FREE_WAKEUPS: u32 = 8;

/// A watch's position in Consul's history.
pub(super) struct Cursor {
    wait: Duration,
    rng: fastrand::Rng,
    /// The index to block on, or `None` to read without blocking.
    index: Option<u64>,
    /// The index of the last reply that was accepted.
    latest: u64,
    /// The indexes that were undone when the index last fell, as it does after a snapshot is
    /// restored. A follower may go on serving them for a while.
    undone: Range<u64>,
    /// The digest of the data that the caller has.
    digest: Option<u64>,
    pause: Option<Duration>,
    /// The failures since a blocking call last worked. Plain reads do not reset this, or the watch
    /// would never back off from a server that fails only blocking calls.
    failures: u32,
    /// The calls in a row that returned early, with no new data and no new index.
    early_returns: u32,
    /// The quick replies in a row that changed the index but not the data.
    wakeups: u32,
}

impl Cursor {
    pub(super) fn new(wait: Duration, rng: fastrand::Rng) -> Self {
        Self {
            wait,
            rng,
            index: None,
            latest: 0,
            undone: 0..0,
            digest: None,
            pause: None,
            failures: 0,
            early_returns: 0,
            wakeups: 0,
        }
    }

    /// Returns how the next call blocks, or `None` if it is a plain read.
    pub(super) fn block(&self) -> Option<Block> {
        self.index.map(|index| Block { index, wait: self.wait })
    }

    /// Returns how long to wait before the next call.
    pub(super) fn pause(&self) -> Option<Duration> {
        self.pause
    }

    /// Returns whether no reply has been handled yet.
    pub(super) fn is_new(&self) -> bool {
        self.latest == 0
    }

    pub(super) fn set_wait(&mut self, wait: Duration) {
        self.wait = wait;
    }

    pub(super) fn pause_for(&mut self, pause: Duration) {
        self.pause = self.pause.max(Some(pause));
    }

    /// Makes the next call a plain read, whose data counts as a change.
    pub(super) fn forget(&mut self) {
        (self.index, self.digest) = (None, None);
    }

    /// Returns whether the caller already has the data with this digest.
    pub(super) fn has(&self, digest: u64) -> bool {
        self.digest == Some(digest)
    }

    pub(super) fn is_rewound_by(&self, index: u64) -> bool {
        index.max(1) < self.latest
    }

    /// Resets the count of failures, for a watch that makes no blocking calls.
    pub(super) fn reset_failures(&mut self) {
        self.failures = 0;
    }

    /// Makes the next call a plain read.
    pub(super) fn unblock(&mut self) {
        self.index = None;
    }

    /// Handles the reply to a plain read, which comes from the leader. Returns whether the data
    /// changed.
    pub(super) fn handle_plain_read(&mut self, index: u64, digest: u64) -> bool {
        // Index 0 would never block. A lower index is accepted, because waiting for the old one
        // would miss changes.
        let index = index.max(1);
        if index < self.latest {
            self.undone = index + 1..self.latest.saturating_add(1).max(self.undone.end);
        } else if index > self.latest {
            // The leader has reached a higher index, so the undone indexes may be in use again.
            self.undone = 0..0;
        }
        (self.index, self.latest, self.pause) = (Some(index), index, None);
        self.digest.replace(digest) != Some(digest)
    }

    /// Handles the reply to the call that [`Self::block`] described. Returns whether the data
    /// changed.
    pub(super) fn handle_reply(&mut self, index: u64, digest: u64, took: Duration) -> bool {
        let index = index.max(1);
        let sent = self.index;
        if sent.is_some() && self.undone.contains(&index) {
            self.read_again();
            return false;
        }
        let changed = self.handle_plain_read(index, digest);
        let Some(sent) = sent else { return changed };

        self.failures = 0;
        if changed || took >= WAKEUP_SPACING {
            self.wakeups = 0;
        }
        if changed || took >= BLOCKED {
            self.early_returns = 0;
        }
        if index == sent && took < self.wait {
            // A snapshot restore ends blocked calls with the old data and index.
            self.read_again();
        } else if !changed {
            self.wakeups = self.wakeups.saturating_add(1);
            if self.wakeups > FREE_WAKEUPS {
                self.pause = Some(WAKEUP_SPACING.saturating_sub(took));
            }
        }
        changed
    }

    /// Makes the next call a plain read from the leader: at once the first time, and then with
    /// back-off.
    fn read_again(&mut self) {
        self.index = None;
        self.pause = self.early_returns.checked_sub(1).map(|n| RETRY.delay_with(n, &mut self.rng));
        self.early_returns = self.early_returns.saturating_add(1);
    }

    /// Forgets the index and the data, because the next server to answer may have a different
    /// history.
    pub(super) fn handle_error(&mut self) {
        self.forget();
        self.pause = Some(RETRY.delay_with(self.failures, &mut self.rng));
        self.failures = self.failures.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAIT: Duration = Duration::from_secs(10);
    const QUICK: Duration = Duration::from_millis(1);

    /// Returns a cursor that has read data with digest 0 at `index`.
    fn at(index: u64) -> Cursor {
        let mut cursor = Cursor::new(WAIT, fastrand::Rng::with_seed(1));
        assert_eq!(cursor.block(), None);
        assert!(cursor.handle_reply(index, 0, QUICK));
        cursor
    }

    #[test]
    fn changes_are_never_paced() {
        let mut cursor = at(1);
        for n in 2..1000 {
            assert!(cursor.handle_reply(n, n, QUICK));
            assert_eq!((cursor.index, cursor.pause()), (Some(n), None));
        }
    }

    #[test]
    fn a_lower_index_is_taken_with_its_data() {
        let mut cursor = at(59);
        assert!(cursor.handle_reply(21, 1, WAIT));
        assert_eq!(cursor.index, Some(21));
    }

    #[test]
    fn an_index_that_a_restore_undid_is_accepted_only_from_the_leader() {
        let mut cursor = at(59);
        assert!(cursor.handle_plain_read(21, 1));
        for _ in 0..10 {
            assert!(!cursor.handle_reply(59, 0, QUICK));
            assert_eq!(cursor.block(), None);
            assert!(!cursor.handle_plain_read(21, 1));
        }
        assert!(!cursor.handle_reply(59, 0, QUICK));
        assert!(cursor.pause().unwrap() >= RETRY.max / 2);
        assert!(cursor.handle_plain_read(22, 2));
        assert!(cursor.handle_reply(23, 3, QUICK));
    }

    #[test]
    fn index_zero_still_blocks() {
        assert_eq!(at(0).index, Some(1));
    }

    #[test]
    fn a_wait_that_runs_out_just_blocks_again() {
        let mut cursor = at(5);
        assert!(!cursor.handle_reply(5, 0, WAIT));
        assert_eq!((cursor.index, cursor.pause()), (Some(5), None));
    }

    #[test]
    fn an_early_return_is_read_again_at_once() {
        let mut cursor = at(5);
        assert!(!cursor.handle_reply(5, 0, QUICK));
        assert_eq!((cursor.index, cursor.pause()), (None, None));
    }

    #[test]
    fn a_server_that_never_blocks_is_backed_off_from() {
        let mut cursor = at(0);
        for _ in 0..21 {
            cursor.handle_reply(0, 0, QUICK);
        }
        assert!(cursor.pause().unwrap() >= RETRY.max / 2);
    }

    #[test]
    fn endless_unrelated_writes_are_paced_until_a_change() {
        let mut cursor = at(1);
        for n in 2..20 {
            assert!(!cursor.handle_reply(n, 0, QUICK));
        }
        assert_eq!(cursor.pause(), Some(WAKEUP_SPACING - QUICK));
        assert!(cursor.handle_reply(20, 1, QUICK));
        assert_eq!(cursor.pause(), None);
    }

    #[test]
    fn errors_back_off_to_a_cap_and_recovery_counts_as_a_change() {
        let mut cursor = at(5);
        cursor.handle_error();
        assert!(cursor.pause().unwrap() <= RETRY.first);
        for _ in 0..100 {
            cursor.handle_error();
        }
        assert!((RETRY.max / 2..=RETRY.max).contains(&cursor.pause().unwrap()));
        assert_eq!(cursor.block(), None);
        assert!(cursor.handle_reply(5, 0, QUICK));
        assert_eq!(cursor.pause(), None);
    }
}
