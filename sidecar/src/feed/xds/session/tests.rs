use prost::Message;
use serin_consul::KvEntry;
use serin_routing::compile::{Compiler, Input, Options};
use serin_routing::routes::Backend;

use super::super::messages::{Assignment, Cluster as EnvoyCluster, Status};
use super::*;

/// `keys` are those of `web`, between spaces. `instances` are versions, one for each instance.
fn routes(keys: &str, instances: &[&str]) -> Routes {
    let entry = |(key, value): (&str, &str)| KvEntry {
        key: format!("web/{key}"),
        value: value.into(),
        modify_index: 1,
    };
    let instance = |(port, version): (u16, &&str)| {
        let identity = ["dc1".into(), format!("node-{port}"), version.to_string()];
        Backend::restored(identity, ("10.0.0.1".into(), port), port, 1, Vec::new()).instance
    };
    let mut compiler = Compiler::new(Options::default());
    compiler.handle(Input::Keys(
        keys.split(' ').filter_map(|it| it.split_once('=')).map(entry).collect(),
    ));
    let instances = (1..).zip(instances).map(instance).map(|it| (*it).clone());
    compiler.handle(Input::Instances("web".into(), instances.collect()));
    compiler.compile().unwrap()
}

/// A session, and what an Envoy holds that takes every response.
struct Rig {
    session: Session,
    now: Instant,
    clusters: BTreeMap<String, (String, String)>,
    assignments: BTreeMap<String, (String, Assignment)>,
}

impl Rig {
    fn new() -> Self {
        let (session, clusters, assignments) = Default::default();
        let mut rig = Self { session, now: Instant::now(), clusters, assignments };
        rig.connect();
        rig
    }

    fn connect(&mut self) {
        self.session = Session::default();
        let clusters = self.clusters.iter().map(|(name, it)| (name.clone(), it.0.clone()));
        let assignments = self.assignments.iter().map(|(name, it)| (name.clone(), it.0.clone()));
        self.session.receive(DeltaRequest {
            initial_versions: clusters.collect(),
            ..request(CLUSTER_TYPE)
        });
        self.session.receive(DeltaRequest {
            subscribe: self.clusters.values().map(|it| it.1.clone()).collect(),
            initial_versions: assignments.collect(),
            ..request(ASSIGNMENT_TYPE)
        });
    }

    /// Returns how many clusters and assignments were sent.
    fn follow(&mut self, routes: Routes, stalled: &[&str]) -> [usize; 2] {
        let stalled =
            [("serin/web/v1".to_owned(), stalled.iter().map(|it| it.to_string()).collect())];
        self.session.follow(&Arc::new(Published::first(1, routes)), stalled.into(), self.now);
        self.exchange()
    }

    fn exchange(&mut self) -> [usize; 2] {
        let mut sent = [0, 0];
        while let Some(response) = self.session.respond(self.now) {
            assert!(self.session.settled().is_none(), "Envoy has not acknowledged it yet");
            let mut subscribe = Vec::new();
            for it in response.resources {
                sent[usize::from(response.type_url == ASSIGNMENT_TYPE)] += 1;
                if response.type_url == CLUSTER_TYPE {
                    let wanted =
                        EnvoyCluster::decode(&*it.resource.value).unwrap().eds.service_name;
                    subscribe.push(wanted.clone());
                    self.clusters.insert(it.name, (it.version, wanted));
                } else {
                    let assignment = Assignment::decode(&*it.resource.value).unwrap();
                    self.assignments.insert(it.name, (it.version, assignment));
                }
            }
            self.clusters.retain(|name, _| !response.removed.contains(name));
            self.session.receive(DeltaRequest {
                response_nonce: response.nonce,
                ..request(&response.type_url)
            });
            assert!(subscribe.is_empty() || self.session.settled().is_none(), "a cluster is empty");
            self.session.receive(DeltaRequest { subscribe, ..request(ASSIGNMENT_TYPE) });
        }
        assert!(self.session.settled().is_some());
        sent
    }

