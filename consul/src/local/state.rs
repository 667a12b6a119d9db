//! Decides which checks to run and what to write to the catalog. The caller supplies the time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use fastrand::Rng;

use super::check::{Check, Outcome};
use super::{CheckDefinition, LocalNode, ServiceDefinition, Token};
use crate::catalog::{Change, Listed, NodeRecord, ServiceRecord};

/// The servers keep these themselves.
const SERVER_SERVICE: &str = "consul";
const MEMBERSHIP_CHECK: &str = "serfHealth";

/// Consul sets meta and tagged addresses that start so.
const RESERVED: &str = "consul-";

/// Names one of a node's records.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Node,
    Service(String),
    Check(String),
}

pub(super) struct Write {
    pub(super) subject: Subject,
    pub(super) change: Change,
    /// If Consul denies the write with one token, the next is tried.
    pub(super) tokens: Vec<Token>,
}

pub(super) struct Service {
    definition: ServiceDefinition,
    /// These replace the definition's tags, if `enable_tag_override` lets others change them.
    tags: Option<Vec<String>>,
    is_written: bool,
}

pub(super) struct State {
    /// Its services and checks have been moved to the fields below.
    pub(super) node: LocalNode,
    /// Whether the node should have anything at all. If not, its own record is left alone.
    pub(super) has_definitions: bool,
    pub(super) services: BTreeMap<String, Service>,
    pub(super) checks: BTreeMap<String, Check>,
    /// The last write of each of these failed, for this cause.
    pub(super) failures: BTreeMap<Subject, String>,
    is_node_written: bool,
    /// These are to be removed from the catalog, and were written with this token.
    removals: BTreeMap<Subject, Token>,
    rng: Rng,
}

impl State {
    pub(super) fn new(node: LocalNode, now: Instant, rng: Rng) -> Self {
        let (services, checks, failures, removals) = Default::default();
        let mut state = Self {
            node: LocalNode::default(),
            has_definitions: false,
            services,
            checks,
            failures,
            is_node_written: true,
            removals,
            rng,
        };
        state.replace(node, now);
        state
    }

    /// Takes new definitions. A check that keeps its ID keeps its status, as in Consul.
    pub(super) fn replace(&mut self, mut node: LocalNode, now: Instant) {
        let (mut old_services, mut old_checks) =
            (mem::take(&mut self.services), mem::take(&mut self.checks));
        let had_definitions = mem::replace(&mut self.has_definitions, !node.is_empty());
        for (id, definition) in mem::take(&mut node.services) {
            let same = old_services.remove(&id).filter(|old| old.definition == definition);
            self.services
                .insert(id, same.unwrap_or(Service { definition, tags: None, is_written: false }));
        }
        for (id, definition) in mem::take(&mut node.checks) {
            let mut check = Check::new(definition, now, &mut self.rng);
            match old_checks.remove(&id) {
                Some(old) if old.definition == check.definition => check = old,
                Some(old) => (check.status, check.output) = (old.status, old.output),
                None => {}
            }
            self.checks.insert(id, check);
        }
        self.remove(old_services, old_checks);
        let same_record = (&node.meta, &node.tagged_addresses, &node.locality, node.wan_address)
            == (
                &self.node.meta,
                &self.node.tagged_addresses,
                &self.node.locality,
                self.node.wan_address,
            );
        self.is_node_written &= same_record && (had_definitions || !self.has_definitions);
        self.node = node;
    }

    /// Removes these services, with their checks.
    pub(super) fn deregister(&mut self, ids: &[String]) {
        let services = self.services.extract_if(.., |id, _| ids.contains(id)).collect();
        self.checks.retain(|_, check| !ids.iter().any(|id| id == check.service_id()));
        self.remove(services, BTreeMap::new());
    }

    fn remove(&mut self, services: BTreeMap<String, Service>, checks: BTreeMap<String, Check>) {
        // Consul removes a service's checks with it.
        let checks =
            checks.into_iter().filter(|(_, check)| !services.contains_key(check.service_id()));
        self.removals
            .extend(checks.map(|(id, it)| (Subject::Check(id), it.definition.token.clone())));
        self.removals.extend(
            services.into_iter().map(|(id, it)| (Subject::Service(id), it.definition.token)),
        );
    }

