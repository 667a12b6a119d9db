//! The bytes of `routes.json`. It holds only what routing needs: no other key, tag or metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Write};
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use serin_consul::Instance;
use serin_routemap::feed::MapId;
use serin_routing::routes::{AppRoutes, Backend, Backends, Hold, Origin, Routes};
use serin_routing::rules::{self, Rules};

const FORMAT: u32 = 1;
const BUFFER: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("it is torn or corrupt ({0})")]
    Malformed(#[from] serde_json::Error),
    #[error("it is corrupt (its checksum does not match)")]
    Checksum,
    #[error("it is in format {0}, from a newer serin; this one reads format {FORMAT}")]
    TooNew(u32),
}

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    /// The checksum of the bytes of `routes`.
    crc32: u32,
    #[serde(borrow)]
    routes: &'a RawValue,
}

#[derive(Serialize, Deserialize)]
struct SavedRoutes<Apps = BTreeMap<Arc<str>, SavedApp>> {
    prefix: String,
    epoch: u64,
    sequence: u64,
    apps: Apps,
}

#[derive(Serialize, Deserialize)]
struct SavedApp {
    origin: Origin,
    keys: BTreeMap<String, String>,
    hosts: Vec<String>,
    paths: Vec<String>,
    held: Option<Hold>,
    /// Whether an app that has keys is also exposed by its tag.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    exposed: bool,
    /// The versions that a hold lets serve with fewer instances than `minHealthy`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    below_minimum: BTreeSet<String>,
    /// The serving instances, by version.
    instances: BTreeMap<String, Vec<SavedInstance>>,
}

#[derive(Serialize, Deserialize)]
struct SavedInstance {
    datacenter: String,
    node: String,
    id: String,
    address: String,
    registered_port: u16,
    port: u16,
    weight: u32,
    resolved: Vec<IpAddr>,
    /// When the instance was deregistered, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    deregistered_at: Option<u32>,
    /// The instance's zone, if its version's traffic was staying in one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    zone: Option<String>,
}

/// Keeps each app's JSON, so that a save encodes only the apps that have changed.
#[derive(Default)]
pub(crate) struct Encoder(BTreeMap<Arc<str>, (Weak<AppRoutes>, Box<RawValue>)>);

impl Encoder {
    pub(crate) fn encode(
        &mut self,
        prefix: &str,
        map: MapId,
        routes: &Routes,
        mut out: impl Write,
    ) -> io::Result<()> {
        let mut known = std::mem::take(&mut self.0).into_iter().peekable();
        let encode = |(name, app): (&Arc<str>, &Arc<AppRoutes>)| {
            while known.next_if(|(old, _)| old < name).is_some() {}
            let same = known.next_if(|(_, (old, _))| old.as_ptr() == Arc::as_ptr(app));
            let json = match same {
                Some((_, (_, json))) => json,
                None => to_raw_value(&SavedApp::of(name, app.without_override()))?,
            };
            Ok((name.clone(), (Arc::downgrade(app), json)))
        };
        self.0 = routes.apps.iter().map(encode).collect::<io::Result<_>>()?;

        write!(out, r#"{{"format":{FORMAT},"routes":"#)?;
        let saved = SavedRoutes {
            prefix: prefix.to_owned(),
            epoch: map.epoch,
            sequence: map.sequence,
            apps: &*self,
        };
        let mut summed = BufWriter::with_capacity(BUFFER, Summed(out, crc32fast::Hasher::new()));
        serde_json::to_writer(&mut summed, &saved)?;
        let Summed(mut out, sum) = summed.into_inner()?;
        write!(out, r#","crc32":{}}}"#, sum.finalize())
    }
}

impl Serialize for Encoder {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.iter().map(|(name, (_, json))| (name, json)))
    }
}

struct Summed<W>(W, crc32fast::Hasher);

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|count| self.1.update(&bytes[..*count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Decodes saved routes. Returns `None` if they were saved for another prefix.
pub(crate) fn decode(bytes: &[u8], prefix: &str) -> Result<Option<Routes>, Unusable> {
    let Versioned { format } = serde_json::from_slice(bytes)?;
    if format > FORMAT {
        return Err(Unusable::TooNew(format));
    }
    let Envelope { crc32, routes } = serde_json::from_slice(bytes)?;
    if crc32 != crc32fast::hash(routes.get().as_bytes()) {
        return Err(Unusable::Checksum);
    }
    let saved: SavedRoutes = serde_json::from_str(routes.get())?;
    let restore = |(name, app): (Arc<str>, SavedApp)| (name.clone(), Arc::new(app.restore(&name)));
    Ok((saved.prefix == prefix).then(|| Routes {
        apps: saved.apps.into_iter().map(restore).collect(),
        saved_as: Some(MapId { epoch: saved.epoch, sequence: saved.sequence }),
        prefix: prefix.into(),
        ..Routes::default()
    }))
}

impl SavedApp {
    fn of(name: &str, app: &AppRoutes) -> Self {
        // Failing instances are not saved, so a zone with too many of them would look healthy.
        let preferred = app.balancing(name).preferred;
        let instances = app.backends.iter().map(|(id, backends)| {
            let saved = |it| SavedInstance::of(it, preferred.contains_key(id));
            (id.clone(), backends.serving.iter().map(saved).collect())
        });
        let waived = app.backends.iter().filter(|(_, backends)| backends.minimum_waived);
        Self {
            below_minimum: waived.map(|(id, _)| id.clone()).collect(),
            origin: app.origin,
            keys: app.rules.to_keys(),
            hosts: app.rules.hosts.clone(),
            paths: app.rules.paths.clone(),
            held: app.hold.clone(),
            exposed: app.rules.exposed,
            instances: instances.collect(),
        }
    }

    fn restore(mut self, name: &str) -> AppRoutes {
        let keys = self.keys.into_iter().map(|(key, value)| (key, value.into_bytes())).collect();
        let read = rules::read("", name, &keys, false).rules;
        let exposed = self.exposed || self.origin == Origin::Tag;
        let rules = Rules { hosts: self.hosts, paths: self.paths, exposed, ..read };
        let backends = rules.versions.keys().map(|id| {
            let saved = self.instances.remove(id).unwrap_or_default();
            let serving = saved.into_iter().map(SavedInstance::restore).collect();
            let minimum_waived = self.below_minimum.contains(id);
            (
                id.clone(),
                Arc::new(Backends { minimum_waived, ..Backends::new(serving, Vec::new()) }),
            )
        });
        let backends = backends.collect();
        AppRoutes::restored(rules, self.origin, backends, self.held)
    }
}

impl SavedInstance {
    fn of(backend: &Backend, with_zone: bool) -> Self {
        let Instance { datacenter, node, id, address, port, .. } = &*backend.instance;
        let seconds = |time: SystemTime| {
            time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs().try_into().ok()
        };
        Self {
            datacenter: datacenter.clone(),
            node: node.clone(),
            id: id.clone(),
            address: address.clone(),
            registered_port: *port,
            port: backend.port,
            weight: backend.weight,
            resolved: backend.resolved.clone(),
            deregistered_at: backend.missed_since.and_then(seconds),
            zone: backend.instance.zone().filter(|_| with_zone).map(str::to_owned),
        }
    }

    fn restore(self) -> Backend {
        let time = |seconds: u32| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into());
        let (identity, registered) =
            ([self.datacenter, self.node, self.id], (self.address, self.registered_port));
        Backend {
            missed_since: self.deregistered_at.map(time),
            ..Backend::restored(identity, registered, self.port, self.weight, self.resolved)
        }
        .in_zone(self.zone)
    }
}
