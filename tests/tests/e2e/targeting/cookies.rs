//! The key `setCookie`.

use std::collections::BTreeSet;

use hyper::Response;
use serde_json::json;
use serin_tests::{
    Browser, Consul, Instance, Proxy, Request, Site, Stack, World, on_every_proxy, world,
};

use super::{behind_a_balancer, set};

on_every_proxy!(
    a_new_browser_gets_one_version_and_keeps_it_on_another_proxy,
    the_cookie_is_set_once_and_beside_the_apps_own,
);

const ASSETS: usize = 6;

/// Serves a page whose scripts each add the version's name to `versions`.
fn site(world: &World, consul: &Consul, version: &'static str) -> Site {
    let site = Site::start(world.address(), move |request| {
        let scripts: String =
            (0..ASSETS).map(|it| format!("<script src=/{it}.js></script>")).collect();
        let (kind, body) = match request.uri().path() {
            "/" => ("text/html", format!("<script>versions = ['{version}']</script>{scripts}")),
            _ => ("text/javascript", format!("versions.push('{version}')")),
        };
        let mut response =
            Response::builder().header("content-type", kind).header("cache-control", "no-store");
        if let Some(cookie) = request.headers().get("x-set-cookie") {
            response = response.header("set-cookie", cookie);
        }
        response.header("x-backend", version).body(body).unwrap()
    });
    consul.register(&Instance::new("web", version, site.address));
    site
}

fn a_new_browser_gets_one_version_and_keeps_it_on_another_proxy(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let _sites = ["v1", "v2"].map(|version| site(&world, &consul, version));
    consul.set_weights("web", &[("v1", 1), ("v2", 1)]);
    consul.set(
        "web",
        &[("hosts", "*"), ("groupingStrategy", "cookie:Visitor"), ("setCookie", "30d")],
    );
    let other_kind = if kind == Proxy::BuiltIn { Proxy::Envoy } else { Proxy::BuiltIn };
    let stacks = [kind, other_kind].map(|kind| Stack::start(&world, &consul, kind));
    let (browser, mut seen) = (Browser::open(&world, "about:blank"), BTreeSet::new());
    for visitor in 0..60 {
        browser.forget_cookies();
        let [first, second] = stacks.each_ref().map(|stack| {
            browser.visit(&format!("http://{}/", stack.proxy().address));
            browser.evaluate("versions")
        });
        assert_eq!(first, json!(vec![&first[0]; ASSETS + 1]));
        assert_eq!((&second, browser.evaluate("document.cookie")), (&first, json!("")));
        seen.insert(first[0].to_string());
        if visitor >= 8 && seen.len() == 2 {
            return;
        }
    }
    panic!("every visitor got {seen:?}");
}

fn the_cookie_is_set_once_and_beside_the_apps_own(kind: Proxy) {
    let world = world!();
    let consul = Consul::start(&world);
    let _sites = ["v1", "v2"].map(|version| site(&world, &consul, version));
    consul.set_weights("web", &[("v1", 3), ("v2", 1)]);
    consul.set("web", &[("setCookie", "30d")]);
    let stack = behind_a_balancer(&world, &consul, kind);
    let send = |request: Request| {
        let reply = stack.client().send(request);
        let cookies =
            reply.headers.get_all("set-cookie").iter().map(|it| it.to_str().unwrap().to_owned());
        (reply.backend().to_owned(), Vec::from_iter(cookies))
    };
    assert!(
        send(Request::to("web")).1.is_empty()
            && stack.sidecar.routes().warns_of("web", "setCookie")
    );
    set(&world, &consul, &["groupingStrategy=cookie:visitor"]);

    let (mut ids, mut on_canary) = (BTreeSet::new(), 0);
    for _ in 0..200 {
        let (version, cookies) = send(Request::to("web").header("cookie", "other=1; visitor="));
        let (pair, attributes) = cookies[0].split_once("; ").unwrap();
        assert_eq!(
            (cookies.len(), attributes),
            (1, "Max-Age=2592000; Path=/; HttpOnly; SameSite=Lax")
        );
        assert_eq!(send(Request::to("web").header("cookie", pair)), (version.clone(), vec![]));
        assert!(ids.insert(pair.to_owned()));
        on_canary += usize::from(version == "v2");
    }
    assert!((20..=85).contains(&on_canary), "{on_canary} of 200");

    assert!(
        send(Request::to("web").header("x-forwarded-proto", "https")).1[0].ends_with("; Secure")
    );
    let with_own = |cookie: &str| send(Request::to("web").header("x-set-cookie", cookie)).1;
    assert!(
        matches!(&with_own("cart=1")[..], [own, ours] if own == "cart=1" && ours.starts_with("visitor="))
    );
    assert_eq!(with_own("Visitor=mine"), ["Visitor=mine"]);
    stack.sidecar.ask(&world, &["explain", "web"]).says(0, &["the response sets one", "25"]);
}