    /// Returns the checks to run now. Each needs a call of [`Self::conclude`].
    pub(super) fn take_due_checks(&mut self, now: Instant) -> Vec<Arc<CheckDefinition>> {
        let due = |check: &mut Check| {
            check.runs_at.take_if(|at| *at <= now).map(|_| check.definition.clone())
        };
        self.checks.values_mut().filter_map(due).collect()
    }

    /// Takes a check's result, unless its definition has been replaced meanwhile. Returns whether
    /// its status has changed.
    pub(super) fn conclude(
        &mut self,
        of: &Arc<CheckDefinition>,
        outcome: Outcome,
        now: Instant,
    ) -> bool {
        let delay = self.node.output_interval.mul_f64(0.5 + self.rng.f64());
        let check = self.checks.get_mut(&of.record.id).filter(|it| Arc::ptr_eq(&it.definition, of));
        check.is_some_and(|check| {
            let before = check.status;
            check.conclude(outcome, now, delay);
            check.status != before
        })
    }

    /// Does what is due, and returns the services that have been critical for too long.
    pub(super) fn advance(&mut self, now: Instant) -> Vec<String> {
        for check in self.checks.values_mut() {
            check.is_written &= check.output_due.take_if(|due| *due <= now).is_none();
        }
        let overdue =
            self.checks.values().filter(|it| it.deregisters_at().is_some_and(|at| at <= now));
        let overdue = Vec::from_iter(overdue.map(|check| check.service_id().to_owned()));
        self.deregister(&overdue);
        overdue
    }

