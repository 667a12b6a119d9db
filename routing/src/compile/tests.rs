mod ahead;
mod allocations;
mod failover;
mod health;
mod holds;
mod outages;
mod releases;
mod run;
mod tags;

use serde_json::{Value, json};
use serin_consul::Weights;
use serin_routemap::feed::MapId;

use super::*;
use run::Run;

pub(crate) fn instance(node: &str, id: &str, address: &str) -> Instance {
    Instance {
        datacenter: "dc1".into(),
        node: node.into(),
        id: id.into(),
        address: address.into(),
        port: 0,
        tags: Vec::new(),
        meta: BTreeMap::new(),
        weights: Weights::default(),
        health: Health::Passing,
        on_member: false,
    }
}

fn keys(pairs: &[(&str, &str)]) -> Input {
    let entry = |&(key, value): &(&str, &str)| KvEntry {
        key: key.into(),
        value: value.into(),
        modify_index: 1,
    };
    Input::Keys(pairs.iter().map(entry).collect())
}

impl Compiler {
    fn step(&mut self, input: Input) -> Option<Value> {
        self.handle(input);
        self.compile().map(|routes| serde_json::to_value(&routes).unwrap()["apps"].take())
    }

    /// Sets the keys, and gives each app one instance of `v1`.
    fn with_keys(&mut self, pairs: &[(&str, &str)]) -> Value {
        self.handle(keys(pairs));
        for service in Vec::from_iter(self.services().map(|(name, _)| Service::from(name))) {
            self.handle(Input::Instances(service, vec![instance("n", "v1", "127.0.0.1")]));
        }
        self.step(keys(pairs)).unwrap()
    }
}

fn compiler() -> Compiler {
    Compiler::new(Options::default())
}

