//! The status page, in a real browser.

mod releases;
mod trouble;
mod using;

use serde_json::json;
use serin_tests::{Browser, Consul, Instance, Proxy, Sidecar, Stack, World, wait_until, world};

use super::HOSTILE;

fn open(world: &World, sidecar: &Sidecar, app: &str) -> Browser {
    Browser::open(world, &format!("http://{}/#app={app}", sidecar.admin))
}

/// `level` is `good`, `warning` or `error`.
#[track_caller]
fn wait_for_verdict(browser: &Browser, level: &str, text: &str) {
    let expression = "[document.getElementById('verdict').className, document.title]";
    browser.wait_for_value(expression, json!([format!("badge {level}"), format!("serin: {text}")]));
}

#[test]
fn it_follows_changes_and_keeps_names_as_text() {
    let world = world!();
    let mut consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 1), ("v2", 0)]);
    let mut stack = Stack::start(&world, &consul, Proxy::Envoy);
    let load = stack.load("web");
    let origin = format!("http://{}/", stack.sidecar.admin);
    let browser = Browser::open(&world, &origin);
    browser.wait_for_text("#verdict", &["live"]);
    browser.wait_for_text("#versions", &["v1\tup\t100%\t100%"]);
    browser.wait_for_text("#proxies", &["envoy-", "current"]);

    stack.shift(&consul, "web", &[("v1", 3), ("v2", 1)]);
    browser.wait_for_text("#versions", &["v2\tup\t25%"]);
    browser.wait_for_text("#changes", &["v1 75% on 1 instance"]);
    wait_until("both versions in the chart", || {
        browser.evaluate(
            "[...document.querySelectorAll('.area')].filter((it) => it.getBBox().height).length",
        ) == 2
    });
    browser.type_into("[name=url]", "http://web/");
    browser.type_into("[name=headers]", "X-Correlation-Id: <b>alice");
    browser.click("#explain button");
    browser.wait_for_text("#explanation", &["web", "\"<b>alice\"", "weights"]);

    // Consul's HTTP API cannot be asked for a service with a control character in its name.
    let app = format!("{HOSTILE}#?%").replace(char::is_control, "");
    for name in [app.as_str(), "__proto__"] {
        consul.register(&Instance::new(name, name, world.address()).on_node(name, "192.0.2.1"));
        consul.set(name, &[(&format!("versions/{name}/groups"), name), ("upstreamPort", name)]);
    }
    browser.wait_for_text("#banner", &["Rejected", "<img src=x"]);
    browser.type_into("#filter", "<img");
    for selector in ["#apps", "#app-title", "#versions", "#instances", "#changes"] {
        browser.wait_for_text(selector, &["<img src=x", "&amp;"]);
    }
    assert_eq!(
        browser.evaluate("[document.images.length, document.title]"),
        json!([0, "serin: needs attention"])
    );
    browser.evaluate("location.hash = 'app=__proto__'");
    browser.wait_for_text("#instances", &["__proto__"]);

    consul.set_weights("<b>empty", &[("v1", 1)]);
    browser.wait_for_text("#banner", &["Unserved: <b>empty", "requests get 503"]);
    assert_eq!(browser.evaluate("document.title"), "serin: refusing requests");

    consul.set_weights("web", &[("v1", 0), ("v2", 0)]);
    browser.wait_for_text("#banner", &["Held: web"]);
    consul.process.kill();
    browser.wait_for_text("#banner", &["Stale:", "cannot connect"]);
    let background = |scheme| {
        browser.prefer(scheme);
        browser.screenshot(&format!("trouble-{scheme}"));
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    };
    assert_ne!(background("light"), background("dark"));
    let foreign = format!(
        "performance.getEntriesByType('resource').filter((it) => !it.name.startsWith('{origin}')).length"
    );
    assert_eq!((browser.evaluate(&foreign), browser.complaints()), (json!(0), json!([])));

    load.finish_among(&["v1", "v2"]);
    stack.sidecar.process.kill();
    browser.wait_for_text("#banner", &["does not answer"]);
}

#[test]
fn one_of_a_thousand_apps_can_be_found_behind_a_token() {
    let world = world!();
    let file = world.dir("routes").join("routes.json");
    let apps = || (0..1000).map(|number| format!("app-{number}"));
    let keys =
        serde_json::Map::from_iter(apps().map(|app| (app, json!({"versions/v1/weight": 1}))));
    let instances = serde_json::Map::from_iter(
        apps().map(|app| (app, json!([{"version": "v1", "address": "192.0.2.1:80"}]))),
    );
    std::fs::write(&file, json!({"keys": keys, "instances": instances}).to_string()).unwrap();
    let (token, token_file) = ("a-token-that-is-long-enough", world.dir("token").join("token"));
    std::fs::write(&token_file, token).unwrap();
    let sidecar = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        command.arg("--file").arg(file).arg("--admin-token-file").arg(&token_file);
    });

    let browser = Browser::open(&world, &format!("http://me:{token}@{}/", sidecar.admin));
    browser.wait_for_text("#list", &["1000", "900 more"]);
    browser.screenshot("thousand");
    browser.type_into("#filter", "APP-987");
    browser.wait_for_text("#app-count", &["1 of 1000"]);
    browser.click(".app");
    browser.wait_for_text("#app", &["app-987", "192.0.2.1:80"]);

    std::fs::write(&token_file, "another-token-that-is-long-enough").unwrap();
    wait_for_verdict(&browser, "error", "token refused");
    browser.wait_for_text("#banner", &["refuses this token"]);
}