    /// Returns when [`Self::advance`] and [`Self::take_due_checks`] are next needed.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.checks
            .values()
            .flat_map(|it| [it.runs_at, it.output_due, it.deregisters_at()])
            .flatten()
            .min()
    }

    /// Notes every difference from what the catalog has.
    pub(super) fn compare(&mut self, own: &NodeRecord, listed: Listed) {
        if self.has_definitions {
            self.is_node_written &= listed.node.is_some_and(|listed| is_same_node(own, listed));
        }
        for (id, service) in &mut self.services {
            let listed = listed.services.get(id);
            if service.definition.record.enable_tag_override {
                service.tags = listed.map(|listed| listed.tags.clone()).or(service.tags.take());
            }
            service.is_written &=
                listed.is_some_and(|it| is_same_service(service.record(), it.clone()));
        }
        let checks = BTreeMap::from_iter(listed.checks.iter().map(|check| (&check.id, check)));
        for (id, check) in &mut self.checks {
            check.is_written &= checks.get(id).is_some_and(|listed| check.is_listed_as(listed));
        }
        let is_stray = |id: &String| !self.services.contains_key(id) && id != SERVER_SERVICE;
        let services = listed.services.keys().filter(|id| is_stray(id));
        let checks = listed.checks.iter().filter(|check| {
            !self.checks.contains_key(&check.id)
                && check.id != MEMBERSHIP_CHECK
                && (check.service_id.is_empty() || !is_stray(&check.service_id))
        });
        let strays = services.cloned().map(Subject::Service);
        for subject in strays.chain(checks.map(|check| Subject::Check(check.id.clone()))) {
            self.removals.entry(subject).or_default();
        }
        // A removal that failed is found again above, if it is still needed.
        let mut failures = mem::take(&mut self.failures);
        failures.retain(|subject, _| self.has(subject) || self.removals.contains_key(subject));
        self.failures = failures;
    }

    /// Has each write that failed made again.
    pub(super) fn retry(&mut self) {
        for subject in Vec::from_iter(self.failures.keys().cloned()) {
            let is_written = match &subject {
                Subject::Node => Some(&mut self.is_node_written),
                Subject::Service(id) => self.services.get_mut(id).map(|it| &mut it.is_written),
                Subject::Check(id) => self.checks.get_mut(id).map(|it| &mut it.is_written),
            };
            match is_written {
                Some(is_written) => *is_written = false,
                None => drop(self.removals.entry(subject).or_default()),
            }
        }
    }

    /// Returns the next write, which is taken to succeed unless [`Self::note_ended`] says otherwise.
    pub(super) fn take_write(&mut self) -> Option<Write> {
        if !mem::replace(&mut self.is_node_written, true) {
            let tokens = vec![self.node.agent_token.clone()];
            return Some(Write { subject: Subject::Node, change: Change::Node, tokens });
        }
        if let Some((id, service)) = self.services.iter_mut().find(|(_, it)| !it.is_written) {
            service.is_written = true;
            // Each check has a copy of its service's name and tags, so all are written again.
            let own = self.checks.values_mut().filter(|check| check.service_id() == id);
            let checks = own.filter_map(|check| {
                check.is_written = false;
                (check.definition.token == service.definition.token).then(|| check.write())
            });
            let checks = Vec::from_iter(checks);
            // These checks now succeed or fail with their service.
            for check in &checks {
                self.failures.remove(&Subject::Check(check.id.clone()));
            }
            let change = Change::Service(service.record().into(), checks);
            let tokens = vec![service.definition.token.clone()];
            return Some(Write { subject: Subject::Service(id.clone()), change, tokens });
        }
        if let Some((id, check)) = self.checks.iter_mut().find(|(_, it)| !it.is_written) {
            let (change, tokens) =
                (Change::Check(check.write().into()), vec![check.definition.token.clone()]);
            return Some(Write { subject: Subject::Check(id.clone()), change, tokens });
        }
        // Removals come last, so that a service whose check is replaced is never without one.
        while let Some((subject, token)) = self.removals.pop_first() {
            let change = match &subject {
                Subject::Service(id) if !self.has(&subject) => Change::RemoveService(id.clone()),
                Subject::Check(id) if !self.has(&subject) => Change::RemoveCheck(id.clone()),
                _ => continue,
            };
            let mut tokens = vec![self.node.agent_token.clone(), token, None];
            tokens.dedup();
            return Some(Write { subject, change, tokens });
        }
        None
    }

    /// Takes the end of a write, with the cause if it failed. Returns whether that failure is news.
    pub(super) fn note_ended(&mut self, subject: &Subject, cause: Option<String>) -> bool {
        let known = self.failures.remove(subject);
        let is_news = cause.is_some() && cause != known;
        self.failures.extend(cause.map(|cause| (subject.clone(), cause)));
        is_news
    }

    /// Consul ignores the case of an ID, so removing `Web` would remove `web`.
    fn has(&self, subject: &Subject) -> bool {
        match subject {
            Subject::Node => true,
            Subject::Service(id) => self.services.keys().any(|own| own.eq_ignore_ascii_case(id)),
            Subject::Check(id) => self.checks.keys().any(|own| own.eq_ignore_ascii_case(id)),
        }
    }

    /// Returns the time until the next comparison. As an agent's, it grows with the logarithm of
    /// the number of members beyond 128.
    pub(super) fn comparison_interval(&mut self, members: usize) -> Duration {
        let scale = members.div_ceil(128).next_power_of_two().ilog2() + 1;
        (Duration::from_secs(30) * scale).mul_f64(1.0 + self.rng.f64())
    }
}

impl Service {
    fn record(&self) -> ServiceRecord {
        let record = self.definition.record.clone();
        ServiceRecord { tags: self.tags.clone().unwrap_or(record.tags), ..record }
    }
}

/// The servers add meta of their own, and an old one drops the locality.
fn is_same_node(own: &NodeRecord, mut listed: NodeRecord) -> bool {
    listed.meta.retain(|key, _| own.meta.contains_key(key) || !key.starts_with(RESERVED));
    *own == NodeRecord {
        name: own.name.clone(),
        locality: listed.locality.or(own.locality.clone()),
        ..listed
    }
}

/// The servers add virtual addresses, and an old one drops the newer fields.
fn is_same_service(own: ServiceRecord, mut listed: ServiceRecord) -> bool {
    listed
        .tagged_addresses
        .retain(|tag, _| own.tagged_addresses.contains_key(tag) || !tag.starts_with(RESERVED));
    listed.locality = listed.locality.or(own.locality.clone());
    if listed.socket_path.is_empty() {
        listed.socket_path.clone_from(&own.socket_path);
    }
    own == listed
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node => f.write_str("this node"),
            Self::Service(id) => write!(f, "the service {id:?}"),
            Self::Check(id) => write!(f, "the check {id:?}"),
        }
    }
}
