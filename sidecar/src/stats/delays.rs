//! How long maps take from being published to being applied.

use std::collections::VecDeque;
use std::time::Instant;

use serin_routemap::feed::{Counts, MapId};

const KEPT: usize = 256;

#[derive(Default)]
pub(crate) struct Delays {
    /// The recently published maps and their publication times, oldest first.
    published: VecDeque<(MapId, Instant)>,
    pub(crate) histogram: Counts,
}

impl Delays {
    pub(crate) fn published(&mut self, map: MapId, now: Instant) {
        if self.published.back().is_none_or(|(last, _)| *last != map) {
            self.published.push_back((map, now));
        }
        if self.published.len() > KEPT {
            self.published.pop_front();
        }
    }

    /// Records a worker's move to a new map, timed from the first change that it lacked.
    pub(crate) fn applied(&mut self, from: MapId, to: MapId, now: Instant) {
        let lacked =
            |(map, _): &&(MapId, Instant)| map.epoch == from.epoch && map.sequence > from.sequence;
        if let Some((_, at)) = self.published.iter().find(lacked).filter(|_| from != to) {
            self.histogram.record(now - *at, false, 0);
        }
    }
}
