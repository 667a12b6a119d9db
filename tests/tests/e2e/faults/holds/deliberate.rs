//! `disabled` and maintenance mode, which no hold withstands.

use serde_json::{Value, json};
use serin_tests::{Consul, Instance, Proxy, Stack, on_both_sources, world};

use super::{deploy, remove, wait_for_refusal};

on_both_sources!(disabled_is_never_held_and_beats_a_hold, maintenance_beats_a_hold);

fn disabled_is_never_held_and_beats_a_hold(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let [shop] = deploy(&world, &consul, "shop", ["shop"]);
    let [v1] = deploy(&world, &consul, "web", ["v1"]);
    let v2 = Instance::new("web", "v2", world.backend("v2"));
    consul.register(&v2);
    consul.set_weights("web", &[("v2", 1)]);
    let stack = Stack::start(&world, &consul, kind);

    for key in ["disabled", "versions/v1/disabled"] {
        consul.set("shop", &[(key, "true")]);
        wait_for_refusal(&stack, "shop", 503);
        assert!(stack.sidecar.held().is_empty());
        consul.set("shop", &[(key, "false")]);
        stack.wait_until_live(|routes| {
            routes.is_up("shop", "v1") && routes.0["apps"]["shop"]["disabled"] == false
        });
    }

    let load = stack.load("web");
    [&shop, &v1, &v2].iter().for_each(|instance| consul.set_health(instance, "critical"));
    stack.wait_for_holds(&["shop", "web"]);
    assert_eq!(stack.serving("web"), ["v1", "v2"]);
    consul.set("shop", &[("disabled", "true")]);
    wait_for_refusal(&stack, "shop", 503);
    consul.set("web", &[("versions/v2/disabled", "true")]);
    stack.wait_until_serving("web", &["v1"]);
    load.finish_among(&["v1", "v2"]);
    consul.set("web", &[("versions/v1/disabled", "true")]);
    wait_for_refusal(&stack, "web", 503);

    // Removing every key must not undo the switch, and the switch alone must beat that hold.
    consul.set_health(&shop, "passing");
    consul.set_health(&v1, "passing");
    consul.set("shop", &[("disabled", "false"), ("versions/v1/weight", "2")]);
    stack.wait_until_live(|routes| {
        routes.is_up("shop", "v1") && routes.weight("shop", "v1") == Some(2.0)
    });
    remove(&consul, &["shop", "web"]);
    stack.wait_for_holds(&["shop", "web"]);
    assert_eq!(stack.serving("shop"), ["shop"]);
    wait_for_refusal(&stack, "web", 503);
    consul.set("shop", &[("disabled", "true")]);
    wait_for_refusal(&stack, "shop", 503);
}

fn maintenance_beats_a_hold(kind: Proxy) {
    let world = world!();
    let consul = Consul::start_for(&world, kind);
    let agent = |path: &str| consul.put(&format!("/v1/agent/{path}"), Value::Null);
    consul.set_weights("web", &[("v1", 1)]);
    for id in ["a", "b", "c"] {
        let check = json!({"TTL": "1h", "Status": "passing"});
        let port = world.backend(id).port();
        let service =
            json!({"Name": "web", "ID": id, "Tags": ["v1"], "Port": port, "Check": check});
        consul.put("/v1/agent/service/register", service);
    }
    let stack = Stack::start(&world, &consul, kind);
    stack.wait_until_live(|routes| routes.instances("web", "v1").len() == 3);

    // It served just before the collapse, and still must not come back.
    agent("service/maintenance/a?enable=true");
    stack.wait_until_live(|routes| routes.instances("web", "v1").len() == 2);
    let load = stack.load("web");
    agent("check/fail/service:b");
    agent("check/fail/service:c");
    stack.wait_for_holds(&["web"]);
    assert_eq!(stack.serving("web"), ["b", "c"]);

    agent("service/maintenance/b?enable=true");
    stack.wait_until_serving("web", &["c"]);
    load.finish_among(&["b", "c"]);
    agent("maintenance?enable=true");
    wait_for_refusal(&stack, "web", 503);
}
