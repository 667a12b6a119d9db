//! Provides queues between the instances of a plugin.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};

use crate::lock;
use crate::shared::ENTRY_BYTES;

const MAX_QUEUES: usize = 1024;
const MAX_BYTES: usize = 64 << 20;

/// Asks a worker to call [`Vm::deliver_queues`](crate::Vm::deliver_queues) soon. It is called from
/// any thread, and must not do that work itself.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

/// Tells one instance about new items.
pub(crate) struct Inbox {
    /// This counts the new items of each queue.
    arrivals: Mutex<BTreeMap<u32, usize>>,
    wake: Wake,
}

impl Inbox {
    pub(crate) fn new(wake: Wake) -> Arc<Self> {
        Arc::new(Self { arrivals: Mutex::default(), wake })
    }

    pub(crate) fn take(&self) -> BTreeMap<u32, usize> {
        std::mem::take(&mut lock(&self.arrivals))
    }
}

#[derive(Default)]
pub(crate) struct Queues {
    /// A queue's id is its position plus one.
    queues: Vec<Queue>,
    bytes: usize,
}

struct Queue {
    name: Vec<u8>,
    items: VecDeque<Vec<u8>>,
    /// As in Envoy, the instance that registered the queue last is its reader.
    reader: Weak<Inbox>,
}

pub(crate) enum QueueError {
    Unknown,
    Empty,
    Full,
}

impl Queues {
    pub(crate) fn register(&mut self, name: &[u8], reader: &Arc<Inbox>) -> Result<u32, QueueError> {
        let reader = Arc::downgrade(reader);
        if let Some(id) = self.resolve(name) {
            self.queue(id)?.reader = reader;
            return Ok(id);
        }
        if self.queues.len() == MAX_QUEUES || self.bytes + name.len() > MAX_BYTES {
            return Err(QueueError::Full);
        }
        self.bytes += name.len();
        self.queues.push(Queue { name: name.to_vec(), items: VecDeque::new(), reader });
        Ok(self.queues.len() as u32)
    }

    pub(crate) fn resolve(&self, name: &[u8]) -> Option<u32> {
        self.queues.iter().position(|queue| queue.name == name).map(|at| at as u32 + 1)
    }

    pub(crate) fn push(&mut self, id: u32, item: &[u8]) -> Result<(), QueueError> {
        let bytes = self.bytes + ENTRY_BYTES + item.len();
        let queue = self.queue(id)?;
        if bytes > MAX_BYTES {
            return Err(QueueError::Full);
        }
        queue.items.push_back(item.to_vec());
        if let Some(reader) = queue.reader.upgrade() {
            *lock(&reader.arrivals).entry(id).or_default() += 1;
            (reader.wake)();
        }
        self.bytes = bytes;
        Ok(())
    }

    pub(crate) fn pop(&mut self, id: u32) -> Result<Vec<u8>, QueueError> {
        let item = self.queue(id)?.items.pop_front().ok_or(QueueError::Empty)?;
        self.bytes -= ENTRY_BYTES + item.len();
        Ok(item)
    }

    fn queue(&mut self, id: u32) -> Result<&mut Queue, QueueError> {
        self.queues.get_mut((id as usize).wrapping_sub(1)).ok_or(QueueError::Unknown)
    }
}
