//! Answers 504 for a request whose instance has not begun its response in time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proxy_wasm::hostcalls::set_effective_context;
use serin_routemap::host::property::UPSTREAM_ATTEMPTS;
use serin_routemap::host::property::envoy::UPSTREAM_LOCAL_ADDRESS;

use crate::ticks::STAY_FINE_FOR;
use crate::{Ticks, host, raw};

struct Deadline {
    due: Duration,
    timeout: Duration,
    /// The time runs for this attempt. It is `None` while there is no connection.
    attempt: Option<u64>,
}

#[derive(Default)]
pub(super) struct Deadlines {
    by_context: BTreeMap<u32, Deadline>,
    by_time: BTreeSet<(Duration, u32)>,
    needed_until: Ticks,
}

impl Deadlines {
    pub(super) fn add(&mut self, context: u32, started: Duration, timeout: Duration, now: Ticks) {
        self.insert(context, Deadline { due: started + timeout, timeout, attempt: Some(1) });
        self.needed_until = now + STAY_FINE_FOR;
    }

    pub(super) fn remove(&mut self, context: u32) {
        self.take(context);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_context.is_empty()
    }

    pub(super) fn were_needed_lately(&self, now: Ticks) -> bool {
        !self.is_empty() || now < self.needed_until
    }

    /// Answers each overdue request. `root` is the effective context.
    pub(super) fn enforce(&mut self, now: Duration, root: u32) {
        while let Some(&(_, context)) = self.by_time.first().filter(|(due, _)| *due <= now) {
            let Some(deadline) = self.take(context) else { return };
            if set_effective_context(context).is_err() {
                continue;
            }
            // As in the other proxies, connecting has a limit of its own and a retry starts afresh.
            let attempt = raw::property(UPSTREAM_LOCAL_ADDRESS)
                .map(|_| host::number_property(UPSTREAM_ATTEMPTS).unwrap_or(1));
            if attempt.is_some() && attempt == deadline.attempt {
                host::refuse(504, "the instance did not respond in time");
            } else {
                self.insert(context, Deadline { due: now + deadline.timeout, attempt, ..deadline });
            }
            let _ = set_effective_context(root);
        }
    }

    fn insert(&mut self, context: u32, deadline: Deadline) {
        self.by_time.insert((deadline.due, context));
        self.by_context.insert(context, deadline);
    }

    fn take(&mut self, context: u32) -> Option<Deadline> {
        let deadline = self.by_context.remove(&context)?;
        self.by_time.remove(&(deadline.due, context));
        Some(deadline)
    }
}
