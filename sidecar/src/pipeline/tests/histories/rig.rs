//! A compiler with its data folder, its feed and one filter.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use prost::Message;
use serin_consul::Instance;
use serin_routemap::Router;
use serin_routemap::feed::{Abilities, Notes, Poll, Update};
use serin_routing::compile::{Compiler, Input, Lookup, Options};

use super::cluster::{Cluster, Disk, HOST_NAME};
use crate::feed::{Answer, Feed, PollCall, routes_of};
use crate::pipeline::saved::format;
use crate::util::clock;

/// Each version that takes requests by its weight, with each of its addresses.
pub(super) type Served = BTreeSet<(String, String)>;

pub(super) struct Rig {
    sidecar: Sidecar,
    /// Every `routes.json` that was written, oldest first.
    files: Vec<Vec<u8>>,
    router: Router,
    notes: Notes,
    seconds: u64,
}

struct Sidecar {
    compiler: Compiler,
    feed: Feed,
    encoder: format::Encoder,
    /// The instances that each watch last delivered. A watch delivers only changes.
    known: BTreeMap<String, Vec<Instance>>,
    /// Whether DNS has answered for the host name, once the name is watched.
    resolved: Option<bool>,
}

impl Sidecar {
    fn new() -> Self {
        let options = Options { hold_timeout: Duration::from_secs(600), ..Options::default() };
        Self {
            compiler: Compiler::new(options),
            feed: Feed::new(),
            encoder: format::Encoder::default(),
            known: BTreeMap::new(),
            resolved: None,
        }
    }
}

impl Rig {
    pub(super) fn start(cluster: &Cluster) -> Self {
        let (files, router, notes) = Default::default();
        let mut rig = Self { sidecar: Sidecar::new(), files, router, notes, seconds: 0 };
        rig.follow(cluster);
        rig
    }

    pub(super) fn restart(&mut self, disk: Disk) {
        let kept = match disk {
            Disk::Fresh => self.files.len(),
            Disk::Old(lost) => self.files.len().saturating_sub(lost),
            Disk::Empty => 0,
        };
        self.files.truncate(kept);
        self.sidecar = Sidecar::new();
        self.tell_time();
        if let Some(saved) = self.files.last().and_then(|file| format::decode(file, "").unwrap()) {
            self.sidecar.compiler.restore(&saved);
            self.sidecar.feed.start_from(saved.saved_as.unwrap());
        }
    }

    pub(super) fn restart_proxy(&mut self) {
        (self.router, self.notes) = Default::default();
        self.poll();
    }

    pub(super) fn give_up_on_consul(&mut self) {
        self.sidecar.compiler.serve_saved();
        self.compile();
        self.poll();
    }

    /// Brings the sidecar up to date, then the filter, and then the disk.
    pub(super) fn follow(&mut self, cluster: &Cluster) {
        self.seconds = cluster.seconds;
        self.tell_time();
        self.sidecar.compiler.handle(Input::Keys(cluster.entries()));
        self.watch(cluster);
        // A map that is handed over may add apps, whose watches then answer.
        while self.poll() {
            self.watch(cluster);
        }
        let published = self.sidecar.feed.published().unwrap();
        let mut file = Vec::new();
        self.sidecar.encoder.encode("", published.id, &published.routes, &mut file).unwrap();
        self.files.push(file);
    }

    fn tell_time(&mut self) {
        self.sidecar.compiler.set_time(clock::now() + Duration::from_secs(self.seconds));
    }

    /// Answers the watches that the compiler asks for, until it asks for no more.
    fn watch(&mut self, cluster: &Cluster) {
        loop {
            let Sidecar { compiler, known, resolved, .. } = &mut self.sidecar;
            let routed = Vec::from_iter(compiler.services().map(|(name, _)| name.to_owned()));
            let unrouted =
                ["blog", "payroll"].into_iter().filter(|it| !routed.iter().any(|own| own == it));
            let unrouted = unrouted.filter(|_| compiler.needs_unrouted_services());
            let watched = Vec::from_iter(
                routed.iter().cloned().chain(unrouted.map(|it| format!("other {it}"))),
            );
            known.retain(|name, _| watched.contains(name));

            let mut inputs = Vec::new();
            for name in watched {
                let other = name.strip_prefix("other ");
                let instances = cluster.instances(other.unwrap_or(&name));
                if known.insert(name.clone(), instances.clone()).as_ref() != Some(&instances) {
                    inputs.push(match other {
                        Some(other) => Input::Unrouted(other.to_owned(), instances),
                        None => Input::Instances(name.as_str().into(), instances),
                    });
                }
            }
            let outcome =
                compiler.names().next().map(|_| *resolved == Some(true) || cluster.dns_answers);
            if let Some(found) = outcome.filter(|_| outcome != *resolved) {
                let lookup = if found {
                    Lookup::Found(vec![[192, 0, 2, 0].into()])
                } else {
                    Lookup::Failed(String::new())
                };
                inputs.push(Input::Addresses(HOST_NAME.into(), lookup));
            }
            *resolved = outcome;

            let is_quiet = inputs.is_empty();
            inputs.into_iter().for_each(|input| compiler.handle(input));
            if !self.compile() && is_quiet {
                return;
            }
        }
    }

    /// Returns whether there were new routes, or a new name to look up.
    fn compile(&mut self) -> bool {
        let Sidecar { compiler, feed, resolved, .. } = &mut self.sidecar;
        let published = compiler.compile().map(|routes| feed.publish(routes));
        published.is_some() || compiler.names().next().is_some() != resolved.is_some()
    }

    /// Polls until the feed has nothing more. Returns whether the filter handed its map over.
    fn poll(&mut self) -> bool {
        let mut handed_over = false;
        let mut abilities = Abilities::default();
        abilities.returns_map = true;
        loop {
            let poll = Poll { applied: self.router.map(), wait_millis: 1000, ..Poll::default() };
            let call =
                PollCall::decode(&[poll.encode_to_vec(), abilities.encode_to_vec()].concat());
            let answer = self.sidecar.feed.poll(call.unwrap(), &Arc::default()).now_or_never();
            match answer {
                Some(Answer::Update(body)) => {
                    let update = Update::decode(&*body).unwrap();
                    self.notes.by_app.retain(|_, _| update.base.is_some());
                    self.router.apply(update).unwrap();
                    self.notes.apply(Notes::decode(body).unwrap());
                }
                Some(Answer::MapWanted) => {
                    let map = [
                        self.router.to_update().unwrap().encode_to_vec(),
                        self.notes.encode_to_vec(),
                    ];
                    self.sidecar.feed.take_over(routes_of(&map.concat()).unwrap());
                    self.sidecar
                        .compiler
                        .restore(&self.sidecar.feed.handed_over().now_or_never().unwrap());
                    self.compile();
                    handed_over = true;
                }
                _ => return handed_over,
            }
        }
    }

    pub(super) fn follows_the_keys(&self) -> bool {
        let published = self.sidecar.feed.published().unwrap();
        published.routes.apps.get("shop").is_some_and(|app| app.unapplied.is_none())
    }

    pub(super) fn served(&self) -> Served {
        let apps = self.router.to_update().into_iter().flat_map(|map| map.changes);
        let versions = apps.filter(|app| app.name == "shop").flat_map(|app| app.versions);
        let taking =
            versions.filter(|it| it.share.is_some_and(|share| share.up && share.weight > 0));
        taking
            .flat_map(|it| {
                it.endpoints.into_iter().map(move |endpoint| (it.id.clone(), endpoint.address))
            })
            .collect()
    }
}
