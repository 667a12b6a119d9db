use super::*;

const KEYS: [(&str, &str); 3] = [
    ("web/versions/v1/weight", "1"),
    ("web/versions/v2/weight", "1"),
    ("web/versions/v3/weight", "0"),
];

fn compiler() -> Compiler {
    let mut compiler = Compiler::new(Options { allow_warning: true, ..Options::default() });
    compiler.handle(keys(&KEYS));
    compiler
}

/// Also names the failing check, as the Consul client does.
fn set_health(instance: &mut Instance, health: Health) {
    instance.health = health;
    instance.meta.remove("consul-failing-check");
    if health != Health::Passing {
        instance.meta.insert("consul-failing-check".into(), format!("is {health:?}"));
        assert!(instance.failing_check().is_some());
    }
}

#[test]
fn a_failing_check_does_not_make_all_instances_be_assigned_again() {
    let old = instance("n", "v1", "10.0.0.1");
    let changes = |new: &Instance| {
        let new = Registered::from(new.clone());
        crate::compile::health::changes(&[old.clone().into()], &[new]).map(|it| it.len())
    };
    let mut new = old.clone();
    set_health(&mut new, Health::Critical);
    assert_eq!(changes(&new), Some(1));
    new.meta.insert("version".into(), "v2".into());
    assert_eq!(changes(&new), None);
}

#[test]
fn a_change_of_health_gives_the_routes_that_a_fresh_start_gives() {
    let healths = [Health::Passing, Health::Warning, Health::Critical, Health::Maintenance];
    let outcome = |compiler: &mut Compiler| {
        let routes = compiler.compile().unwrap();
        (serde_json::to_value(&routes).unwrap()["apps"].take(), routes.apps["web"].to_app())
    };
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        // Some share an address or even an identity, and some belong to no version.
        let mut instances = Vec::from_iter((0..12).map(|_| {
            let (node, id) = (format!("n{}", random.u8(..20)), format!("v{}", random.u8(1..5)));
            let weights = Weights { passing: random.u32(1..4), warning: random.u32(..3) };
            Instance { weights, ..instance(&node, &id, &format!("10.0.0.{}", random.u8(..5))) }
        }));
        instances.sort_by_key(|it| (it.node.clone(), it.id.clone()));
        let mut running = compiler();
        for _ in 0..30 {
            for _ in 0..random.usize(1..3) {
                for _ in 0..random.usize(..4) {
                    set_health(&mut instances[random.usize(..12)], healths[random.usize(..4)]);
                }
                running.handle(Input::Instances("web".into(), instances.clone()));
            }
            let mut fresh = compiler();
            fresh.handle(Input::Instances("web".into(), instances.clone()));
            let ((document, app), expected) = (outcome(&mut running), outcome(&mut fresh));
            assert_eq!(document["web"]["versions"], expected.0["web"]["versions"], "seed {seed}");
            assert_eq!(
                serin_routemap::feed::AppChange::between("web", Some(&app), Some(&expected.1)),
                None
            );
        }
    }
}