fn column(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn the_first_routes_wait_for_every_app_and_later_ones_do_not() {
    let mut compiler = compiler();
    let two = [
        ("a/versions/v1/weight", "1"),
        ("b/versions/v1/weight", "1"),
        ("folder/", ""),
        ("stray", ""),
    ];
    assert_eq!(compiler.step(keys(&two)), None);
    assert_eq!(compiler.step(Input::Instances("a".into(), vec![])), None);
    let apps = compiler.step(Input::Instances("b".into(), vec![])).unwrap();
    assert_eq!(apps["b"]["versions"]["v1"]["instances"], json!([]));
    assert_eq!(compiler.step(keys(&two)), None);

    let apps = compiler.step(keys(&[("a/versions/v1/weight", "2"), ("c/hosts", "c")])).unwrap();
    assert_eq!(apps.as_object().unwrap().keys().collect::<Vec<_>>(), ["a"]);
}

#[test]
fn an_instance_belongs_by_id_then_meta_then_tag_then_to_all() {
    let mut compiler = compiler();
    let versions = ["v1", "v2", "v3", "all"].map(|id| format!("web/versions/{id}/weight"));
    compiler.handle(keys(&versions.each_ref().map(|key| (key.as_str(), "1"))));
    let marked = |id, meta: &str, tag: &str| Instance {
        meta: [("version".into(), meta.into())].into(),
        tags: vec![tag.into()],
        ..instance("n", id, "::1")
    };
    let instances = vec![
        marked("v1", "v2", "v3"),
        marked("b", "v2", "v3"),
        marked("c", "x", "v3"),
        marked("d", "x", "x"),
    ];
    let apps = compiler.step(Input::Instances("web".into(), instances)).unwrap();
    for (version, id) in [("v1", "v1"), ("v2", "b"), ("v3", "c"), ("all", "d")] {
        assert_eq!(column(&apps["web"]["versions"][version]["instances"], "id"), json!([id]));
    }
}

#[test]
fn only_usable_instances_serve_and_one_address_is_one_endpoint() {
    let mut compiler = Compiler::new(Options { allow_warning: true, ..Options::default() });
    compiler.handle(keys(&[("web/versions/v1/weight", "1")]));
    let with = |node, health, warning| Instance {
        health,
        weights: Weights { passing: 3, warning },
        ..instance(node, "v1", "::ffff:127.0.0.1")
    };
    compiler.handle(Input::Instances(
        "web".into(),
        vec![
            with("b", Health::Warning, 1),
            with("a", Health::Passing, 1),
            with("c", Health::Warning, 0),
            with("d", Health::Critical, 1),
            with("e", Health::Maintenance, 1),
            instance("f", "v1", "bad\r\nname"),
        ],
    ));
    let web = &compiler.compile().unwrap().apps["web"];
    let serving: Vec<_> = web.backends["v1"]
        .serving
        .iter()
        .map(|backend| (&*backend.instance.node, backend.weight))
        .collect();
    assert_eq!(serving, [("a", 3), ("b", 1)]);
    let [endpoint] = &*web.backends["v1"].endpoints else { panic!("not one endpoint") };
    assert_eq!((&*endpoint.address, endpoint.weight), ("127.0.0.1:80", 4 * 840));
}

#[test]
fn a_bad_value_keeps_the_last_good_rules_but_not_against_disabled() {
    let mut compiler = compiler();
    compiler.with_keys(&[("web/versions/v1/weight", "7")]);
    let bad = [
        ("web/versions/v1/weight", "ten"),
        ("web/hashSalt", "new"),
        ("web/versions/v1/disabled", "true"),
    ];
    let web = &compiler.with_keys(&bad)["web"];
    assert_eq!((&web["versions"]["v1"]["weight"], &web["hash_salt"]), (&json!(7.0), &json!("")));
    assert_eq!(web["versions"]["v1"]["up"], false);
    assert_eq!(column(&web["rejected"], "key"), json!(["web/versions/v1/weight"]));
    assert_eq!(compiler.with_keys(&bad[..2])["web"]["versions"]["v1"]["up"], true);
}

#[test]
fn with_no_last_good_rules_the_other_keys_apply() {
    let mut compiler = compiler();
    for salt in ["one", "two"] {
        let apps = compiler.with_keys(&[("web/versions/v1/weight", "ten"), ("web/hashSalt", salt)]);
        assert_eq!(apps["web"]["hash_salt"], salt);
    }
}

#[test]
fn the_incumbent_keeps_a_host_until_it_lets_go() {
    let mut compiler = compiler();
    compiler.with_keys(&[("a/hosts", "one"), ("b/hosts", "two")]);
    let apps = compiler.with_keys(&[("a/hosts", "two"), ("b/hosts", "two")]);
    assert_eq!((&apps["a"]["hosts"], &apps["b"]["hosts"]), (&json!(["one"]), &json!(["two"])));
    assert_eq!(
        apps["a"]["rejected"][0]["cause"],
        "app \"b\" already has host \"two\" and path \"/\""
    );

    let apps = compiler.step(keys(&[("a/hosts", "two")])).unwrap();
    assert_eq!((&apps["a"]["hosts"], &apps["a"]["rejected"]), (&json!(["two"]), &json!([])));
}

#[test]
fn apps_can_swap_hosts_and_else_the_first_by_name_wins() {
    let mut compiler = compiler();
    compiler.with_keys(&[("a/hosts", "one"), ("b/hosts", "two")]);
    let apps = compiler.with_keys(&[
        ("a/hosts", "two"),
        ("b/hosts", "one"),
        ("c/hosts", "d"),
        ("d/hosts", "d"),
    ]);
    let hosts: Value = ["a", "b", "c", "d"].iter().map(|app| apps[app]["hosts"].clone()).collect();
    assert_eq!(hosts, json!([["two"], ["one"], ["d"], ["d.*"]]));
}

#[test]
fn a_version_keeps_its_old_instance_until_the_new_one_resolves() {
    let mut compiler = compiler();
    compiler.with_keys(&[("web/versions/v1/weight", "1")]);
    let resolved = |apps: Option<Value>| {
        column(&apps.unwrap()["web"]["versions"]["v1"]["instances"], "resolved")
    };
    let named = vec![instance("n", "v1", "New.example"), instance("o", "v1", "gone.example")];
    assert_eq!(
        resolved(compiler.step(Input::Instances("web".into(), named))),
        json!([["127.0.0.1"]])
    );
    assert!(compiler.names().eq(["gone.example", "new.example"]));

    compiler
        .handle(Input::Addresses("gone.example".into(), Lookup::Missing("no such name".into())));
    let found = Input::Addresses("new.example".into(), Lookup::Found(vec![[127, 0, 0, 2].into()]));
    assert_eq!(resolved(compiler.step(found)), json!([["127.0.0.2"]]));
    compiler.step(keys(&[]));
    assert_eq!(compiler.names().count(), 0);
}

#[test]
fn a_tag_exposes_a_service_within_the_listed_apps() {
    let apps = vec![WildMatch::new("w*")];
    let mut compiler =
        Compiler::new(Options { expose_tag: Some("edge".into()), apps, ..Options::default() });
    assert_eq!(compiler.step(keys(&[("other/hosts", "x")])), None);
    let tagged = |name: &str, tag: &str| (name.to_owned(), vec![tag.to_owned()]);
    compiler.handle(Input::Catalog(
        [tagged("web", "edge"), tagged("worker", "no"), tagged("db", "edge")].into(),
    ));
    assert!(compiler.services().eq([("web", None)]));
    let edge = Instance { tags: vec!["edge".into()], ..instance("n", "x", "::1") };
    let apps = compiler.step(Input::Instances("web".into(), vec![edge])).unwrap();
    assert_eq!(apps["web"]["versions"]["all"]["up"], true);
    assert_eq!(compiler.step(Input::Catalog(BTreeMap::new())), Some(json!({})));
}

#[test]
fn a_lost_node_takes_its_instances_along_unless_it_is_external() {
    let mut compiler = compiler();
    compiler.handle(keys(&[("web/versions/v1/weight", "1")]));
    let on = |node, on_member| Instance { on_member, ..instance(node, "v1", "127.0.0.1") };
    compiler
        .step(Input::Instances("web".into(), vec![on("a", true), on("b", true), on("c", false)]));
    let mut serving_without = |lost: &[&str]| {
        let apps =
            compiler.step(Input::LostNodes(lost.iter().map(|node| node.to_string()).collect()));
        apps.map(|apps| column(&apps["web"]["versions"]["v1"]["instances"], "node"))
    };
    assert_eq!(serving_without(&["elsewhere"]), None);
    assert_eq!(serving_without(&["a", "c"]), Some(json!(["b", "c"])));
    assert_eq!(serving_without(&[]), Some(json!(["a", "b", "c"])));
}

#[test]
fn a_named_upstream_port_is_each_instances_own() {
    let mut run = Run::new(&[("web/versions/v1/weight", "1"), ("web/upstreamPort", " Admin ")]);
    let with = |node, port: Option<&str>| Instance {
        meta: port.map(|port| ("consul-port-admin".into(), port.into())).into_iter().collect(),
        ..instance(node, "v1", "127.0.0.1")
    };
    let instances = vec![with("a", Some("81")), with("b", None), with("c", Some("83"))];
    run.step(Input::Instances("web".into(), instances));
    let backends = &run.routes.apps["web"].backends["v1"];
    assert_eq!(Vec::from_iter(backends.serving.iter().map(|it| it.port)), [81, 83]);
    assert_eq!(backends.excluded[0].1, crate::routes::Exclusion::NoSuchPort);
}
