//! Spreads one version's requests over its instances, and leaves out those that keep failing.
//!
//! Nothing here calls the host. Where Envoy chooses the instance, this only follows how they do.

mod budget;
mod health;
mod instance;
#[cfg(test)]
mod tests;
mod tier;
mod watch;

use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;
use serin_routemap::Endpoint;
use serin_routemap::feed::{Balancing, EjectionKind, Method};

use crate::{TICK, Ticks};
use budget::Budget;
use health::Standing;
pub(crate) use health::Totals;
pub(crate) use instance::{Instance, Tries};
use tier::{Choice, Tier};
use watch::{Sighting, Watch};

/// A new instance begins its slow start with this part of its weight, as in Envoy.
const LEAST_WEIGHT: f64 = 0.1;

/// Other instances also serve while less than this part of the preferred ones does, as in Envoy.
const ENOUGH_PREFERRED: f64 = 0.7;

pub(crate) struct Balancer {
    version: String,
    pub(crate) settings: Rc<Balancing>,
    /// These are sorted by address.
    instances: Vec<Rc<Instance>>,
    /// A request tries the preferred instances, then the others, and last those that are left out.
    tiers: [Tier; 3],
    totals: Totals,
    budget: Budget,
    watch: Watch,
    /// This many instances are stalled, ejected or absent.
    left_out: usize,
    /// This part of the version's weight is ejected.
    ejected_share: f32,
    is_starting_slowly: bool,
    /// This is true if [`Self::ejections`] has changed since the flag was last taken.
    pub(crate) has_news: bool,
}

impl Balancer {
    pub(crate) fn new(version: &str) -> Self {
        Self {
            version: version.to_owned(),
            settings: Rc::default(),
            instances: Vec::new(),
            tiers: Default::default(),
            totals: Totals::default(),
            budget: Budget::new(),
            watch: Watch::default(),
            left_out: 0,
            ejected_share: 0.0,
            is_starting_slowly: false,
            has_news: false,
        }
    }

    /// Takes the version's endpoints and settings from a new map. What is known of an address stays.
    pub(crate) fn follow(
        &mut self,
        endpoints: &[Arc<Endpoint>],
        settings: Rc<Balancing>,
        now: Ticks,
    ) {
        let known = self.instances.iter().map(|instance| Arc::as_ptr(&instance.endpoint));
        if known.eq(endpoints.iter().map(Arc::as_ptr)) && Rc::ptr_eq(&self.settings, &settings) {
            return;
        }
        let added_at = (!self.instances.is_empty()).then_some(now);
        let mut old = std::mem::take(&mut self.instances).into_iter().peekable();
        let instances = endpoints.iter().map(|endpoint| {
            while old.next_if(|it| it.endpoint.address < endpoint.address).is_some() {}
            match old.next_if(|it| it.endpoint.address == endpoint.address) {
                Some(same) if same.endpoint == *endpoint => same,
                Some(changed) => Rc::new(Instance {
                    health: changed.health.take().into(),
                    ..Instance::new(endpoint, changed.added_at, changed.sighting.get())
                }),
                None => Rc::new(Instance::new(endpoint, added_at, self.watch.newcomer())),
            }
        });
        (self.instances, self.settings) = (instances.collect(), settings);
        self.has_news |= self.left_out > 0;
        self.arrange(now);
    }

    /// Counts a new request, and returns how many times it may be sent.
    pub(crate) fn admit(&mut self) -> usize {
        if self.budget.admit() { self.settings.attempts() } else { 1 }
    }

    pub(crate) fn len(&self) -> usize {
        self.instances.len()
    }

    pub(crate) fn can_eject(&self) -> bool {
        self.max_left_out() > 0
    }

    pub(crate) fn ejected_share(&self) -> f32 {
        self.ejected_share
    }

    /// Chooses the instances for a request that begins now.
    pub(crate) fn pick(&mut self, attempts: usize, user: u64, rng: &mut Rng, now: Ticks) -> Tries {
        let (mut tries, choice) =
            (Tries::default(), Choice { method: self.settings.method(), user });
        for tier in &self.tiers {
            tier.fill(&mut tries, attempts, choice, rng);
        }
        let before = self.begin();
        if let Some(first) = tries.iter().next() {
            first.in_flight.update(|count| count + 1);
            self.awaits(first, &before, now);
        }
        tries
    }

