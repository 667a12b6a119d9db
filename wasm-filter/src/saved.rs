//! What instances share through the host: a copy of the map, and a counter to number them.

use prost::Message;
use proxy_wasm::hostcalls::{get_shared_data, set_shared_data};
use serin_routemap::Router;
use serin_routemap::feed::{MapId, Update};

/// The copy of one feed's map, from which a new instance starts while the sidecar is away.
pub(crate) struct SavedMap {
    map_key: String,
    /// Holds only the copy's id, so that learning that it is current costs little.
    id_key: String,
    checked: Option<MapId>,
}

impl SavedMap {
    pub(crate) fn new(feed: &str) -> Self {
        Self {
            map_key: format!("serin.map.{feed}"),
            id_key: format!("serin.map-id.{feed}"),
            checked: None,
        }
    }

    /// The copy, unless it is the one that was last loaded or saved here.
    pub(crate) fn load(&mut self) -> Option<Update> {
        read::<MapId>(&self.id_key).filter(|saved| self.checked != Some(*saved))?;
        let update: Update = read(&self.map_key)?;
        self.checked = Some(update.map);
        Some(update)
    }

    /// Does nothing if another instance has saved this map or a later one.
    pub(crate) fn save(&mut self, router: &Router) {
        let Some(map) = router.map().filter(|map| self.checked != Some(*map)) else {
            return;
        };
        self.checked = Some(map);
        let saved = read::<MapId>(&self.id_key);
        if saved.is_some_and(|saved| saved.epoch == map.epoch && saved.sequence >= map.sequence) {
            return;
        }
        if router.to_update().is_some_and(|update| write(&self.map_key, &update, None)) {
            write(&self.id_key, &map, None);
        }
    }
}

/// A number that no other instance in this proxy has had.
pub(crate) fn instance_number() -> u64 {
    const KEY: &str = "serin.instances";
    let attempt = |_| {
        let (value, cas) = get_shared_data(KEY).ok()?;
        let last = value.and_then(|value| u64::decode(&*value).ok()).unwrap_or(0);
        write(KEY, &(last + 1), cas).then_some(last + 1)
    };
    (0..100).find_map(attempt).unwrap_or(0)
}

fn read<M: Message + Default>(key: &str) -> Option<M> {
    M::decode(&*get_shared_data(key).ok()?.0?).ok()
}

fn write(key: &str, message: &impl Message, cas: Option<u32>) -> bool {
    set_shared_data(key, Some(&message.encode_to_vec()), cas).is_ok()
}
