use std::time::{Duration, Instant};

use fastrand::Rng;

use super::CheckStatus::{self, Critical, Passing, Warning};
use super::check::Outcome;
use super::state::State;
use crate::agent_config::services::tests::hcl;
use crate::catalog::{Change, CheckRecord, Listed, NodeRecord, ServiceRecord};
use crate::gossip::Identity;

/// A state, and a catalog that takes its writes as Consul's does.
struct Scene {
    state: State,
    catalog: Listed,
    now: Instant,
    writes: usize,
}

fn web(keys: &str) -> String {
    format!(r#"service {{ name = "web", check {{ tcp = "a:1", interval = "1s", {keys} }} }}"#)
}

impl Scene {
    fn new(text: &str) -> Self {
        let now = Instant::now();
        let state = State::new(hcl(text), now, Rng::with_seed(1));
        let mut scene = Self { state, catalog: Listed::default(), now, writes: 0 };
        scene.compare();
        scene
    }

    fn node(&self) -> NodeRecord {
        self.state.node.record(&Identity {
            id: "1".into(),
            name: "n".into(),
            address: [10, 0, 0, 1].into(),
        })
    }

    fn compare(&mut self) {
        self.state.compare(&self.node(), self.catalog.clone());
        self.state.retry();
        self.write(|| false);
    }

    fn write(&mut self, mut fails: impl FnMut() -> bool) {
        while let Some(write) = self.state.take_write() {
            let is_done = !fails() && self.apply(write.change).is_some();
            self.state.note_ended(&write.subject, (!is_done).then(String::new));
            self.writes += 1;
        }
    }

    fn apply(&mut self, change: Change) -> Option<()> {
        let (node, Listed { services, checks, .. }) = (self.node(), &mut self.catalog);
        match change {
            Change::Node => self.catalog.node = Some(node),
            Change::Service(service, own) => {
                services.insert(service.id.clone(), *service);
                return own
                    .into_iter()
                    .try_for_each(|check| self.apply(Change::Check(check.into())));
            }
            Change::Check(check) => {
                (check.service_id.is_empty() || services.contains_key(&check.service_id))
                    .then_some(())?;
                checks.retain(|known| known.id != check.id);
                checks.push(*check);
                checks.sort_by(|one, other| one.id.cmp(&other.id));
            }
            Change::RemoveService(id) => {
                services.remove(&id);
                checks.retain(|check| check.service_id != id);
            }
            Change::RemoveCheck(id) => checks.retain(|check| check.id != id),
        }
        Some(())
    }

    /// Lets a second pass, in which each check has this result.
    fn run(&mut self, status: CheckStatus, output: &str) {
        self.now += Duration::from_secs(1);
        for check in self.state.take_due_checks(self.now) {
            self.state.conclude(&check, Outcome { status, output: output.into() }, self.now);
        }
        self.state.advance(self.now);
    }

    fn statuses(&mut self, results: &[CheckStatus]) -> String {
        let each = results.iter().map(|result| {
            self.run(*result, "");
            self.write(|| false);
            self.catalog.checks[0].status[..1].to_owned()
        });
        each.collect()
    }
}

#[test]
fn a_status_changes_after_as_many_results_as_the_keys_say() {
    let mut scene = Scene::new(&web(
        "success_before_passing = 2, failures_before_warning = 2, failures_before_critical = 3",
    ));
    assert_eq!(scene.catalog.checks[0].status, "critical");
    let results = [
        Passing, Critical, Passing, Critical, Critical, Critical, Passing, Critical, Passing,
        Warning, Passing,
    ];
    assert_eq!(scene.statuses(&results), "ppppwccccwp");
    assert_eq!(Scene::new(&web(r#"status = "passing""#)).catalog.checks[0].status, "passing");
}

#[test]
fn an_output_that_keeps_changing_is_written_as_rarely_as_an_agent_writes_it() {
    let mut scene = Scene::new(&web(""));
    scene.writes = 0;
    for second in 0..3600 {
        scene.run(Passing, &second.to_string());
        scene.compare();
    }
    assert!((8..=25).contains(&scene.writes), "{}", scene.writes);
    assert!(scene.catalog.checks[0].output.parse::<u32>().unwrap() >= 3600 - 451);
}

#[test]
fn a_service_that_stays_critical_is_deregistered_until_the_files_are_read_again() {
    let text = web(r#"deregister_critical_service_after = "2m""#);
    let mut scene = Scene::new(&text);
    scene.statuses(&[&[Critical; 119][..], &[Warning], &[Critical; 120]].concat());
    scene.run(Critical, "");
    scene.compare();
    assert!(
        scene.catalog.services.is_empty()
            && scene.catalog.checks.is_empty()
            && scene.state.deadline().is_none()
    );
    scene.state.replace(hcl(&text), scene.now);
    assert_eq!(scene.statuses(&[Passing]), "p");
}

#[test]
fn new_files_keep_a_status_and_void_a_result_of_the_old_ones() {
    let mut scene = Scene::new(&web(""));
    scene.statuses(&[Passing]);
    let running = scene.state.take_due_checks(scene.now + Duration::from_secs(1)).remove(0);
    scene.state.replace(hcl(&web(r#"notes = "new""#)), scene.now);
    scene.state.conclude(&running, Outcome { status: Critical, output: String::new() }, scene.now);
    scene.write(|| false);
    assert_eq!(
        [&scene.catalog.checks[0].status, &scene.catalog.checks[0].notes],
        ["passing", "new"]
    );
}

#[test]
fn others_may_change_only_the_tags_that_the_service_lets_them() {
    let mut scene = Scene::new(
        r#"services = [{ name = "a", tags = ["1"] }, { name = "b", tags = ["1"], enable_tag_override = true }]"#,
    );
    scene
        .catalog
        .services
        .values_mut()
        .for_each(|service| (service.tags, service.port) = (vec!["2".into()], 9));
    scene.compare();
    let brief = scene.catalog.services.values().map(|it| (&*it.tags[0], it.port));
    assert_eq!(Vec::from_iter(brief), [("1", 0), ("2", 0)]);
}

#[test]
fn a_check_that_is_written_with_its_service_is_no_longer_a_problem() {
    let mut scene = Scene::new("");
    scene.state.replace(hcl(&web("")), scene.now);
    scene.write(|| true);
    scene.run(Passing, "");
    scene.write(|| true);
    assert_eq!(scene.state.report(scene.now).problems.len(), 3);
    scene.compare();
    assert_eq!(scene.catalog.checks[0].status, "passing");
    assert_eq!(scene.state.report(scene.now).problems, [""; 0]);
}

#[test]
fn comparisons_come_within_the_interval_of_an_agent() {
    let mut state = Scene::new("").state;
    for (members, most) in [(0, 60), (128, 60), (129, 120), (5000, 420)] {
        assert!(
            (most / 2..=most).contains(&state.comparison_interval(members).as_secs()),
            "{members}"
        );
    }
}

#[test]
fn after_any_history_one_comparison_leaves_what_a_new_member_would_write() {
    let files = [
        web(""),
        web(r#"id = "own""#) + r#" node_meta { a = "1" }"#,
        web("") + r#" check { name = "own", service_id = "web", token = "t", tcp = "a:1", interval = "1s" }"#,
        r#"service { name = "cart", tags = ["x"] } check { name = "own", tcp = "a:1", interval = "1s" }"#.into(),
    ];
    for seed in 0..300 {
        let (mut rng, mut text) = (Rng::with_seed(seed), &files[0]);
        let mut scene = Scene::new(text);
        let id = |rng: &mut Rng| ["web", "cart", "own", "service:web"][rng.usize(..4)].to_owned();
        for _ in 0..20 {
            let behind_its_back = match rng.usize(..7) {
                0 => Change::RemoveService(id(&mut rng)),
                1 => Change::RemoveCheck(id(&mut rng)),
                2 => Change::Service(
                    ServiceRecord { id: id(&mut rng), ..Default::default() }.into(),
                    Vec::new(),
                ),
                3 => Change::Check(
                    CheckRecord {
                        id: id(&mut rng),
                        service_id: id(&mut rng),
                        status: "passing".into(),
                        ..Default::default()
                    }
                    .into(),
                ),
                4 => {
                    text = &files[rng.usize(..files.len())];
                    scene.state.replace(hcl(text), scene.now);
                    continue;
                }
                _ => {
                    scene.run(CheckStatus::ALL[rng.usize(..3)], "");
                    scene.write(|| rng.usize(..3) == 0);
                    continue;
                }
            };
            scene.apply(behind_its_back);
        }
        let mut new = Scene::new(text);
        for scene in [&mut scene, &mut new] {
            scene.run(Warning, "");
            scene.compare();
        }
        assert_eq!(scene.catalog, new.catalog, "seed {seed}");
        let writes = scene.writes;
        scene.compare();
        assert!(scene.writes <= writes + 1 && scene.state.failures.is_empty(), "seed {seed}");
    }
}
