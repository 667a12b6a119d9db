use std::collections::{BTreeMap, VecDeque};

use serin_routemap::feed::Addresses;

use super::*;

const SECOND: Ticks = crate::TICKS_IN_A_SECOND;

#[derive(Clone, Copy, PartialEq)]
enum Does {
    Succeed,
    Fail,
    Refuse,
    Hang,
}

/// A version whose instances are numbered by their ports.
struct Rig {
    balancer: Balancer,
    rng: Rng,
    now: Ticks,
}

fn address(number: usize) -> String {
    format!("10.0.0.1:{}", 1000 + number)
}

fn number_of(instance: &Instance) -> usize {
    instance.endpoint.address[9..].parse::<usize>().unwrap() - 1000
}

impl Rig {
    fn new(count: usize, adjust: impl FnOnce(&mut Balancing)) -> Self {
        let mut rig = Self { balancer: Balancer::new("v1"), rng: Rng::with_seed(7), now: 0 };
        adjust(Rc::make_mut(&mut rig.balancer.settings));
        rig.list(0..count);
        rig
    }

    fn list(&mut self, numbers: impl Iterator<Item = usize>) {
        let endpoint =
            |it| Arc::new(Endpoint { address: address(it), name: String::new(), weight: 840 });
        let settings = self.balancer.settings.clone();
        self.balancer.follow(&Vec::from_iter(numbers.map(endpoint)), settings, self.now);
    }

    fn pick(&mut self, user: u64) -> Tries {
        let attempts = self.balancer.admit();
        self.balancer.pick(attempts, user, &mut self.rng, self.now)
    }

    /// Sends requests with this many in flight, and returns the attempts that each instance got.
    fn send(
        &mut self,
        requests: u64,
        at_once: usize,
        mut does: impl FnMut(usize) -> Does,
    ) -> Vec<usize> {
        let (mut got, mut open) = (vec![0; 20], VecDeque::new());
        for user in 0..requests {
            open.push_back(self.pick(user));
            while open.len() >= at_once || (user + 1 == requests && !open.is_empty()) {
                let tries = open.pop_front().unwrap();
                let (mut attempts, mut last) = (0, Does::Refuse);
                for instance in tries.iter() {
                    if last == Does::Refuse {
                        (attempts, last) = (attempts + 1, does(number_of(instance)));
                        got[number_of(instance)] += 1;
                    }
                }
                if last != Does::Hang {
                    self.balancer.answered(&tries, attempts, last != Does::Succeed, self.now);
                    self.balancer.concluded(&tries, attempts, last != Does::Succeed, self.now);
                    Balancer::ended(&tries, attempts);
                }
            }
        }
        got
    }

    fn wait(&mut self, ticks: Ticks) {
        for _ in 0..ticks {
            self.now += 1;
            self.balancer.tick(self.now);
        }
    }

    fn ejected(&self) -> Vec<(String, EjectionKind)> {
        self.balancer.ejections().map(|(address, kind)| (address.to_owned(), kind)).collect()
    }
}

fn only(bad: usize, does: Does) -> impl Fn(usize) -> Does {
    move |number| if number == bad { does } else { Does::Succeed }
}

#[test]
fn one_bad_instance_of_four_meets_at_most_twenty_requests() {
    for does in [Does::Fail, Does::Refuse, Does::Hang] {
        for at_once in [1, 8, 32] {
            let mut rig = Rig::new(4, |_| {});
            rig.send(100, at_once, |_| Does::Succeed);
            let got = rig.send(2000, at_once, only(2, does))[2];
            assert!((5..=20).contains(&got), "{got} with {at_once} at once");
            rig.wait(2 * SECOND);
            assert_eq!(rig.ejected(), [(address(2), EjectionKind::ByFilter)]);
            assert_eq!(rig.balancer.ejected_share(), 0.25);
        }
    }
}

#[test]
fn each_ejection_is_longer_until_the_instance_has_served_again() {
    let mut rig = Rig::new(4, |_| {});
    let ejection = |rig: &mut Rig| {
        rig.send(200, 1, only(0, Does::Fail));
        let began = rig.now;
        while !rig.ejected().is_empty() {
            rig.wait(1);
        }
        (rig.now - began) / SECOND
    };
    assert_eq!([(); 3].map(|()| ejection(&mut rig)), [10, 20, 30]);
    rig.wait(30 * SECOND);
    assert_eq!(ejection(&mut rig), 10);
}

#[test]
fn a_fault_that_all_share_ejects_nobody() {
    let mut noise = Rng::with_seed(1);
    for does in [Does::Fail, Does::Refuse, Does::Hang] {
        let mut rig = Rig::new(4, |_| {});
        rig.send(1000, 8, |_| does);
        assert_eq!(rig.ejected(), []);
    }
    let mut rig = Rig::new(4, |_| {});
    rig.send(5000, 8, |_| if noise.u8(..100) < 5 { Does::Fail } else { Does::Succeed });
    assert_eq!(rig.ejected(), []);
}

