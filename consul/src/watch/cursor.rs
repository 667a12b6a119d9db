//! The rules of blocking queries: which index to send, and when to pause. No I/O, no clock.

use std::ops::Range;
use std::time::Duration;

use crate::backoff::RETRY;
use crate::query::Block;

/// A call that lasted this long did block, so repeating it is no busy loop.
const BLOCKED: Duration = Duration::from_secs(1);

/// Unrelated writes can wake a watch without end. After `FREE_WAKEUPS` of those in a row,
/// calls start this far apart, which is also the most that it can delay a real change.
const WAKEUP_SPACING: Duration = Duration::from_millis(20);
const FREE_WAKEUPS: u32 = 8;

/// A watch's place in Consul's history.
pub(super) struct Cursor {
    wait: Duration,
    rng: fastrand::Rng,
    /// The index to block on; none to read at once.
    index: Option<u64>,
    /// The index of the last reply that was believed.
    latest: u64,
    /// The indexes that the last rewind undid. A follower may go on serving them for a while.
    undone: Range<u64>,
    /// The digest of what the caller has.
    digest: Option<u64>,
    pause: Option<Duration>,
    /// Failures since a blocking call last worked. Plain reads do not clear it, or a
    /// server that fails only blocking calls would never be backed off from.
    failures: u32,
    /// Early returns in a row that brought nothing, not even an index.
    early_returns: u32,
    /// Quick replies in a row that moved the index but not the data.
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

    /// How the next call blocks, if it does.
    pub(super) fn block(&self) -> Option<Block> {
        self.index.map(|index| Block { index, wait: self.wait })
    }

    /// How long to wait before the next call.
    pub(super) fn pause(&self) -> Option<Duration> {
        self.pause
    }

    /// Whether the caller has this data.
    pub(super) fn has(&self, digest: u64) -> bool {
        self.digest == Some(digest)
    }

    pub(super) fn is_rewound_by(&self, index: u64) -> bool {
        index.max(1) < self.latest
    }

    /// Ends a run of failures, for a watch that makes no blocking calls.
    pub(super) fn forgive(&mut self) {
        self.failures = 0;
    }

    /// Makes the next call a plain read.
    pub(super) fn unblock(&mut self) {
        self.index = None;
    }

    /// Takes the reply to a plain read, which is the leader's. True if its data is news.
    pub(super) fn handle_fresh(&mut self, index: u64, digest: u64) -> bool {
        // Index 0 would never block. A lower index is taken as it is: waiting for the old
        // one would sleep through changes.
        let index = index.max(1);
        if index < self.latest {
            self.undone = index + 1..self.latest.saturating_add(1).max(self.undone.end);
        } else if index > self.latest {
            // The leader itself has moved on.
            self.undone = 0..0;
        }
        (self.index, self.latest, self.pause) = (Some(index), index, None);
        self.digest.replace(digest) != Some(digest)
    }

    /// Takes the reply to the call that [`Self::block`] described. True if its data is news.
    pub(super) fn handle_reply(&mut self, index: u64, digest: u64, took: Duration) -> bool {
        let index = index.max(1);
        let sent = self.index;
        if sent.is_some() && self.undone.contains(&index) {
            self.read_again();
            return false;
        }
        let changed = self.handle_fresh(index, digest);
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

    /// Asks the leader: at once the first time, then ever more slowly.
    fn read_again(&mut self) {
        self.index = None;
        self.pause = self.early_returns.checked_sub(1).map(|n| RETRY.after(n, &mut self.rng));
        self.early_returns = self.early_returns.saturating_add(1);
    }

    /// Starts over, since whoever answers next may have another history.
    pub(super) fn handle_error(&mut self) {
        self.index = None;
        self.digest = None;
        self.pause = Some(RETRY.after(self.failures, &mut self.rng));
        self.failures = self.failures.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAIT: Duration = Duration::from_secs(10);
    const QUICK: Duration = Duration::from_millis(1);

    /// A cursor that has read data with digest 0 at `index`.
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
    fn what_a_restore_undid_returns_only_on_the_leaders_word() {
        let mut cursor = at(59);
        assert!(cursor.handle_fresh(21, 1));
        for _ in 0..10 {
            assert!(!cursor.handle_reply(59, 0, QUICK));
            assert_eq!(cursor.block(), None);
            assert!(!cursor.handle_fresh(21, 1));
        }
        assert!(!cursor.handle_reply(59, 0, QUICK));
        assert!(cursor.pause().unwrap() >= RETRY.max / 2);
        assert!(cursor.handle_fresh(22, 2));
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
    fn errors_back_off_to_a_cap_and_recovery_is_news() {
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
