//! Stores a member's state across restarts, in `gossip.json`.

use std::fs;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::GossipConfig;
use super::keyring::{Key, Keyring};
use crate::mutex::lock;

const FILE: &str = "gossip.json";
const FORMAT: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    format: u32,
    datacenter: String,
    node_name: String,
    node_id: String,
    /// The keys in base64, the primary one first.
    keys: Vec<String>,
    peers: Vec<SocketAddr>,
    left: bool,
}

pub(super) struct Store {
    path: Option<PathBuf>,
    record: Mutex<Record>,
    /// This lock is held while the file is written.
    written: Mutex<Written>,
}

#[derive(Default)]
struct Written {
    record: Option<Record>,
    failing: bool,
}

impl Store {
    /// Reads the file, and writes nothing yet. An unusable file is ignored, and the first save
    /// renames it.
    pub(super) fn open(config: &GossipConfig) -> Self {
        let path = config.data_dir.as_ref().map(|folder| folder.join(FILE));
        let stored = path.as_deref().and_then(|path| {
            read(path).inspect_err(|cause| tracing::warn!(file = %path.display(), %cause, "ignoring the stored gossip state")).ok()?
        });
        let mut record =
            stored.filter(|stored| stored.datacenter == config.datacenter).unwrap_or_default();
        // A copied folder must not give two names the same ID, which would stop real agents from
        // joining.
        if record.node_name != config.node_name || record.node_id.is_empty() {
            let name = format!("{}/{}", config.datacenter, config.node_name);
            let derived = || Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes()).to_string();
            record.node_id = config.node_id.clone().unwrap_or_else(derived);
        }
        if record.keys.is_empty() {
            record.keys = config.key.iter().chain(&config.more_keys).map(Key::to_base64).collect();
        } else if config.key.as_ref().is_some_and(|key| !record.keys.contains(&key.to_base64())) {
            tracing::warn!(
                "using the keyring in the data folder, which lacks the configured gossip key; \
                 that is right after a rotation, and otherwise delete {FILE}"
            );
        }
        if std::mem::take(&mut record.left) && !config.rejoin_after_leave {
            record.peers.clear();
        }
        record.format = FORMAT;
        (record.datacenter, record.node_name) =
            (config.datacenter.clone(), config.node_name.clone());
        Self { path, record: Mutex::new(record), written: Mutex::default() }
    }

    pub(super) fn node_id(&self) -> String {
        lock(&self.record).node_id.clone()
    }

    pub(super) fn keyring(&self) -> Option<Keyring> {
        let record = lock(&self.record);
        let mut keys = record.keys.iter().filter_map(|key| key.parse().ok());
        let mut keyring = Keyring::new(keys.next()?);
        keys.for_each(|key| keyring.install(key));
        Some(keyring)
    }

    pub(super) fn peers(&self) -> Vec<SocketAddr> {
        lock(&self.record).peers.clone()
    }

    pub(super) fn set_keyring(&self, keyring: &Keyring) {
        lock(&self.record).keys = keyring.keys().iter().map(Key::to_base64).collect();
    }

    /// Stores the peers unless the list is empty, and returns whether they changed.
    pub(super) fn set_peers(&self, peers: Vec<SocketAddr>) -> bool {
        let mut record = lock(&self.record);
        !peers.is_empty() && std::mem::replace(&mut record.peers, peers) != record.peers
    }

    pub(super) fn set_left(&self) {
        lock(&self.record).left = true;
    }

    /// Blocks until the record is on disk. A failure is only logged, because gossip works without
    /// the file.
    pub(super) fn save(&self) {
        let Some(path) = &self.path else { return };
        let mut written = lock(&self.written);
        let record = lock(&self.record).clone();
        if written.record.as_ref() == Some(&record) {
            return;
        }
        match write(path, &record) {
            Ok(()) => *written = Written { record: Some(record), failing: false },
            Err(_) if written.failing => {}
            Err(error) => {
                written.failing = true;
                tracing::warn!(file = %path.display(), %error, "cannot write to the data folder; a restart will forget peers and rotated keys");
            }
        }
    }
}

fn read(path: &Path) -> io::Result<Option<Record>> {
    let bytes = match fs::read(path) {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            return Ok(None);
        }
        outcome => outcome?,
    };
    // The parser's own message could quote a key.
    let record: Record =
        serde_json::from_slice(&bytes).map_err(|_| io::Error::other("it is damaged"))?;
    if record.format != FORMAT {
        return Err(io::Error::other(format!(
            "it has format {}, and this serin reads {FORMAT}",
            record.format
        )));
    }
    if record.keys.iter().any(|key| key.parse::<Key>().is_err()) {
        return Err(io::Error::other("a key in it is damaged"));
    }
    Ok(Some(record))
}

fn write(path: &Path, record: &Record) -> io::Result<()> {
    // An unusable file is kept, because it may hold the only copy of a key.
    if read(path).is_err() {
        fs::rename(path, path.with_added_extension("unusable"))?;
    }
    let json = serde_json::to_vec_pretty(record)?;
    serin_util::replace::state_file(path, |file| file.write_all(&json))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn key(byte: u8) -> Key {
        Key::new(&[byte; 16]).unwrap()
    }

    fn config(folder: &Path) -> GossipConfig {
        GossipConfig {
            node_name: "one".into(),
            datacenter: "dc1".into(),
            node_id: None,
            bind: ([127, 0, 0, 1], 0).into(),
            advertise: None,
            key: Some(key(1)),
            more_keys: Vec::new(),
            data_dir: Some(folder.to_owned()),
            rejoin_after_leave: false,
            join: Vec::new(),
        }
    }

    #[test]
    fn format_1_opens() {
        let folder = tempfile::tempdir().unwrap();
        let text = r#"{"format": 1, "datacenter": "dc1", "node_name": "one", "node_id": "stored",
            "keys": ["AgICAgICAgICAgICAgICAg=="], "peers": ["[::1]:8301"], "left": true}"#;
        fs::write(folder.path().join(FILE), text).unwrap();

        let store =
            Store::open(&GossipConfig { rejoin_after_leave: true, ..config(folder.path()) });
        assert_eq!(
            (store.node_id(), store.keyring()),
            ("stored".into(), Some(Keyring::new(key(2))))
        );
        assert_eq!(store.peers(), ["[::1]:8301".parse().unwrap()]);
        assert_eq!(Store::open(&config(folder.path())).peers(), []);

        let renamed =
            Store::open(&GossipConfig { node_name: "two".into(), ..config(folder.path()) });
        assert_eq!(renamed.node_id().len(), 36);
    }

    #[test]
    fn an_unusable_file_is_set_aside_and_the_new_one_is_private() {
        for text in ["{\"format\": 1, \"ke", "{\"format\": 2}"] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join(FILE);
            fs::write(&path, text).unwrap();
            let store = Store::open(&config(folder.path()));
            store.set_keyring(&Keyring::new(key(3)));
            store.save();
            assert_eq!(fs::read_to_string(path.with_added_extension("unusable")).unwrap(), text);
            assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
            assert_eq!(Store::open(&config(folder.path())).keyring(), store.keyring());
        }
    }
}