    fn tidy_after(&mut self, time: Duration, is_unused: bool) -> Vec<&String> {
        self.now += time;
        self.session.tidy(self.now, |_, _| is_unused);
        self.exchange();
        self.clusters.keys().collect()
    }

    fn health(&self, cluster: &str) -> Vec<i32> {
        let localities = &self.assignments[&self.clusters[cluster].1].1.localities;
        localities.iter().flat_map(|it| &it.endpoints).map(|it| it.health_status).collect()
    }
}

fn request(type_url: &str) -> DeltaRequest {
    DeltaRequest { type_url: type_url.into(), ..DeltaRequest::default() }
}

const BOTH: &str = "versions/v1/weight=1 versions/v2/weight=1";

#[test]
fn only_what_differs_is_sent_also_after_a_restart() {
    let mut rig = Rig::new();
    assert_eq!(rig.follow(routes(BOTH, &["v1", "v2"]), &[]), [2, 2]);
    let other_weights = "versions/v1/weight=9 versions/v2/weight=1 timeout=1s";
    assert_eq!(rig.follow(routes(other_weights, &["v1", "v2"]), &[]), [0, 0]);
    assert_eq!(rig.follow(routes(BOTH, &["v1", "v2", "v2"]), &[]), [0, 1]);
    rig.connect();
    assert_eq!(rig.follow(routes(BOTH, &["v1", "v2"]), &[]), [0, 1]);
    assert_eq!(rig.follow(routes(&format!("{BOTH} balance=sticky"), &["v1", "v2"]), &[]), [2, 2]);
}

#[test]
fn a_version_that_is_down_keeps_its_instances_and_a_removed_one_waits_for_its_users() {
    let mut rig = Rig::new();
    rig.follow(routes(BOTH, &["v1", "v2"]), &[]);
    assert_eq!(rig.follow(routes(BOTH, &["v1"]), &[]), [0, 0]);
    assert_eq!(rig.tidy_after(KEEP_INHERITED, true).len(), 2);
    rig.connect();
    assert_eq!(rig.follow(routes(BOTH, &["v1"]), &[]), [0, 0]);
    assert_eq!(rig.tidy_after(KEEP_INHERITED, true).len(), 2);

    rig.follow(routes("versions/v1/weight=1", &["v1"]), &[]);
    assert_eq!(rig.tidy_after(Duration::ZERO, true).len(), 2);
    assert_eq!(rig.tidy_after(KEEP_REMOVED, false).len(), 2);
    assert_eq!(rig.tidy_after(Duration::ZERO, true), ["serin/web/v1"]);
}

#[test]
fn at_most_half_of_the_instances_are_marked_as_stalled() {
    let mut rig = Rig::new();
    let routes = || routes("versions/v1/weight=1", &["v1"; 4]);
    rig.follow(routes(), &["10.0.0.1:2", "10.0.0.1:3", "10.0.0.1:4"]);
    assert_eq!(rig.health("serin/web/v1"), [0, 2, 2, 0]);
    assert_eq!(rig.follow(routes(), &[]), [0, 1]);
    assert_eq!(rig.health("serin/web/v1"), [0; 4]);
}

#[test]
fn a_refused_cluster_is_removed_and_holds_nothing_back() {
    let mut rig = Rig::new();
    rig.follow(routes(BOTH, &["v1"]), &[]);
    let with_tls =
        Arc::new(Published::first(1, routes(&format!("{BOTH} upstreamTls=true"), &["v1"])));
    rig.session.follow(&with_tls, Stalled::new(), rig.now);
    let response_nonce = rig.session.respond(rig.now).unwrap().nonce;
    let error_detail = Some(Status { message: "no such file".into() });
    rig.session.receive(DeltaRequest { response_nonce, error_detail, ..request(CLUSTER_TYPE) });
    rig.exchange();
    assert!(rig.clusters.is_empty());
    assert!(rig.session.refusals().eq([&("web".into(), "no such file".into()); 2]));
    assert_eq!(rig.follow(routes(BOTH, &["v1"]), &[]), [1, 1]);
}
