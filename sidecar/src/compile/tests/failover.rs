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
