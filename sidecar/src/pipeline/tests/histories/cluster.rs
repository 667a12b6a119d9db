//! What Consul and DNS say of the app `shop`, and the steps that change it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serin_consul::{Health, Instance, KvEntry};

use super::rig::Served;
use crate::pipeline::tests::instance;

pub(super) const VERSIONS: [&str; 3] = ["v1", "v2", "v3"];
/// The version labels that instances may have. The last one has no keys.
const LABELS: [&str; 4] = ["v1", "v2", "v3", "v9"];
const SLOTS: usize = 5;
const TYPO: &str = "ture";

/// The host name that the first slot is registered with.
pub(super) const HOST_NAME: &str = "first.example";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Disk {
    Fresh,
    /// The given number of most recent saves were lost.
    Old(usize),
    Empty,
}

#[derive(Debug)]
pub(super) enum Step {
    SetHealth(usize, Health),
    Relabel(usize, &'static str),
    /// Another service, routed or not, may get the address in the same step.
    Deregister(usize, Option<&'static str>),
    GiveAway(usize, &'static str),
    Register(usize, &'static str),
    Set(String, &'static str),
    /// All the weight goes to one version.
    Promote(&'static str),
    /// The weights are rolled back as `serin rollout abort` does it.
    RollBack,
    Spoil(&'static str),
    Mend,
    ToggleAllKeys,
    ToggleDns,
    Pass(u64),
    Restart {
        disk: Disk,
        consul_is_late: bool,
    },
}

#[derive(Debug)]
pub(super) struct Slot {
    pub(super) label: &'static str,
    pub(super) health: Health,
    gone_at: Option<u64>,
    given_to: Option<&'static str>,
}

#[derive(Debug)]
pub(super) struct Cluster {
    slots: Vec<Slot>,
    labels_are_tags: bool,
    keys: BTreeMap<String, &'static str>,
    has_keys: bool,
    pub(super) dns_answers: bool,
    pub(super) seconds: u64,
}

fn key(version: &str, name: &str) -> String {
    format!("versions/{version}/{name}")
}

fn ip(slot: usize) -> String {
    format!("192.0.2.{slot}")
}

impl Cluster {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let slot = |at: usize| Slot {
            label: VERSIONS[at % 2],
            health: Health::Passing,
            gone_at: None,
            given_to: None,
        };
        let weights =
            rng.choice([["100", "0", "0"], ["90", "10", "0"], ["0", "100", "0"]]).unwrap();
        Self {
            slots: (0..SLOTS).take(rng.usize(2..=SLOTS)).map(slot).collect(),
            labels_are_tags: rng.bool(),
            keys: VERSIONS.iter().map(|id| key(id, "weight")).zip(weights).collect(),
            has_keys: true,
            dns_answers: true,
            seconds: 0,
        }
    }

    pub(super) fn draw(&self, rng: &mut Rng) -> Step {
        let (at, version) = (rng.usize(..self.slots.len()), rng.choice(VERSIONS).unwrap());
        let (label, other) =
            (rng.choice(LABELS).unwrap(), rng.choice(["blog", "payroll"]).unwrap());
        let healths = [Health::Passing, Health::Critical, Health::Critical, Health::Maintenance];
        let switch = rng.choice(["true", "false", "false"]).unwrap();
        let (slot, can_be_given) = (&self.slots[at], at > 0);
        match rng.u8(..30) {
            0..7 if slot.gone_at.is_some() && can_be_given && rng.bool() => {
                Step::GiveAway(at, other)
            }
            0..7 if slot.gone_at.is_some() => Step::Register(at, label),
            0..3 => Step::SetHealth(at, rng.choice(healths).unwrap()),
            3..5 => Step::Relabel(at, label),
            5..7 => Step::Deregister(at, Some(other).filter(|_| can_be_given && rng.bool())),
            7..10 => Step::Relabel(at, label),
            10..12 => Step::Set(key(version, "weight"), rng.choice(["0", "10"]).unwrap()),
            12..14 => Step::Set(key(version, "disabled"), switch),
            14 => Step::Set(key(version, "minHealthy"), rng.choice(["1", "2"]).unwrap()),
            15 => Step::Set("disabled".into(), switch),
            16 | 17 => Step::Promote(version),
            18 => Step::RollBack,
            19 | 20 => {
                let keys = [
                    "stripPath",
                    "versions/v1/weight",
                    "versions/v2/disabled",
                    "versions/v3/minHealthy",
                ];
                Step::Spoil(rng.choice(keys).unwrap())
            }
            21 => Step::Mend,
            22 => Step::ToggleAllKeys,
            23 => Step::ToggleDns,
            24 | 25 => Step::Pass(rng.choice([10, 40, 700]).unwrap()),
            _ => {
                let disk = [Disk::Fresh, Disk::Old(rng.usize(1..6)), Disk::Empty][rng.usize(..3)];
                Step::Restart { disk, consul_is_late: rng.bool() }
            }
        }
    }

    pub(super) fn take(&mut self, step: &Step) {
        match *step {
            Step::SetHealth(at, health) => self.slots[at].health = health,
            Step::Relabel(at, label) => self.slots[at].label = label,
            Step::Deregister(at, given_to) => {
                (self.slots[at].gone_at, self.slots[at].given_to) = (Some(self.seconds), given_to)
            }
            Step::GiveAway(at, service) => self.slots[at].given_to = Some(service),
            Step::Register(at, label) => {
                self.slots[at] =
                    Slot { label, health: Health::Passing, gone_at: None, given_to: None }
            }
            Step::Set(ref key, value) => _ = self.keys.insert(key.clone(), value),
            Step::Promote(version) => self.give_all_weight_to(version),
            Step::RollBack => {
                self.give_all_weight_to(VERSIONS[0]);
                self.keys.insert(key(VERSIONS[1], "disabled"), "true");
            }
            Step::Spoil(key) => _ = self.keys.insert(key.into(), TYPO),
            Step::Mend => self.keys.retain(|key, value| {
                let is_good = *value != TYPO;
                *value = if is_good { *value } else { "0" };
                is_good || key.ends_with("weight")
            }),
            Step::ToggleAllKeys => self.has_keys ^= true,
            Step::ToggleDns => self.dns_answers ^= true,
            Step::Pass(seconds) => self.seconds += seconds,
            Step::Restart { .. } => {}
        }
    }

    fn give_all_weight_to(&mut self, version: &str) {
        self.keys.extend(
            VERSIONS.map(|id| (key(id, "weight"), if id == version { "100" } else { "0" })),
        );
    }

    fn value(&self, key: &str) -> Option<&str> {
        self.keys.get(key).copied().filter(|_| self.has_keys)
    }

    /// Returns the keys of `shop` and `blog`. The service `payroll` has none, so it is not routed.
    pub(super) fn entries(&self) -> Vec<KvEntry> {
        let own = self.keys.iter().map(|(key, value)| (format!("shop/{key}"), *value));
        let all = own.chain([("blog/versions/all/weight".into(), "1")]).filter(|_| self.has_keys);
        all.map(|(key, value)| KvEntry { key, value: value.into(), modify_index: 1 }).collect()
    }

    pub(super) fn instances(&self, service: &str) -> Vec<Instance> {
        let listed = self.slots.iter().enumerate().filter(|(_, slot)| {
            slot.given_to.or(slot.gone_at.is_none().then_some("shop")) == Some(service)
        });
        let describe = |(at, slot): (usize, &Slot)| {
            let address = if at == 0 { HOST_NAME.to_owned() } else { ip(at) };
            let mut instance =
                instance(&format!("node-{at}"), &format!("{service}-{at}"), &address);
            instance.health = if slot.given_to.is_some() { Health::Passing } else { slot.health };
            if self.labels_are_tags {
                instance.tags.push(slot.label.into());
            } else {
                instance.meta.insert("version".into(), slot.label.into());
            }
            instance
        };
        listed.map(describe).collect()
    }

    fn slot(&self, address: &str) -> &Slot {
        &self.slots[(0..SLOTS).position(|at| address == format!("{}:80", ip(at))).unwrap()]
    }

    /// Returns the instance of `shop` that is registered at the address.
    pub(super) fn at(&self, address: &str) -> Option<&Slot> {
        Some(self.slot(address)).filter(|slot| slot.gone_at.is_none())
    }

    pub(super) fn is_given_away(&self, address: &str) -> bool {
        self.slot(address).given_to.is_some()
    }

    /// Whether the address was deregistered long ago. The margin is wide, because a restart may
    /// reset the one-minute limit on holding it.
    pub(super) fn is_long_gone(&self, address: &str) -> bool {
        self.slot(address).gone_at.is_some_and(|at| self.seconds >= at + 700)
    }

    pub(super) fn is_disabled(&self) -> bool {
        self.value("disabled") == Some("true")
    }

    pub(super) fn disabled(&self) -> BTreeSet<&'static str> {
        VERSIONS.into_iter().filter(|id| self.value(&key(id, "disabled")) == Some("true")).collect()
    }

    pub(super) fn has_typo(&self) -> bool {
        self.keys.values().any(|value| *value == TYPO)
    }

    fn healthy(&self, version: &str) -> Vec<usize> {
        let serves = |slot: &Slot| {
            slot.gone_at.is_none() && slot.health == Health::Passing && slot.label == version
        };
        (0..self.slots.len()).filter(|at| serves(&self.slots[*at])).collect()
    }

    /// Whether the version is up under every `minHealthy` that it may have had.
    pub(super) fn can_serve_alone(&self, version: &str) -> bool {
        let needed = if self.keys.contains_key(&key(version, "minHealthy")) { 2 } else { 1 };
        self.has_keys && self.dns_answers && self.healthy(version).len() >= needed
    }

    /// Returns where requests must go, if the keys are good and can serve them.
    pub(super) fn expected(&self) -> Option<Served> {
        let up = VERSIONS.into_iter().filter(|id| {
            let needed = self.value(&key(id, "minHealthy")).map_or(1, |it| it.parse().unwrap_or(1));
            self.value(&key(id, "weight")).is_some_and(|weight| weight != "0")
                && !self.disabled().contains(id)
                && self.healthy(id).len() >= needed
        });
        let addresses = |id: &'static str| {
            self.healthy(id).into_iter().map(move |at| (id.to_owned(), format!("{}:80", ip(at))))
        };
        let served = Served::from_iter(up.flat_map(addresses));
        (!served.is_empty() && !self.has_typo() && !self.is_disabled() && self.dns_answers)
            .then_some(served)
    }
}
