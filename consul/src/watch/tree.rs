//! Follows a folder of folders of keys, at a cost that follows what changes.
//!
//! Consul sends a whole prefix at each change, and again whenever a wait runs out. So a larger tree
//! waits long, and leaves it to a watch of one key to notice a deleted parent. The largest blocks on
//! the names of its folders, and then searches for the folders whose index has risen.

mod mirror;
mod search;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use self::mirror::{Filter, Mirror};
use self::search::Outcome;
use super::Watch;
use crate::error::Error;
use crate::query::{LONG_WAIT, Query, SHORT_WAIT};
use crate::records::KvEntry;

/// Up to this many keys cost little more to send again than the watch of one key does.
const FEW_KEYS: usize = 50;

/// Up to this many keys arrive sooner than a search would end.
const MANY_KEYS: usize = 1000;

/// After this many searches in a row that writes have overtaken, the whole tree is read.
const MAX_SEARCHES: usize = 3;

/// This bounds the rate of whole reads if one key keeps vanishing.
const SENTINEL_DELAY: Duration = Duration::from_secs(1);

/// Follows the keys in a folder. Each result is the state of the keys at one index.
pub struct TreeWatch {
    prefix: String,
    filter: Option<Filter>,
    whole: Watch<Vec<KvEntry>>,
    /// This is taken for the length of a step, so that a failed or cancelled one leads to a whole read.
    large: Option<LargeTree>,
    /// A key, and the task that ends when the key can no longer be read.
    sentinel: Option<(String, JoinSet<()>)>,
}

struct LargeTree {
    mirror: Mirror,
    folders: Watch<Vec<String>>,
}

impl TreeWatch {
    pub(crate) fn new(whole: Watch<Vec<KvEntry>>, prefix: String) -> Self {
        Self { prefix, filter: None, whole, large: None, sentinel: None }
    }

    /// Leaves out all but the keys in the folders whose names `is_wanted` accepts, such as `web`.
    #[must_use]
    pub fn only(self, is_wanted: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        let start = self.prefix.len();
        let accepts = move |key: &str| {
            key.get(start..)
                .and_then(|it| it.split_once('/'))
                .is_some_and(|(name, _)| is_wanted(name))
        };
        Self { filter: Some(Arc::new(accepts)), ..self }
    }

    /// Like [`Watch::next`], but it may return the same keys twice in a row.
    pub async fn next(&mut self) -> Result<Vec<KvEntry>, Error> {
        loop {
            let Self { whole, large, sentinel, .. } = self;
            let vanished = async {
                match sentinel {
                    Some((_, task)) => drop(task.join_next().await),
                    None => std::future::pending().await,
                }
            };
            if let Some(mut tree) = large.take() {
                let is_current = tokio::select! {
                    is_current = tree.advance() => is_current?,
                    () = vanished => false,
                };
                if is_current {
                    let keys = self.large.insert(tree).mirror.keys().to_vec();
                    self.keep_sentinel(&keys);
                    return Ok(keys);
                }
                self.sentinel = None;
                continue;
            }
            tokio::select! {
                outcome = whole.step() => if let (reading, true) = outcome? {
                    return Ok(self.adopt(reading.data, reading.index));
                },
                () = vanished => {
                    self.sentinel = None;
                    self.whole.cursor.forget();
                }
            }
        }
    }

    /// Chooses how to follow a tree of this size, and returns its wanted keys.
    fn adopt(&mut self, mut keys: Vec<KvEntry>, index: u64) -> Vec<KvEntry> {
        let count = keys.len();
        self.whole.set_wait(if count > FEW_KEYS { LONG_WAIT } else { SHORT_WAIT });
        if let Some(filter) = &self.filter {
            keys.retain(|entry| filter(&entry.key));
        }
        self.keep_sentinel(if count > FEW_KEYS { &keys } else { &[] });
        if count > MANY_KEYS {
            let query = Query::Folders { prefix: self.prefix.clone() };
            let folders = Watch::new(self.whole.source.reader.clone(), query);
            let mirror = Mirror::new(self.prefix.clone(), self.filter.clone(), keys.clone(), index);
            self.large = Some(LargeTree { mirror, folders });
            self.whole.cursor.forget();
        }
        keys
    }

    fn keep_sentinel(&mut self, keys: &[KvEntry]) {
        let exists = |(key, _): &(String, _)| keys.binary_search_by(|it| it.key.cmp(key)).is_ok();
        if self.sentinel.as_ref().is_some_and(exists) {
            return;
        }
        // The watch is of a prefix, so a key that starts others would bring those too.
        let is_alone = |pair: &&[KvEntry; 2]| !pair[1].key.starts_with(&pair[0].key);
        let alone =
            keys.array_windows().filter(is_alone).map(|[entry, _]| entry).chain(keys.last());
        self.sentinel = alone.min_by_key(|entry| entry.value.len()).map(|entry| {
            let query = Query::Keys { prefix: entry.key.clone() };
            let watch = Watch::new(self.whole.source.reader.for_query(query.clone()), query);
            let mut task = JoinSet::new();
            task.spawn(until_unreadable(watch));
            (entry.key.clone(), task)
        });
    }
}

impl LargeTree {
    /// Waits for a change of the wanted keys. Returns `false` if only a whole read can show it.
    async fn advance(&mut self) -> Result<bool, Error> {
        let mut searches = 0;
        while searches < MAX_SEARCHES {
            let is_first = self.folders.cursor.is_new();
            let (listing, _) = self.folders.step().await?;
            // A plain read follows a restore, after which indexes prove nothing.
            if !listing.blocked && !is_first {
                break;
            }
            let reader = &self.folders.source.reader;
            match search::run(reader, &mut self.mirror, &listing.data, listing.index).await? {
                Outcome::Changed => return Ok(true),
                Outcome::Unchanged => searches = 0,
                Outcome::Overtaken => searches += 1,
                Outcome::Unexplained => break,
            }
        }
        Ok(false)
    }
}

/// Other errors are left to the watch of the tree, which meets them too.
async fn until_unreadable(mut watch: Watch<Vec<KvEntry>>) {
    sleep(SENTINEL_DELAY).await;
    loop {
        match watch.next().await {
            Ok(keys) if keys.is_empty() => return,
            Err(Error::Denied { .. } | Error::Hidden { .. }) => return,
            Ok(_) | Err(_) => {}
        }
    }
}

impl fmt::Debug for TreeWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TreeWatch").field(&self.prefix).finish()
    }
}
