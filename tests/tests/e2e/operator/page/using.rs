//! Links, clicks, the chart and the explanation, while the page changes.

use serde_json::json;
use serin_tests::{Browser, Consul, Proxy, Sidecar, Stack, wait_until, world};

use super::open;

/// Waits until the page has drawn a change of the app's weights.
fn shift(consul: &Consul, browser: &Browser, app: &str, percent: u32) {
    consul.set_weights(app, &[("v1", 100 - percent), ("v2", percent)]);
    let bar =
        format!("document.querySelector('[data-key={app}] .bar span:last-child').style.width");
    browser.wait_for_value(&bar, format!("{percent}%"));
}

#[test]
fn the_address_names_the_app_and_clicks_and_the_focus_outlast_changes() {
    let world = world!();
    let consul = Consul::start(&world);
    for app in ["api", "shop", "web"] {
        consul.deploy(&world, app, &[("v1", 1), ("v2", 0)]);
    }
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let browser = open(&world, &sidecar, "wbe");
    let shown = "[location.hash, document.getElementById('app').hidden]";
    browser.wait_for_text("#missing", &["No app is named wbe"]);
    assert_eq!(browser.evaluate(shown), json!(["#app=wbe", true]));

    browser.click_slowly("[data-key=shop] b", || shift(&consul, &browser, "shop", 30));
    browser.wait_for_value(shown, json!(["#app=shop", false]));
    shift(&consul, &browser, "shop", 60);
    // Trouble moves the focused app to the top.
    consul.set("shop", &[("stripPath", "ture")]);
    browser.wait_for_text(".app", &["shop", "rejected"]);
    assert_eq!(browser.evaluate("document.activeElement.dataset.key"), "shop");
    let has_date = r"/^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$/.test(document.querySelector('#changes time').innerText)";
    assert_eq!(browser.evaluate(has_date), true);

    browser.type_into("#filter", "we");
    browser.wait_for_text("#app-title", &["web"]);
    assert_eq!(browser.evaluate(shown), json!(["#app=web", false]));
    consul.delete("web");
    browser.wait_for_text("#missing", &["No app is named web"]);
    assert_eq!(
        (browser.evaluate(shown), browser.complaints()),
        (json!(["#app=web", true]), json!([]))
    );
}

#[test]
fn the_chart_keeps_the_past_and_the_explanation_follows_the_present() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "web", &[("v1", 90), ("v2", 10), ("v3", 0), ("v4", 0)]);
    consul.set(
        "web",
        &[
            ("versions/v2/groups", "alice"),
            ("versions/v3/groups", "~^a"),
            ("versions/v4/groups", "bob"),
        ],
    );
    let stack = Stack::start(&world, &consul, Proxy::BuiltIn);
    let browser = open(&world, &stack.sidecar, "web");

    // Each piece of the line is its start, its height and its end.
    let pieces = || -> Vec<[f64; 3]> {
        let path = "(document.querySelector('.wanted')?.getAttribute('d') ?? '')";
        let pieces = browser.evaluate(&format!(
            "{path}.split('M').slice(1).map((it) => it.split(/[ H]/).map(Number))"
        ));
        serde_json::from_value(pieces).unwrap()
    };
    wait_until("the first split", || pieces().len() == 1);
    stack.shift(&consul, "web", &[("v1", 50), ("v2", 50)]);
    wait_until("the second split", || pieces().len() == 2);
    let [past, present] = pieces()[..] else { unreachable!() };
    assert!(past[2] == present[0] && past[1] > present[1], "{past:?} {present:?}");

    browser.type_into("[name=url]", "http://web/");
    browser.type_into("[name=headers]", "X-Correlation-Id: alice\nX-Serin-Version: v1");
    browser.click("#explain button");
    let skipped = [
        "the header X-Serin-Version names v1, which is not a feature_candidate",
        "a group of v3 has the key, but an earlier rule decided",
        "no group of v4 has the key",
    ];
    browser.wait_for_text("#explanation", &[&skipped[..], &["Version\nv2"]].concat());
    consul.set("web", &[("versions/v2/disabled", "true")]);
    browser.wait_for_text(
        "#explanation",
        &["a group of v2 has the key, but v2 is not up", "Version\nv3"],
    );
    browser.type_into("[name=url]", "cart");
    browser.wait_for_value("document.getElementById('explanation').innerText", "");
}
