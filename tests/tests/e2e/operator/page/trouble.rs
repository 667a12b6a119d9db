//! Each kind of trouble colours the header, and names its cause.

use serde_json::json;
use serin_tests::{Backend, Consul, Flaw, Instance, Load, Proxy, Ran, Stack, world};

use super::{open, wait_for_verdict};

const FIRST_APP: &str = "document.querySelector('.app b').innerText";

/// Counts the elements that reach beyond the window, or that hide something to their side.
const OFF_SCREEN: &str =
    "[...document.querySelectorAll('td, #banner p, .scroll, html')].filter((it) =>
    it.getBoundingClientRect().right > innerWidth || it.scrollWidth > it.clientWidth + 1).length";

#[test]
fn a_hold_and_its_end_stand_out_among_110_busy_apps() {
    let world = world!();
    let consul = Consul::start(&world);
    let backend = world.backend("v1");
    let busy = Vec::from_iter((0..110).map(|number| format!("app-{number}")));
    consul.register_all(&Vec::from_iter(busy.iter().map(|app| Instance::new(app, "v1", backend))));
    consul.set_all(
        busy.iter().map(|app| (format!("canary/apps/{app}/versions/v1/weight"), "1".into())),
    );
    let instances = ["one", "two"]
        .map(|id| Instance::new("web", id, world.backend(id)).with("Tags", json!(["v1"])));
    consul.register_all(&instances);
    consul.set("web", &[("versions/v1/weight", "1"), ("versions/v1/minHealthy", "2")]);
    let stack = Stack::start(&world, &consul, Proxy::BuiltIn);
    let (browser, _load) =
        (open(&world, &stack.sidecar, "web"), Load::careless(stack.proxy().address, "web"));
    wait_for_verdict(&browser, "good", "live");

    instances.iter().for_each(|instance| consul.set_health(instance, "critical"));
    wait_for_verdict(&browser, "warning", "needs attention");
    browser.wait_for_text(
        "#banner",
        &["Held: web", "serin accept web ends this hold", "then get 503"],
    );
    browser.wait_for_text(
        "#instances",
        &["held it gets traffic, though a check is critical: service"],
    );
    browser.wait_for_value(
        "document.getElementById('instances').innerText.includes('serving')",
        false,
    );
    browser.wait_for_value(FIRST_APP, "web");

    stack.sidecar.accept();
    wait_for_verdict(&browser, "error", "refusing requests");
    browser.wait_for_text(".app", &["web", "unserved", "none served"]);
    busy.iter().for_each(|app| drop(stack.tally(app, 1)));
    browser.wait_for_text(".app:nth-child(100)", &["/s"]);
    assert_eq!(browser.evaluate(FIRST_APP), "web");

    consul.set_health(&instances[0], "passing");
    let port = stack.sidecar.routes().0["apps"]["web"]["versions"]["v1"]["excluded"][1]["port"]
        .to_string();
    browser.wait_for_text("#versions", &["down", "1 healthy, and minHealthy is 2"]);
    browser.wait_for_text(
        "#instances",
        &["two", &format!(":{port}"), "no traffic a check is critical: service"],
    );

    browser.resize(390, 2400);
    browser.wait_for_value(OFF_SCREEN, 0);
    browser.screenshot("phone");
}

#[test]
fn errors_an_ejection_a_fallback_and_a_dead_proxy_are_not_green() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "api", &[("v1", 1)]);
    consul.deploy(&world, "web", &[("old", 0)]);
    let backends = ["one", "two"].map(|name| Backend::start(name, world.address()));
    consul.register_all(&backends.each_ref().map(|it| Instance::new("web", "v1", it.address())));
    consul.set("web", &[("versions/v1/weight", "1"), ("fallback", "old")]);
    let mut stack = Stack::start(&world, &consul, Proxy::Nginx);
    let loads = ["api", "web"].map(|app| Load::careless(stack.proxy().address, app));
    let browser = open(&world, &stack.sidecar, "web");
    wait_for_verdict(&browser, "good", "live");

    backends[0].change_flaw(Flaw::Status(500));
    browser.wait_for_text("#instances", &["ejected by"]);
    browser.wait_for_text("#banner", &["Ejected: web", &backends[0].address().to_string()]);

    backends[1].change_flaw(Flaw::Status(500));
    wait_for_verdict(&browser, "error", "failing requests");
    browser.wait_for_text(".app", &["web", "failing"]);
    stack.sidecar.ask(&world, &["status"]).says(0, &["failing requests", "failing: web v1"]);

    Ran::of(&mut consul.serin(&world, &["set", "web", "--disable", "v1"])).says(0, &[]);
    browser.wait_for_text("#versions", &["old\tfallback\t100%"]);
    wait_for_verdict(&browser, "warning", "needs attention");

    drop(loads);
    stack.proxies.clear();
    wait_for_verdict(&browser, "error", "proxy lost");
    stack.sidecar.ask(&world, &["status"]).says(0, &["proxy lost", "the proxy nginx"]);
    stack.add_proxy(&world, Proxy::Nginx);
    wait_for_verdict(&browser, "warning", "needs attention");
}
