use super::*;

const BOTH: RouteTags = RouteTags { serin: true, fabio: true };

/// Stands for Consul, and gives a service's instances only while the compiler watches it.
struct Tagged {
    run: Run,
    services: BTreeMap<String, Vec<Instance>>,
    watched: BTreeSet<String>,
}

impl Tagged {
    fn new(pairs: &[(&str, &str)]) -> Self {
        let mut run = Run::with(Options { route_tags: BOTH, ..Options::default() });
        run.step(keys(pairs));
        Self { run, services: BTreeMap::new(), watched: BTreeSet::new() }
    }

    /// Each text has the tags of one instance, with `|` between them. A leading `!` makes it fail.
    fn set(&mut self, service: &str, all: &[&str]) {
        self.set_in_order(service, all, false);
    }

    fn set_in_order(&mut self, service: &str, all: &[&str], catalog_first: bool) {
        let each = |(at, tags): (u16, &&str)| Instance {
            health: if tags.starts_with('!') { Health::Critical } else { Health::Passing },
            tags: tags.trim_start_matches('!').split('|').map(str::to_owned).collect(),
            port: at + u16::from(service.as_bytes()[0]) * 100,
            ..instance(&format!("{service}{at}"), service, "127.0.0.1")
        };
        self.services.insert(service.to_owned(), (1..).zip(all).map(each).collect());
        for is_catalog in [catalog_first, !catalog_first] {
            if is_catalog {
                let present = self.services.iter().filter(|(_, list)| !list.is_empty());
                let tags =
                    |list: &Vec<Instance>| list.iter().flat_map(|it| it.tags.clone()).collect();
                self.run.step(Input::Catalog(
                    present.map(|(name, list)| (name.clone(), tags(list))).collect(),
                ));
            } else {
                self.watched.remove(service);
            }
            self.deliver();
        }
    }

    fn deliver(&mut self) {
        loop {
            let wanted =
                Vec::from_iter(self.run.compiler.services().map(|(name, _)| name.to_owned()));
            assert!(
                wanted.is_sorted() && wanted.iter().all(|name| !name.contains('/')),
                "{wanted:?}"
            );
            self.watched.retain(|name| wanted.contains(name));
            let Some(new) = wanted.into_iter().find(|it| self.watched.insert(it.clone())) else {
                return;
            };
            let instances = self.services.get(&new).cloned().unwrap_or_default();
            self.run.step(Input::Instances(new.as_str().into(), instances));
        }
    }

    fn split(&self, app: &str) -> String {
        let parts = self.run.routes.apps[app]
            .versions()
            .map(|it| format!("{}={:.0}", it.id, it.part * 100.0));
        Vec::from_iter(parts).join(" ")
    }

    fn json(&self) -> Value {
        serde_json::to_value(&self.run.routes).unwrap()["apps"].take()
    }
}

#[test]
fn weights_are_per_healthy_instance_as_in_fabio() {
    for (weights, split) in [
        (&["", "", "0.1", "0.1"][..], "web:rest=80 web:weighted=20"),
        (&["", "0.1", "!0.1"], "web:rest=90 web:weighted=10"),
        (&["!", "0.1"], "web:rest=0 web:weighted=100"),
        (&["0.1", "0.3"], "web:0.1=25 web:0.3=75"),
        (&["", "3", "1"], "web:1=25 web:3=75 web:rest=0"),
        (&["0", "-1", "0.5"], "web:rest=50 web:weighted=50"),
    ] {
        let tags = Vec::from_iter(weights.iter().map(|it| {
            let (mark, weight) = it.split_at(usize::from(it.starts_with('!')));
            format!("{mark}urlprefix-/ {}{weight}", if weight.is_empty() { "" } else { "weight=" })
        }));
        let mut consul = Tagged::new(&[]);
        consul.set("web", &Vec::from_iter(tags.iter().map(String::as_str)));
        assert_eq!(consul.split("/"), split, "{weights:?}");
    }
    let mut consul = Tagged::new(&[]);
    consul.set(
        "blue",
        &["urlprefix-A.test", "urlprefix-a.test./", "urlprefix-a.test//|urlprefix-a.test/"],
    );
    consul.set("green", &["urlprefix-a.test/"]);
    assert_eq!(consul.split("a.test/"), "blue:rest=75 green:rest=25");
}

