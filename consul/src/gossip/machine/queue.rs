//! The queue of messages that are waiting to be gossiped.

use super::wire::MAX_PACKET;

/// Beyond this the least urgent message is dropped. Push/pull makes up for it.
pub(super) const MAX_QUEUED: usize = 1024;
/// The bytes for a compound message's type and count.
const HEADER: usize = 2;
/// The bytes for each part's length.
const PER_PART: usize = 2;

/// What a message is about, with the most urgent first. A message replaces an older one on the same
/// topic.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Topic {
    OwnState,
    OwnIntent,
    State(String),
    Intent(String),
    /// An event or a query, which replaces nothing.
    Other,
}

struct Entry {
    topic: Topic,
    message: Vec<u8>,
    sent: u32,
}

impl Entry {
    fn rank(&self) -> (u8, u32) {
        let class = match self.topic {
            Topic::OwnState | Topic::OwnIntent => 0,
            Topic::State(_) => 1,
            Topic::Intent(_) | Topic::Other => 2,
        };
        (class, self.sent)
    }
}

#[derive(Default)]
pub(super) struct Queue(Vec<Entry>);

impl Queue {
    pub(super) fn push(&mut self, topic: Topic, message: &[u8]) {
        if HEADER + PER_PART + message.len() > MAX_PACKET {
            return;
        }
        if topic != Topic::Other {
            self.0.retain(|entry| entry.topic != topic);
        }
        let entry = Entry { topic, message: message.into(), sent: 0 };
        let at = self.0.partition_point(|other| other.rank() < entry.rank());
        self.0.insert(at, entry);
        self.0.truncate(MAX_QUEUED);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn holds(&self, topic: &Topic) -> bool {
        self.0.iter().any(|entry| entry.topic == *topic)
    }

    pub(super) fn drop_messages_about_others(&mut self) {
        self.0.retain(|entry| matches!(entry.topic, Topic::OwnState | Topic::OwnIntent));
    }

    /// Adds to a packet's `parts` the messages that fit. `size` is the number of members in the
    /// pool.
    pub(super) fn fill(&mut self, parts: &mut Vec<Vec<u8>>, size: usize, retransmit_mult: u32) {
        if self.is_empty() {
            return;
        }
        let mut used = HEADER + parts.iter().map(|part| PER_PART + part.len()).sum::<usize>();
        for entry in &mut self.0 {
            let after = used + PER_PART + entry.message.len();
            if after <= MAX_PACKET && parts.len() < u8::MAX.into() {
                used = after;
                entry.sent += 1;
                parts.push(entry.message.clone());
            }
        }
        let limit = retransmit_mult * (size.max(1).ilog10() + 1);
        self.0.retain(|entry| entry.sent < limit);
        self.0.sort_by_key(Entry::rank);
    }
}
