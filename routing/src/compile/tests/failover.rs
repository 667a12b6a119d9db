use super::*;

fn service(datacenter: &str) -> Service {
    Service { name: "web".into(), datacenter: (datacenter != "dc1").then(|| datacenter.into()) }
}

fn has_v1(datacenter: &str, up: bool) -> Input {
    let v1 =
        Instance { datacenter: datacenter.into(), on_member: true, ..instance("n", "v1", "::1") };
    Input::Instances(service(datacenter), Vec::from_iter(up.then_some(v1)))
}

fn serving(compiler: &mut Compiler, input: Input) -> Option<Value> {
    let apps = compiler.step(input)?;
    Some(column(&apps["web"]["versions"]["v1"]["instances"], "datacenter"))
}

#[test]
fn a_version_goes_to_the_first_readable_datacenter_that_has_it_and_comes_back() {
    let mut compiler = compiler();
    compiler
        .step(keys(&[("web/versions/v1/weight", "1"), ("web/failoverDatacenters", "DC3, dc2")]));
    assert!(compiler.services().map(|(_, dc)| dc).eq([None, Some("dc2"), Some("dc3")]));
    assert_eq!(serving(&mut compiler, has_v1("dc1", false)), None);
    assert_eq!(serving(&mut compiler, has_v1("dc2", true)), None);

    for (input, expected) in [
        (has_v1("dc3", true), "dc3"),
        (Input::Unreadable(service("dc3")), "dc2"),
        (has_v1("dc2", false), "dc3"),
        (has_v1("dc1", true), "dc1"),
        (Input::LostNodes(["n".to_owned()].into()), "dc3"),
    ] {
        assert_eq!(serving(&mut compiler, input), Some(json!([expected])));
    }
}

#[test]
fn a_version_that_is_up_here_waits_for_no_other_datacenter() {
    let mut compiler = compiler();
    compiler.step(keys(&[("web/versions/v1/weight", "1"), ("web/failoverDatacenters", "dc2")]));
    assert_eq!(serving(&mut compiler, has_v1("dc1", true)), Some(json!(["dc1"])));
}

#[test]
fn an_unreadable_datacenter_keeps_its_traffic_but_gets_none_that_another_version_can_take() {
    let mut compiler = compiler();
    let weights = ["web/versions/v1/weight", "web/versions/v2/weight"].map(|key| (key, "1"));
    compiler.step(keys(&[weights[0], weights[1], ("web/failoverDatacenters", "dc2")]));
    let here = |ids: &[&str]| {
        Input::Instances(service("dc1"), ids.iter().map(|id| instance("n", id, "::1")).collect())
    };
    compiler.step(has_v1("dc2", true));
    for (input, expected) in [
        (here(&["v2"]), json!(["dc2"])),
        (Input::Unreadable(service("dc2")), json!(["dc2"])),
        (here(&["v1", "v2"]), json!(["dc1"])),
        (here(&["v2"]), json!([])),
    ] {
        assert_eq!(serving(&mut compiler, input), Some(expected));
    }
}