#[test]
fn a_route_is_held_when_its_service_vanishes_and_not_when_its_tag_is_removed() {
    for catalog_first in [false, true] {
        let mut consul = Tagged::new(&[]);
        consul.set("web", &["urlprefix-/a|urlprefix-/b"]);
        consul.set("shop", &["serin.hosts=shop.test"]);
        consul.set_in_order("web", &["urlprefix-/a"], catalog_first);
        assert_eq!(consul.run.apps(), ["/a", "shop"]);
        consul.set_in_order("web", &["!urlprefix-/a"], catalog_first);
        assert!(consul.run.routes.apps["/a"].hold.is_some());
        consul.set("web", &["urlprefix-/a"]);
        for service in ["web", "shop"] {
            consul.set_in_order(service, &[], catalog_first);
        }
        assert_eq!([consul.split("/a"), consul.split("shop")], ["web:rest=100", "all=100"]);
        assert_eq!(consul.json()["shop"]["hosts"], json!(["shop.test"]));
        consul.run.pass(61);
        consul.deliver();
        assert!(consul.run.apps().is_empty() && consul.watched.is_empty());
    }
}

#[test]
fn nothing_reaches_an_instance_past_a_restriction() {
    let mut consul = Tagged::new(&[]);
    consul.set("web", &["urlprefix-/|urlprefix-/admin", "urlprefix-/admin"]);
    consul.set(
        "web",
        &[
            "urlprefix-/|urlprefix-/admin",
            "urlprefix-/admin strip=/x DENY=ip:1.2.3.4|serin.disabled=false",
        ],
    );
    assert!(consul.run.routes.apps["/admin"].rules.disabled);
    assert_eq!(consul.run.apps(), ["/", "/admin"]);
    // No route of serin's could stand in for these, so the instance's other routes go too.
    for tag in ["urlprefix-a.test:8443/admin auth=x", "urlprefix-a*.test/admin allow=ip:::1"] {
        consul.set("shop", &[&format!("urlprefix-shop.test/|{tag}")]);
        assert!(consul.run.routes.apps["shop.test/"].rules.disabled, "{tag}");
    }
    let many = Vec::from_iter((0..=100).map(|at| format!("urlprefix-shop.test/{at}"))).join("|");
    consul.set("shop", &[&many]);
    assert!(
        consul.json()["shop.test/0"]["rejected"][0]["cause"]
            .to_string()
            .contains("over 100 routes")
    );
}

#[test]
fn an_instance_with_other_options_is_left_out_and_a_bad_tag_keeps_the_last_good_rules() {
    let mut consul = Tagged::new(&[]);
    consul.set(
        "web",
        &["urlprefix-/a strip=/a|serin.timeout=1s", "urlprefix-/a strip=/a", "urlprefix-/a"],
    );
    let app = &consul.json()["/a"];
    assert_eq!(column(&app["versions"]["web:rest"]["instances"], "node"), json!(["web1", "web2"]));
    assert_eq!(
        (&app["warnings"][0]["key"], &app["balancing"]),
        (&json!(r#"tag "urlprefix-/a" of web"#), &json!({"timeout": "1s"}))
    );
    consul.set("web", &["urlprefix-/a strip=/a|serin.timeout=soon"]);
    let app = &consul.json()["/a"];
    assert_eq!(
        (&app["rejected"][0]["key"], &app["balancing"]),
        (&json!("tag serin.timeout"), &json!({"timeout": "1s"}))
    );
}

#[test]
fn any_history_ends_in_the_routes_that_a_new_sidecar_has() {
    const TAGS: [&str; 8] = [
        "",
        "urlprefix-/a",
        "urlprefix-/a weight=0.2",
        "!urlprefix-/a|urlprefix-/b",
        "urlprefix-/b strip=/b",
        "serin.timeout=1s",
        "serin.timeout=2s|urlprefix-/c",
        "urlprefix-\u{e9}/%zz weight=nan",
    ];
    let pairs = [("Web/hashSalt", "1"), ("shop/hashSalt", "1")];
    for seed in 0..150 {
        let (mut rng, mut consul) = (fastrand::Rng::with_seed(seed), Tagged::new(&pairs));
        for _ in 0..12 {
            let tags = Vec::from_iter((0..rng.usize(..4)).map(|_| TAGS[rng.usize(..TAGS.len())]));
            consul.set_in_order(["web", "shop", "cart"][rng.usize(..3)], &tags, rng.bool());
        }
        // The keys of an app in KV outlast its last instance.
        ["web", "shop"].into_iter().for_each(|it| consul.set(it, &[TAGS[rng.usize(..TAGS.len())]]));
        consul.run.pass(601);
        consul.run.compiler.accept(None).unwrap();
        consul.run.compile();
        let mut new = Tagged { services: consul.services.clone(), ..Tagged::new(&pairs) };
        new.set("none", &[]);
        let brief = |consul: &Tagged| {
            let apps = consul.run.routes.apps.iter().filter(|(_, app)| app.rejected.is_empty());
            Vec::from_iter(
                apps.map(|(name, app)| (name.clone(), app.to_app(), app.rules.balancing.clone())),
            )
        };
        assert_eq!(
            (consul.run.apps(), brief(&consul)),
            (new.run.apps(), brief(&new)),
            "seed {seed}"
        );
    }
}
