//! A pool of machines on a network that delays, loses and splits, as a seed decides.

use std::collections::BTreeSet;

use super::*;

#[derive(Clone, Copy)]
enum Route {
    Datagram,
    Request,
    Reply,
}

enum Input {
    Timer,
    Message { from: usize, route: Route, bytes: Vec<u8> },
}

pub(super) struct Node {
    pub(super) machine: Machine,
    pub(super) running: bool,
    /// Nodes reach only those on their own side.
    pub(super) side: usize,
    timer: Option<Instant>,
}

pub(super) struct Network {
    pub(super) nodes: Vec<Node>,
    /// The share of datagrams, and of each half of a TCP exchange, that is lost.
    pub(super) loss: f64,
    start: Instant,
    pub(super) now: Instant,
    /// The scheduled inputs and their receivers, by the millisecond.
    agenda: BTreeMap<u64, Vec<(usize, Input)>>,
    obituaries: BTreeSet<Vec<u8>>,
    rng: Rng,
}

impl Network {
    /// Returns a pool whose members already know each other.
    pub(super) fn settled(size: usize, seed: u64) -> Self {
        let now = Instant::now();
        let mut network = Self {
            nodes: Vec::new(),
            loss: 0.0,
            start: now,
            now,
            agenda: BTreeMap::new(),
            obituaries: BTreeSet::new(),
            rng: Rng::with_seed(seed),
        };
        let everyone: Vec<_> = (0..size).map(member).collect();
        for id in 0..size {
            network.boot(id);
            for other in everyone[..id].iter().chain(&everyone[id + 1..]) {
                network.nodes[id].machine.members.insert(other.clone());
            }
        }
        network
    }

    /// Starts or restarts a member, which knows nobody.
    fn boot(&mut self, id: usize) {
        let machine = machine(id, self.rng.u64(..), self.now);
        let node = Node { machine, running: true, side: 0, timer: None };
        if id < self.nodes.len() {
            self.nodes[id] = node
        } else {
            self.nodes.push(node)
        }
        self.flush(id);
    }

    /// Boots a member, and joins it to `m0`.
    pub(super) fn join(&mut self, id: usize) {
        self.boot(id);
        let request = self.nodes[id].machine.join_request();
        let reply = self.nodes[0].machine.handle_stream(&request, self.now).unwrap().unwrap();
        self.nodes[id].machine.handle_reply(&reply, self.now).unwrap();
        self.nodes[id].machine.announce(self.now);
    }

    /// Returns the members that any member has ever declared dead.
    pub(super) fn declared_dead(&self) -> BTreeSet<&str> {
        self.obituaries.iter().map(|body| decode::<Claim>(body).unwrap().node).collect()
    }

    /// Returns whether every running member sees `id` in that status.
    pub(super) fn agrees(&self, id: usize, status: Status) -> bool {
        let name = format!("m{id}");
        let mut others = self.nodes.iter().filter(|it| it.running && it.machine.me.name != name);
        others.all(|node| node.machine.members.get(&name).is_some_and(|it| it.status == status))
    }

    /// Returns whether the running members see each other, and nobody else, as live.
    pub(super) fn has_converged(&self) -> bool {
        let running = || self.nodes.iter().filter(|node| node.running);
        let count = running().count();
        let is_right = |it: &Member| it.is_live() == self.nodes[id_at(it.address)].running;
        running().all(|node| node.machine.pool_size() == count)
            && running().all(|node| node.machine.members().all(is_right))
    }

    #[track_caller]
    pub(super) fn run_until(&mut self, limit: u32, is_done: impl Fn(&Self) -> bool) {
        let done = (0..limit).any(|_| {
            self.run(1.0);
            is_done(self)
        });
        assert!(done, "not within {limit} simulated seconds");
    }

    pub(super) fn run(&mut self, duration: f64) {
        let end = self.now + seconds(duration);
        while let Some(due) = self.agenda.first_entry() {
            let at = self.start + Duration::from_millis(*due.key());
            if at > end {
                break;
            }
            self.now = self.now.max(at);
            for (id, input) in due.remove() {
                self.deliver(id, input);
            }
        }
        self.now = end;
    }

    fn deliver(&mut self, id: usize, input: Input) {
        let (node, now) = (&mut self.nodes[id], self.now);
        match input {
            _ if !node.running => return,
            Input::Timer if node.timer.take_if(|due| *due <= now).is_none() => return,
            Input::Timer => node.machine.handle_timeout(now),
            Input::Message { from, route, bytes } => match route {
                Route::Datagram => node.machine.handle_packet(address(from), &bytes, now).unwrap(),
                Route::Reply => node.machine.handle_reply(&bytes, now).unwrap(),
                Route::Request => {
                    let reply = node.machine.handle_stream(&bytes, now).unwrap().unwrap();
                    self.transmit(id, from, Route::Reply, reply);
                }
            },
        }
        self.flush(id);
    }

    fn flush(&mut self, id: usize) {
        while let Some(effect) = self.nodes[id].machine.poll_effect() {
            match effect {
                Effect::Send { to, message } => {
                    for part in unpack(&message) {
                        if let [kind::DEAD, body @ ..] = part {
                            self.obituaries.insert(body.into());
                        }
                    }
                    self.transmit(id, id_at(to), Route::Datagram, message);
                }
                Effect::Dial { to, request } => {
                    self.transmit(id, id_at(to), Route::Request, request)
                }
                Effect::Left => self.nodes[id].running = false,
                _ => {}
            }
        }
        let node = &mut self.nodes[id];
        let due = node.machine.next_deadline();
        if node.timer.is_none_or(|set| due < set) {
            node.timer = Some(due);
            self.schedule(due, id, Input::Timer);
        }
    }

    fn transmit(&mut self, from: usize, to: usize, route: Route, bytes: Vec<u8>) {
        if self.nodes[from].side == self.nodes[to].side && self.rng.f64() >= self.loss {
            let arrival = self.now + Duration::from_millis(self.rng.u64(1..40));
            self.schedule(arrival, to, Input::Message { from, route, bytes });
        }
    }

    fn schedule(&mut self, at: Instant, id: usize, input: Input) {
        let millisecond = (at - self.start).as_nanos().div_ceil(1_000_000) as u64;
        self.agenda.entry(millisecond).or_default().push((id, input));
    }
}

fn id_at(at: SocketAddr) -> usize {
    let SocketAddr::V4(at) = at else { panic!("{at} is not on this network") };
    (at.ip().to_bits() - FIRST_IP) as usize
}