    /// Counts a request whose instance is not known, and returns the totals from before it.
    pub(crate) fn begin(&mut self) -> Totals {
        let before = self.totals;
        self.totals.begun += 1;
        before
    }

    /// Counts a request that Envoy has sent to this address, and that is late.
    pub(crate) fn is_late_at(&mut self, address: &str, before: &Totals, now: Ticks) {
        if let Some(instance) = self.find(address) {
            self.watch.start(now);
            self.awaits(&instance, before, now);
        }
    }

    /// Counts a response. Every attempt but the last has failed, and so has that one if `has_failed`.
    pub(crate) fn answered(&mut self, tries: &Tries, attempts: u8, has_failed: bool, now: Ticks) {
        self.totals.answered += 1;
        let Some(last) = tries.last_of(attempts) else { return self.charge(attempts, has_failed) };
        if attempts > 1 {
            self.retried(tries, attempts, has_failed, now);
        }
        self.hears_from(last, now);
    }

    /// Counts a request that ended with no response, after this many attempts.
    pub(crate) fn abandoned(&mut self, tries: &Tries, attempts: u8, now: Ticks) {
        self.totals.abandoned += 1;
        match (attempts, tries.iter().next()) {
            // The request was never sent, so its instance has not left it unanswered.
            (0, Some(first)) => self.hears_from(first, now),
            (2.., _) => self.retried(tries, attempts, false, now),
            _ => {}
        }
    }

    /// Counts how the last attempt turned out. That may be known only when its response ends.
    pub(crate) fn concluded(&mut self, tries: &Tries, attempts: u8, has_failed: bool, now: Ticks) {
        match tries.last_of(attempts) {
            Some(last) if has_failed => self.failed(last, now),
            Some(last) => {
                self.totals.succeeded += 1;
                last.health.borrow_mut().succeed();
            }
            None => {}
        }
    }

    /// Counts the end of a request that had this many attempts.
    pub(crate) fn ended(tries: &Tries, attempts: u8) {
        let instance = tries.last_of(attempts.max(1));
        instance.inspect(|it| it.in_flight.update(|count| count.saturating_sub(1)));
    }

    /// Returns whether the instance that Envoy chose for a response is worth asking for.
    pub(crate) fn is_watching(&mut self, is_troubled: bool, now: Ticks) -> bool {
        if is_troubled && self.can_eject() {
            self.watch.start(now);
        }
        self.watch.is_on(now)
    }

    /// Counts a response from the instance that Envoy chose.
    pub(crate) fn answered_by(&mut self, address: &str, is_good: bool, now: Ticks) {
        let Some(instance) = self.find(address) else { return };
        if self.watch.see(&instance, is_good) {
            self.rearrange(now);
        }
        if is_good {
            self.hears_from(&instance, now);
        }
    }

    pub(crate) fn tick(&mut self, now: Ticks) {
        self.budget.tick();
        let mut has_changed = false;
        if self.left_out > 0 {
            self.instances.iter().for_each(|it| has_changed |= it.health.borrow_mut().tick(now));
        }
        if self.watch.is_on(now) {
            let absent = self.watch.absent(&self.tiers[0], self.settings.method());
            let room = self.max_left_out().saturating_sub(self.left_out);
            for instance in absent.filter(|it| it.ejection().is_none()).take(room) {
                instance.sighting.update(Sighting::absent);
                has_changed = true;
            }
            if self.left_out > 0 {
                self.watch.start(now);
            }
        }
        self.has_news |= has_changed;
        if has_changed || self.is_starting_slowly {
            self.arrange(now);
        }
    }

    /// Returns the address of each instance that is left out, and who leaves it out.
    pub(crate) fn ejections(&self) -> impl Iterator<Item = (&str, EjectionKind)> {
        let instances =
            self.instances.iter().filter(|it| self.is_skipped(it) || it.sighting.get().is_absent);
        instances.filter_map(|it| Some((&*it.endpoint.address, it.ejection()?))).take(self.left_out)
    }

    fn find(&self, address: &str) -> Option<Rc<Instance>> {
        let at = self.instances.binary_search_by(|it| it.endpoint.address.as_str().cmp(address));
        self.instances.get(at.ok()?).cloned()
    }

    fn max_left_out(&self) -> usize {
        if self.settings.never_ejects { 0 } else { self.instances.len() / 2 }
    }

