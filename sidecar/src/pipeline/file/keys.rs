//! Reads the file's keys from a tree of objects, or from the array that `consul kv export` prints.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serin_consul::KvEntry;

use super::Error;
use super::json::Json;

/// The nesting limit that bounds the recursion. It is four times what the key layout needs.
const MAX_DEPTH: usize = 16;

/// Each key's value, and where it was written.
#[derive(Default)]
struct Keys<'a>(BTreeMap<String, (Vec<u8>, Json<'a>)>);

/// Returns the keys under `prefix`, sorted.
pub(super) fn read(json: Json<'_>, prefix: &str) -> Result<Vec<KvEntry>, Error> {
    let mut keys = Keys::default();
    if json.is_array() {
        json.items()?.into_iter().try_for_each(|entry| keys.add_exported(entry))?;
    } else {
        for (name, value) in json.members()? {
            let path = name.trim_start_matches('/');
            let path = path.strip_prefix(prefix).unwrap_or(path);
            keys.add_tree(format!("{prefix}{path}"), value, 0)?;
        }
    }
    // Accepting an export of the wrong folder would remove every route.
    if let Some((key, (_, place))) = keys.0.first_key_value()
        && !keys.0.keys().any(|key| key.starts_with(prefix))
    {
        return Err(place.error(format!(
            "{key:?} is not under {prefix:?}, and nor is any other key; check --prefix"
        )));
    }
    let ours = keys.0.into_iter().filter(|(key, _)| key.starts_with(prefix));
    Ok(ours.map(|(key, (value, _))| KvEntry { key, value, modify_index: 0 }).collect())
}

impl<'a> Keys<'a> {
    fn add_tree(&mut self, key: String, json: Json<'a>, depth: usize) -> Result<(), Error> {
        if depth == MAX_DEPTH {
            return Err(json.error("the keys are nested too deeply"));
        }
        if !json.is_object() {
            let items: Vec<_> =
                json.items()?.into_iter().map(Json::text).collect::<Result<_, _>>()?;
            if json.is_array() && items.iter().any(|item| splits(item)) {
                return Err(json.error("an item of this list has a comma; put it in 'quotes'"));
            }
            return self.add(key, items.join(",").into(), json);
        }
        let folder = key.trim_end_matches('/');
        json.members()?.into_iter().try_for_each(|(name, value)| {
            self.add_tree(format!("{folder}/{}", name.trim_start_matches('/')), value, depth + 1)
        })
    }

    /// Adds an exported entry. Only `key` and `value` are read, because the other fields vary with
    /// Consul's version and edition.
    fn add_exported(&mut self, entry: Json<'a>) -> Result<(), Error> {
        let members = entry.members()?;
        let field = |wanted| members.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        let (_, key) = field("key").ok_or_else(|| entry.error("this entry has no \"key\""))?;
        let value = match field("value") {
            Some((_, value)) => STANDARD.decode(value.word()?).map_err(|_| {
                value.error("this value is not base64, as `consul kv export` writes it")
            })?,
            None => Vec::new(),
        };
        self.add(key.text()?, value, *key)
    }

    fn add(&mut self, key: String, value: Vec<u8>, place: Json<'a>) -> Result<(), Error> {
        if let Some((_, first)) = self.0.get(&key) {
            return Err(place.repeats(&key, *first));
        }
        self.0.insert(key, (value, place));
        Ok(())
    }
}

/// Whether a comma-separated list would take this for more than one item.
fn splits(item: &str) -> bool {
    item.contains(',') && !item.trim_start().starts_with(['"', '\''])
}
