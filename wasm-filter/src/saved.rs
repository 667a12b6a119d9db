//! What instances share through the host: a copy of the map, and a counter to number them.

use prost::Message;
use proxy_wasm::hostcalls::{get_shared_data, set_shared_data};
use serin_routemap::feed::MapId;

use crate::map::{BadUpdate, Map};

/// The copy of one feed's map, from which a new instance starts while the sidecar is away.
pub(crate) struct SavedMap {
    map_key: String,
    /// This key holds only the copy's id, so that checking for a newer copy is cheap.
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

    /// Applies the copy, unless it is the one that was last loaded or saved here.
    pub(crate) fn load(&mut self, map: &mut Map) -> Result<(), BadUpdate> {
        let saved = read_id(&self.id_key).filter(|saved| self.checked != Some(*saved));
        let Some(body) = saved.and_then(|_| read(&self.map_key)) else { return Ok(()) };
        self.checked = saved;
        map.load(&body)
    }

    /// Does nothing if another instance has saved this map or a later one.
    pub(crate) fn save(&mut self, map: &Map) {
        let Some(id) = map.router.map().filter(|id| self.checked != Some(*id)) else {
            return;
        };
        self.checked = Some(id);
        let saved = read_id(&self.id_key);
        if saved.is_some_and(|saved| saved.epoch == id.epoch && saved.sequence >= id.sequence) {
            return;
        }
        if map.encode().is_some_and(|body| write(&self.map_key, &body, None)) {
            write(&self.id_key, &id.encode_to_vec(), None);
        }
    }
}

/// Returns a number that no other instance in this proxy has had.
pub(crate) fn instance_number() -> u64 {
    const KEY: &str = "serin.instances";
    let attempt = |_| {
        let (value, cas) = get_shared_data(KEY).ok()?;
        let last = value.and_then(|value| u64::decode(&*value).ok()).unwrap_or(0);
        write(KEY, &(last + 1).encode_to_vec(), cas).then_some(last + 1)
    };
    (0..100).find_map(attempt).unwrap_or(0)
}

fn read(key: &str) -> Option<Vec<u8>> {
    get_shared_data(key).ok()?.0
}

fn read_id(key: &str) -> Option<MapId> {
    MapId::decode(&*read(key)?).ok()
}

fn write(key: &str, value: &[u8], cas: Option<u32>) -> bool {
    set_shared_data(key, Some(value), cas).is_ok()
}