#[test]
fn never_more_than_half_is_left_out_even_after_the_version_shrinks() {
    let mut rig = Rig::new(6, |_| {});
    rig.send(3000, 1, |number| if number < 4 { Does::Fail } else { Does::Succeed });
    assert_eq!(rig.ejected().len(), 3);
    rig.list(0..4);
    assert_eq!(rig.ejected().len(), 2);

    let mut never = Rig::new(4, |it| it.never_ejects = true);
    assert!(never.send(1000, 1, only(0, Does::Fail))[0] > 200);
}

#[test]
fn a_stall_ends_with_the_first_answer() {
    let mut rig = Rig::new(2, |_| {});
    let paused = std::iter::repeat_with(|| rig.pick(0))
        .find(|it| it.iter().next().map(number_of) == Some(0));
    rig.send(100, 1, only(0, Does::Hang));
    assert_eq!(rig.ejected(), [(address(0), EjectionKind::Stalled)]);
    rig.balancer.answered(&paused.unwrap(), 1, false, rig.now);
    assert_eq!(rig.ejected(), []);
}

#[test]
fn retries_add_at_most_a_fifth_to_an_outage_and_are_free_while_they_help() {
    let mut rig = Rig::new(4, |_| {});
    let attempts: usize = rig.send(10_000, 8, |_| Does::Refuse).iter().sum();
    assert!((11_500..12_100).contains(&attempts), "{attempts}");

    let mut rig = Rig::new(2, |it| it.never_ejects = true);
    assert_eq!(rig.send(10_000, 8, only(0, Does::Refuse))[1], 10_000);
}

#[test]
fn least_request_spares_a_busy_instance() {
    let mut rig =
        Rig::new(3, |it| (it.method, it.never_ejects) = (Method::LeastRequest.into(), true));
    assert_eq!(rig.send(1000, 1, only(1, Does::Hang))[1], 1);
}

#[test]
fn sticky_keys_move_only_to_or_from_the_instance_that_changes() {
    let mut rig = Rig::new(5, |it| (it.method, it.never_ejects) = (Method::Sticky.into(), true));
    let homes = |rig: &mut Rig| {
        Vec::from_iter((0..5000).map(|user| number_of(rig.pick(user).iter().next().unwrap())))
    };
    let before = homes(&mut rig);
    let mut counts = BTreeMap::<_, usize>::new();
    before.iter().for_each(|home| *counts.entry(home).or_default() += 1);
    assert!(counts.values().all(|count| count.abs_diff(1000) < 120), "{counts:?}");
    rig.list(1..6);
    let moves = before.iter().zip(homes(&mut rig)).filter(|(old, new)| *old != new);
    assert!(moves.into_iter().all(|(old, new)| *old == 0 || new == 5));
}

#[test]
fn a_new_instance_rises_from_a_tenth_to_its_full_share() {
    let mut rig = Rig::new(1, |it| it.slow_start_millis = 20_000);
    rig.list(0..2);
    for (seconds, expected) in [(0, 1000), (10, 3667), (10, 5500)] {
        rig.wait(seconds * SECOND);
        let got = rig.send(11_000, 1, |_| Does::Succeed)[1];
        assert!(got.abs_diff(expected) < 200, "{got} for {expected}");
    }
}

#[test]
fn preferred_instances_serve_alone_until_too_few_of_them_are_left() {
    let mut preferred = Addresses::default();
    preferred.sorted = vec![address(0), address(1)];
    let mut rig = Rig::new(6, |it| it.preferred = [("v1".to_owned(), preferred)].into());
    assert_eq!(rig.send(100, 1, |_| Does::Succeed)[2..6], [0; 4]);
    let order = Vec::from_iter(rig.pick(0).iter().map(|it| number_of(it) < 2));
    assert_eq!(order, [true, true, false]);
    assert!(rig.send(1000, 1, only(0, Does::Fail))[1..6].iter().all(|got| *got > 100));
}

#[test]
fn an_instance_that_envoy_leaves_out_is_named_until_it_answers() {
    let mut rig = Rig::new(4, |_| {});
    assert!(!rig.balancer.is_watching(false, 0) && rig.balancer.is_watching(true, 0));
    (0..60).for_each(|turn| rig.balancer.answered_by(&address(turn % 3), true, 0));
    rig.wait(60 * SECOND);
    assert_eq!(rig.ejected(), [(address(3), EjectionKind::ByEnvoy)]);
    assert!(rig.balancer.is_watching(false, rig.now));
    rig.balancer.answered_by(&address(3), true, rig.now);
    rig.wait(10 * SECOND);
    assert!(rig.ejected().is_empty() && !rig.balancer.is_watching(false, rig.now));
}