    /// A sticky key leaves its instance only for an ejection, since a stall may be brief.
    fn is_skipped(&self, instance: &Instance) -> bool {
        match instance.standing() {
            Standing::Serving => false,
            Standing::Stalled(_) => self.settings.method() != Method::Sticky,
            Standing::Ejected(_) => true,
        }
    }

    fn has_room_for(&self, instance: &Instance) -> bool {
        self.left_out < self.max_left_out() || instance.ejection().is_some()
    }

    fn awaits(&mut self, instance: &Instance, before: &Totals, now: Ticks) {
        let is_stalling = {
            let mut health = instance.health.borrow_mut();
            health.begin(before);
            health.is_stalling(&self.totals) && health.standing == Standing::Serving
        };
        if is_stalling && self.has_room_for(instance) {
            instance.health.borrow_mut().standing = Standing::Stalled(now);
            self.rearrange(now);
        }
    }

    fn hears_from(&mut self, instance: &Instance, now: Ticks) {
        if instance.health.borrow_mut().answer() {
            self.rearrange(now);
        }
    }

    /// Counts the failures of the attempts before the last, and moves the request to its instance.
    #[cold]
    fn retried(&mut self, tries: &Tries, attempts: u8, has_failed: bool, now: Ticks) {
        self.charge(attempts, has_failed);
        Self::ended(tries, 1);
        tries.last_of(attempts).inspect(|it| it.in_flight.update(|count| count + 1));
        for instance in tries.iter().take(usize::from(attempts).min(tries.len()).saturating_sub(1))
        {
            self.failed(instance, now);
            self.hears_from(instance, now);
        }
    }

    /// A retry that only gets round a failed connection is free, so that a version with a few dead
    /// instances loses no request.
    fn charge(&mut self, attempts: u8, has_failed: bool) {
        if has_failed || !self.settings.retry_on.is_empty() {
            self.budget.spend(attempts.saturating_sub(1));
        }
    }

    #[cold]
    fn failed(&mut self, instance: &Instance, now: Ticks) {
        let deserves_ejection = instance.health.borrow_mut().fail(&self.totals);
        self.totals.failed += 1;
        let is_ejected = matches!(instance.standing(), Standing::Ejected(_));
        if deserves_ejection && !is_ejected && self.has_room_for(instance) {
            instance.health.borrow_mut().eject(now);
            self.rearrange(now);
        }
    }

    #[cold]
    fn rearrange(&mut self, now: Ticks) {
        self.has_news = true;
        self.arrange(now);
    }

    /// Sorts the instances into tiers, after any change of their number, standing or weight.
    fn arrange(&mut self, now: Ticks) {
        let left_out = || self.instances.iter().filter(|it| it.ejection().is_some());
        for instance in left_out().skip(self.max_left_out()) {
            instance.health.borrow_mut().restore(now);
            instance.sighting.set(self.watch.newcomer());
        }
        let weight_of = |instance: &Rc<Instance>| instance.endpoint.weight as f32;
        let ejected = left_out().filter(|it| it.ejection() != Some(EjectionKind::Stalled));
        self.ejected_share = ejected.map(weight_of).sum::<f32>()
            / self.instances.iter().map(weight_of).sum::<f32>().max(1.0);
        self.left_out = left_out().count();

        let (mut tiers, mut preferred) = (<[Vec<_>; 3]>::default(), 0.0);
        for instance in &self.instances {
            let is_preferred = self.settings.prefers(&self.version, &instance.endpoint.address);
            preferred += f64::from(is_preferred);
            let tier = if self.is_skipped(instance) { 2 } else { usize::from(!is_preferred) };
            tiers[tier].push(instance.clone());
        }
        if (tiers[0].len() as f64) < ENOUGH_PREFERRED * preferred {
            let others = std::mem::take(&mut tiers[1]);
            tiers[0].extend(others);
        }
        let window = self.settings.slow_start();
        let progress = |instance: &Instance| {
            let (added_at, window) = instance.added_at.zip(window)?;
            let age = TICK.as_secs_f64() * (now - added_at) as f64;
            Some(age / window.as_secs_f64()).filter(|part| *part < 1.0)
        };
        let weight = |instance: &Instance| match progress(instance) {
            Some(part) => (instance.endpoint.weight as f64 * part.max(LEAST_WEIGHT)) as u64,
            None => instance.endpoint.weight,
        };
        self.is_starting_slowly = self.instances.iter().any(|it| progress(it).is_some());
        self.tiers = tiers.map(|members| Tier::new(members, weight));
    }
}
