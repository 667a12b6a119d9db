//! Finds and reads the parts of a tree that have changed.
//!
//! A listing of names has the index of all keys under its prefix. So the search lists ever longer
//! prefixes, follows those whose index has risen, and reads them once they are small.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::mirror::Mirror;
use crate::error::Error;
use crate::query::{Block, Query, Reply};
use crate::records::KvEntry;
use crate::transport::Data;
use crate::watch::Reader;

/// A prefix with at most this many folders is read, and not split further.
const FEW_FOLDERS: usize = 16;

/// Over HTTP, each read in flight takes a connection.
const MAX_READS_IN_FLIGHT: usize = 8;

/// With more changed parts than this, one whole read costs less.
const MAX_PARTS: usize = 32;

pub(super) enum Outcome {
    Changed,
    Unchanged,
    /// A later write was seen, so the parts may not be of one moment.
    Overtaken,
    /// Only a whole read can show what has happened.
    Unexplained,
}

/// Brings the mirror up to `index`, at which the tree had these `names`. It changes the mirror only
/// if it succeeds.
pub(super) async fn run(
    reader: &Reader,
    mirror: &mut Mirror,
    names: &[String],
    index: u64,
) -> Result<Outcome, Error> {
    if index < mirror.index || !mirror.has_names(names) {
        return Ok(Outcome::Unexplained);
    } else if index == mirror.index {
        return Ok(Outcome::Unchanged);
    }
    // A follower that lacked a write would hide a change, so the leader answers unless one has shown
    // that it has them all.
    let follower = reader.follower_at(index);
    let block = follower.as_ref().map(|_| Block::at_least(0));

    let (mut prefixes, mut changed, mut latest) = (mirror.split(&mirror.prefix), Vec::new(), 0);
    while !prefixes.is_empty() {
        let query = |prefix| Query::Folders { prefix };
        for (prefix, listing) in
            read_all::<Vec<String>>(reader, std::mem::take(&mut prefixes), query, block).await?
        {
            let keys = mirror.keys_under(&prefix);
            latest = latest.max(listing.index);
            if keys.iter().any(|entry| entry.modify_index > listing.index) {
                return Ok(Outcome::Unexplained);
            } else if listing.index <= mirror.index {
                continue;
            } else if prefix.ends_with('/') || listing.data.len() <= FEW_FOLDERS {
                changed.push(prefix);
            } else {
                prefixes.extend(mirror.split(&prefix));
            }
        }
        if latest > index {
            return Ok(Outcome::Overtaken);
        }
    }
    if changed.len() > MAX_PARTS || (latest < index && mirror.wants_all()) {
        return Ok(Outcome::Unexplained);
    }

    let query = |prefix| Query::Keys { prefix };
    let parts = read_all::<Vec<KvEntry>>(reader, changed, query, block).await?;
    // Only the whole read's check can tell a deleted key from one that ACLs hide. An old Consul does
    // not say that it hid any, but a part that was listed should not be empty.
    let may_be_hidden = |(prefix, part): &(String, Reply<Vec<KvEntry>>)| {
        let is_gone =
            |old: &KvEntry| part.data.binary_search_by(|it| it.key.cmp(&old.key)).is_err();
        (part.filtered || part.data.is_empty()) && mirror.keys_under(prefix).iter().any(is_gone)
    };
    if parts.iter().any(may_be_hidden)
        || (follower.is_some() && follower != reader.follower_at(index))
    {
        return Ok(Outcome::Unexplained);
    } else if parts.iter().any(|(_, part)| part.index > index) {
        return Ok(Outcome::Overtaken);
    }
    mirror.index = index;
    let changes = parts.into_iter().map(|(prefix, part)| mirror.replace(&prefix, part.data));
    Ok(if changes.filter(|has_changed| *has_changed).count() > 0 {
        Outcome::Changed
    } else {
        Outcome::Unchanged
    })
}

async fn read_all<T: Data>(
    reader: &Reader,
    prefixes: Vec<String>,
    query: fn(String) -> Query,
    block: Option<Block>,
) -> Result<Vec<(String, Reply<T>)>, Error> {
    let read = |prefix: String| async move {
        let reply = reader.read(&query(prefix.clone()), block).await?;
        Ok((prefix, reply))
    };
    stream::iter(prefixes).map(read).buffer_unordered(MAX_READS_IN_FLIGHT).try_collect().await
}
