//! What a seed makes happen. No step depends on the outcome of another, so a seed always gives
//! the same ones.

use fastrand::Rng;
use serin_tests::Host::{self, GossipSidecar, HttpSidecar};

pub(super) const SERVERS: usize = 3;

/// The app under load. Each version keeps its first instance, so no request for it may fail.
pub(super) const STEADY: &str = "steady";
pub(super) const APPS: [&str; 4] = [STEADY, "cart", "mail", "shop"];
pub(super) const VERSIONS: [&str; 3] = ["v1", "v2", "v3"];
const INSTANCES: usize = 2;

/// The size of the largest deck.
pub(super) const ROUNDS_FOR_EVERY_FAULT: u64 = 6;

/// An instance that may be in the catalog, and its backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub(super) app: &'static str,
    pub(super) version: &'static str,
    pub(super) number: usize,
}

impl Slot {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let versions = APPS.into_iter().flat_map(|app| VERSIONS.map(|version| (app, version)));
        versions.flat_map(|(app, version)| {
            (0..INSTANCES).map(move |number| Self { app, version, number })
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    KillLeader,
    FreezeLeader,
    /// From the other servers. The sidecars still reach it.
    IsolateLeader,
    IsolateFollower,
    /// Each from the others, so that none can lead.
    IsolateEveryServer,
    KillSidecar(Host),
    /// At once, while other faults may last.
    RestartSidecar(Host),
    /// Likewise, with the routes that it had saved a round ago.
    RestartWithOldRoutes(Host),
    RestartWithNoRoutes(Host),
    IsolateSidecar(Host),
    KillBackend(Slot),
    /// Goes back this many snapshots, or to the first.
    Restore(usize),
    /// Gives a version's key a bad value, until the round ends.
    Spoil {
        app: &'static str,
        key: String,
        value: &'static str,
    },
    /// The steady app goes to one version, gets a bad key, and is rolled back.
    RollBackBesideTypo,
    /// The steady app goes to one version, whose instances are then registered as another.
    Relabel,
    /// An app loses all its instances, and another service gets their addresses.
    GiveAway(&'static str),
    Set {
        app: &'static str,
        key: String,
        value: String,
    },
    Delete(String),
    Register(Slot),
    Deregister(Slot),
    SetHealth(Slot, &'static str),
    /// Lets this many requests through each proxy, so that the faults have time to tell.
    Serve(usize),
}

pub(super) struct Script {
    rng: Rng,
    /// Faults are dealt, not drawn, so that a short run has them all. One for the servers in each
    /// round leaves a quorum to take the changes.
    decks: [Vec<Step>; 4],
}

impl Script {
    pub(super) fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), decks: Default::default() }
    }

    pub(super) fn round(&mut self) -> Vec<Step> {
        let mut steps: Vec<_> = (0..self.decks.len()).map(|deck| self.deal(deck)).collect();
        steps.extend((0..8).map(|_| self.change()));
        self.rng.shuffle(&mut steps);
        // Whatever the order, some changes come while all the faults last.
        steps.extend((0..4).map(|_| self.change()));
        steps.push(self.weight(STEADY));
        steps.sort_by_key(|step| *step == Step::IsolateEveryServer);
        steps.push(Step::Serve(self.rng.usize(20..140)));
        steps
    }

    fn deal(&mut self, deck: usize) -> Step {
        if self.decks[deck].is_empty() {
            self.decks[deck] = match deck {
                0 => vec![
                    Step::KillLeader,
                    Step::FreezeLeader,
                    Step::IsolateLeader,
                    Step::IsolateFollower,
                    Step::IsolateEveryServer,
                ],
                1 => [Step::KillSidecar, Step::RestartSidecar, Step::IsolateSidecar]
                    .into_iter()
                    .flat_map(|fault| [GossipSidecar, HttpSidecar].map(fault))
                    .collect(),
                2 => [Step::RestartWithOldRoutes, Step::RestartWithNoRoutes]
                    .into_iter()
                    .flat_map(|fault| [GossipSidecar, HttpSidecar].map(fault))
                    .collect(),
                _ => vec![
                    Step::RollBackBesideTypo,
                    Step::Relabel,
                    Step::GiveAway(self.slot(|slot| slot.app != STEADY).app),
                    Step::Restore(self.rng.usize(..3)),
                    Step::KillBackend(self.slot(|slot| slot.app != STEADY)),
                    self.spoil(),
                ],
            };
            self.rng.shuffle(&mut self.decks[deck]);
        }
        self.decks[deck].pop().unwrap()
    }

    fn change(&mut self) -> Step {
        let Slot { app, version, .. } = self.slot(|slot| slot.app != STEADY);
        let spare = self.slot(|slot| slot.app != STEADY || slot.number > 0);
        let set = |key: &str, value: &str| Step::Set { app, key: key.into(), value: value.into() };
        let key = |name| format!("versions/{version}/{name}");
        match self.rng.u8(..20) {
            0..4 => self.weight(app),
            4..7 => set(&key("groups"), &self.groups(version)),
            7 => set(&key("feature_candidate"), self.pick(&["true", "true", "false"])),
            8 => set(&key("disabled"), self.pick(&["true", "false"])),
            9 => set(&key("minHealthy"), self.pick(&["1", "2"])),
            10 => set("hashSalt", &self.rng.u16(..).to_string()),
            11 => Step::Delete(format!("{app}/versions/{version}")),
            12 => Step::Delete(app.into()),
            13..16 => Step::Register(spare),
            16..18 => Step::Deregister(spare),
            _ => Step::SetHealth(spare, self.pick(&["passing", "warning", "critical"])),
        }
    }

    fn weight(&mut self, app: &'static str) -> Step {
        let weight = if app != STEADY && self.rng.u8(..4) == 0 { 0 } else { self.rng.u8(1..=100) };
        let key = format!("versions/{}/weight", self.pick(&VERSIONS));
        Step::Set { app, key, value: weight.to_string() }
    }

    /// An exact group and `default` may each be on only one version.
    fn groups(&mut self, version: &str) -> String {
        match self.rng.u8(..4) {
            0 if version == VERSIONS[0] => "default".into(),
            0 | 1 => format!("tester-{version}"),
            _ => format!("~^user-.*{}$,tester-{version}", self.rng.digit(10)),
        }
    }

    fn spoil(&mut self) -> Step {
        let Slot { app, version, .. } = self.slot(|_| true);
        let (name, value) =
            self.pick(&[("weight", "ten"), ("weight", "-1"), ("minHealthy", "many")]);
        Step::Spoil { app, key: format!("versions/{version}/{name}"), value }
    }

    fn slot(&mut self, allowed: impl Fn(&Slot) -> bool) -> Slot {
        self.pick(&Vec::from_iter(Slot::all().filter(allowed)))
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *self.rng.choice(choices).unwrap()
    }
}
