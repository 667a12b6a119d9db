//! Enforces `maxRequests` across all of a proxy's workers, through the host's shared data.
//!
//! Each worker writes its own count with the time, and not a change of one total. So a worker that
//! dies with requests in flight holds their places only until its count is too old.

use std::collections::BTreeMap;
use std::rc::Rc;

use prost::Message;
use proxy_wasm::hostcalls::{get_shared_data, set_shared_data};

use crate::host;

/// A count that has not been written for this many seconds is ignored.
const EXPIRES_AFTER: u64 = 5;

/// After this many writes have met another worker's, the next tick writes the count instead.
const MAX_WRITES: usize = 8;

#[derive(Message)]
struct Counts {
    #[prost(message, repeated, tag = "1")]
    workers: Vec<Count>,
}

#[derive(Message)]
struct Count {
    #[prost(fixed64, tag = "1")]
    worker: u64,
    #[prost(uint32, tag = "2")]
    in_flight: u32,
    /// The count was written at this time, in seconds since 1970.
    #[prost(uint64, tag = "3")]
    at: u64,
}

#[derive(Default)]
pub(crate) struct Limiter {
    pub(crate) worker: u64,
    /// This worker's requests in flight, for each app that has a limit.
    own: BTreeMap<Rc<str>, u32>,
}

impl Limiter {
    /// Returns whether there was room for one more request. [`Self::release`] must follow if so.
    pub(crate) fn admit(&mut self, app: &Rc<str>, limit: u32) -> bool {
        let own = self.own.entry(app.clone()).or_default();
        let has_room = publish(self.worker, app, *own + 1, limit);
        *own += u32::from(has_room);
        has_room
    }

    pub(crate) fn release(&mut self, app: &str) {
        if let Some(own) = self.own.get_mut(app) {
            *own = own.saturating_sub(1);
            publish(self.worker, app, *own, u32::MAX);
        }
    }

    pub(crate) fn tick(&mut self) {
        self.own.retain(|app, own| publish(self.worker, app, *own, u32::MAX) && *own > 0);
    }
}

/// Writes this worker's count, unless the total would then be over the limit.
fn publish(worker: u64, app: &str, in_flight: u32, limit: u32) -> bool {
    let (key, at) = (format!("serin.in-flight.{app}"), host::now().as_secs());
    for _ in 0..MAX_WRITES {
        let (value, cas) = get_shared_data(&key).unwrap_or_default();
        let mut counts = Counts::decode(&*value.unwrap_or_default()).unwrap_or_default();
        counts.workers.retain(|it| it.worker != worker && it.at.abs_diff(at) <= EXPIRES_AFTER);
        counts.workers.extend((in_flight > 0).then_some(Count { worker, in_flight, at }));
        if counts.workers.iter().map(|it| u64::from(it.in_flight)).sum::<u64>() > limit.into() {
            return false;
        }
        if set_shared_data(&key, Some(&counts.encode_to_vec()), cas).is_ok() {
            break;
        }
    }
    true
}
