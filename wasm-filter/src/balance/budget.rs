//! Limits a version's retries to a part of its requests, so that they cannot multiply an outage.

/// The budget is kept in fifths of a retry, and each request earns one.
const RETRY: i32 = 5;

/// This much can be saved up, which covers the failures before an ejection.
const RESERVE: i32 = 50 * RETRY;

/// Each tick earns this much, so that a version with little traffic may always retry.
const EACH_TICK: i32 = RETRY;

pub(super) struct Budget(i32);

impl Budget {
    pub(super) fn new() -> Self {
        Self(RESERVE)
    }

    /// Counts a new request, and returns whether it may be retried.
    pub(super) fn admit(&mut self) -> bool {
        self.earn(1);
        self.0 >= RETRY
    }

    /// Retries are known only once a request ends, so the budget can be overdrawn.
    pub(super) fn spend(&mut self, retries: u8) {
        self.0 = (self.0 - i32::from(retries) * RETRY).max(-RESERVE);
    }

    pub(super) fn tick(&mut self) {
        self.earn(EACH_TICK);
    }

    fn earn(&mut self, amount: i32) {
        self.0 = (self.0 + amount).min(RESERVE);
    }
}
