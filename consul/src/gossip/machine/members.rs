//! The last known state of the other members.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::wire::{self, Alive, NodeState, Raw, state};

/// This is three times the pool size that Consul is meant for. When it is reached, dead members are
/// dropped first.
pub(super) const MAX_MEMBERS: usize = 16_384;
pub(super) const MAX_NAME: usize = 255;
const MAX_META: usize = 512;
/// How long memberlist remembers a dead member, gossips to it, and reserves its name.
const GOSSIP_TO_DEAD_TIME: Duration = Duration::from_secs(30);
const TAGS_MARKER: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::gossip) enum Status {
    Alive,
    Suspect,
    Failed,
    Left,
}

/// A member's tags. They are kept encoded, so that they are passed on byte for byte.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::gossip) struct Tags(Arc<[u8]>);

impl Tags {
    pub(super) fn new(tags: &BTreeMap<String, String>) -> Self {
        Self(wire::encode(&[TAGS_MARKER], tags).into())
    }

    pub(in crate::gossip) fn get(&self, name: &str) -> Option<&str> {
        let tags: BTreeMap<&[u8], Raw> = wire::decode(self.0.strip_prefix(&[TAGS_MARKER])?).ok()?;
        str::from_utf8(tags.get(name.as_bytes())?.0).ok()
    }

    pub(super) fn raw(&self) -> Raw<'_> {
        Raw(&self.0)
    }
}

#[derive(Clone, Debug)]
pub(in crate::gossip) struct Member {
    pub(in crate::gossip) name: String,
    /// This is never an IPv4-mapped IPv6 address.
    pub(in crate::gossip) address: SocketAddr,
    pub(in crate::gossip) tags: Tags,
    pub(in crate::gossip) status: Status,
    /// The IP address as the member encoded it, because peers compare addresses as bytes.
    pub(super) ip: Arc<[u8]>,
    pub(super) versions: [u8; 6],
    pub(super) incarnation: u32,
    pub(super) death: Option<Death>,
    /// The Lamport time of the member's last intent, which is Serf's message for joining or
    /// leaving.
    pub(super) intent_time: u64,
    /// Whether that intent was to leave.
    pub(super) leaving: bool,
    /// Whether we have not heard of the member since we were cut off for long. A stale member is
    /// not passed on.
    pub(super) stale: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Death {
    pub(super) at: Instant,
    /// Whether the member announced its own death, as it does when it leaves.
    pub(super) voluntary: bool,
}

impl Member {
    /// Returns `None` for a record that peers would refuse.
    pub(super) fn new(alive: &Alive) -> Option<Self> {
        if !(1..=MAX_NAME).contains(&alive.node.len()) || alive.meta.0.len() > MAX_META {
            return None;
        }
        let versions = *alive.vsn.0.first_chunk::<6>()?;
        (versions[0] != 0 && versions[0] <= versions[1]).then_some(Self {
            name: alive.node.into(),
            address: alive.addr.with_port(alive.port)?,
            tags: Tags(alive.meta.0.into()),
            status: Status::Alive,
            ip: alive.addr.0.into(),
            versions,
            incarnation: alive.incarnation,
            death: None,
            intent_time: 0,
            leaving: false,
            stale: false,
        })
    }

    pub(super) fn is_live(&self) -> bool {
        self.death.is_none()
    }

    /// Returns whether the member has been dead for so long that memberlist would have forgotten
    /// it.
    pub(super) fn is_long_dead(&self, now: Instant) -> bool {
        self.death.is_some_and(|death| now > death.at + GOSSIP_TO_DEAD_TIME)
    }

    pub(super) fn is_server(&self) -> bool {
        self.tags.get("role") == Some("consul")
    }

    pub(super) fn record(&self) -> NodeState<'_> {
        NodeState {
            name: &self.name,
            addr: Raw(&self.ip),
            port: self.address.port(),
            meta: self.tags.raw(),
            incarnation: self.incarnation,
            state: match self.death {
                None if self.status == Status::Suspect => state::SUSPECT,
                None => state::ALIVE,
                Some(Death { voluntary: false, .. }) => state::DEAD,
                Some(Death { voluntary: true, .. }) => state::LEFT,
            },
            vsn: Raw(&self.versions),
        }
    }
}

impl<'a> NodeState<'a> {
    pub(super) fn as_alive(&self) -> Alive<'a> {
        let Self { name, addr, port, meta, incarnation, vsn, .. } = *self;
        Alive { incarnation, node: name, addr, port, meta, vsn }
    }
}

#[derive(Clone, Default)]
pub(super) struct Members {
    list: Vec<Member>,
    positions: HashMap<Arc<str>, usize>,
    live: usize,
    /// The positions still to be probed in this round.
    round: Vec<usize>,
}

impl Members {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Member> {
        self.list.iter()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        self.list.iter_mut()
    }

    pub(super) fn get(&self, name: &str) -> Option<&Member> {
        self.list.get(*self.positions.get(name)?)
    }

    pub(super) fn get_mut(&mut self, name: &str) -> Option<&mut Member> {
        self.list.get_mut(*self.positions.get(name)?)
    }

    /// Returns how many members are alive or suspect.
    pub(super) fn live(&self) -> usize {
        self.live
    }

    /// Adds or replaces a live member. Returns false if there is no room.
    pub(super) fn insert(&mut self, member: Member) -> bool {
        if let Some(known) = self.get_mut(&member.name) {
            let old = std::mem::replace(known, member);
            self.live += usize::from(!old.is_live());
            return true;
        }
        if self.live >= MAX_MEMBERS {
            return false;
        }
        if self.list.len() >= MAX_MEMBERS {
            let mut deaths: Vec<_> = self.iter().filter_map(|old| Some(old.death?.at)).collect();
            deaths.sort_unstable();
            let median = deaths.get(deaths.len() / 2).copied();
            self.retain(|old| old.death.is_none_or(|death| Some(death.at) > median));
        }
        self.positions.insert(member.name.as_str().into(), self.list.len());
        self.list.push(member);
        self.live += 1;
        true
    }

    /// Returns false if the member is unknown, already dead, or has a later incarnation.
    pub(super) fn mark_dead(&mut self, name: &str, incarnation: u32, death: Death) -> bool {
        let member = self.get_mut(name).filter(|it| it.is_live() && it.incarnation <= incarnation);
        let Some(member) = member else { return false };
        member.incarnation = incarnation;
        member.death = Some(death);
        member.stale = false;
        member.status = if member.leaving { Status::Left } else { Status::Failed };
        self.live -= 1;
        true
    }

    /// Returns whether any member was dropped.
    pub(super) fn retain(&mut self, mut keep: impl FnMut(&Member) -> bool) -> bool {
        let (mut moved, mut places) = (Vec::with_capacity(self.list.len()), 0..);
        self.list.retain(|member| {
            let place = if keep(member) { places.next() } else { None };
            moved.push(place);
            place.is_some()
        });
        if self.list.len() == moved.len() {
            return false;
        }
        // The map is updated in place. Hashing every name again would make a series of removals
        // slow.
        self.positions.retain(|_, at| moved[*at].map(|to| *at = to).is_some());
        self.live = self.iter().filter(|member| member.is_live()).count();
        self.round.clear();
        true
    }

    /// Returns each live member once in a round, in a new order every round.
    pub(super) fn next_to_probe(&mut self, rng: &mut Rng) -> Option<&Member> {
        while self.live > 0 {
            match self.round.pop() {
                Some(at) if self.list[at].is_live() => return Some(&self.list[at]),
                Some(_) => {}
                None => {
                    self.round.extend(0..self.list.len());
                    rng.shuffle(&mut self.round);
                }
            }
        }
        None
    }

    /// Returns the addresses of up to `count` random members for which `suits` is true.
    pub(super) fn pick(
        &self,
        count: usize,
        rng: &mut Rng,
        suits: impl Fn(&Member) -> bool,
    ) -> Vec<SocketAddr> {
        let mut picked = Vec::new();
        while picked.len() < count && !self.list.is_empty() {
            let (before, after) = self.list.split_at(rng.usize(..self.list.len()));
            let mut all = after.iter().chain(before);
            match all.find(|member| suits(member) && !picked.contains(&member.address)) {
                Some(member) => picked.push(member.address),
                None => break,
            }
        }
        picked
    }
}
