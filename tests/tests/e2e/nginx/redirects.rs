//! Internal redirects, error pages and subrequests.

use std::fs;

use anyhow::ensure;
use serin_tests::{Consul, Instance, Scripted, Sidecar, wait_for, world};

use super::{Nginx, PROXY_HEADERS, get};

const LOCATIONS: &str = r#"
    serin on;
    add_header X-App $serin_app always;
    location / { proxy_pass http://serin; }
    location /other { serin_app other; proxy_pass http://serin; }
    location @other { serin_app other; proxy_pass http://serin; }
    location = /sorry.html { root .; }

    location /rewritten { rewrite ^ /other/new last; }
    location /tried { try_files /none @other; }
    location /static { error_page 404 502 /sorry.html; proxy_pass http://serin; }
    location /named { error_page 404 502 = @other; proxy_pass http://serin; }
    location /intercepted {
        proxy_intercept_errors on; error_page 500 = /other/page; proxy_pass http://serin;
    }
    location /strip { error_page 502 = @other; proxy_pass http://serin; }

    location /guarded {
        auth_request /auth; auth_request_set $guard $upstream_http_x_backend;
        add_header X-Apps "$guard $serin_app";
        proxy_pass http://serin;
    }
    location = /auth {
        internal; serin_app $http_x_guard; proxy_pass http://serin;
        proxy_pass_request_body off; proxy_set_header Content-Length "";
    }
    location /mirrored { mirror /copy; proxy_pass http://serin; }
    location = /copy { internal; serin_app copy; proxy_pass http://serin; }"#;

#[test]
fn each_location_that_a_request_enters_decides_for_itself() {
    let world = world!();
    let consul = Consul::start(&world);
    let copy = Scripted::listen(&world);
    let apps = ["web", "other", "guard"].map(|app| (app, world.backend(app)));
    let odd = [("dead", world.address()), ("stripped", world.address()), ("copy", copy.address)];
    for (app, at) in apps.into_iter().chain(odd) {
        consul.register(&Instance::new(app, "v1", at));
        consul.set_weights(app, &[("v1", 1)]);
    }
    consul.set("stripped", &[("paths", "/strip"), ("stripPath", "true")]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let (address, plain) = (world.address(), world.backend("plain"));
    let http = format!(
        "server {{
            listen {address}; {PROXY_HEADERS} {LOCATIONS}
            location /watched {{
                auth_request /watcher; auth_request_set $seen $upstream_http_seen_x_app;
                add_header X-Seen $seen;
                proxy_pass http://serin;
            }}
            location = /watcher {{
                internal; serin off; proxy_pass http://{plain}; proxy_set_header X-App $serin_app;
            }}
        }}"
    );
    let nginx = Nginx::start(&world, &sidecar, address, &http);
    fs::write(nginx.dir().join("sorry.html"), "sorry").unwrap();
    let mut client = nginx.client();

    for (request, path) in [
        (get("web", "/rewritten?a"), "/other/new?a"),
        (get("web", "/tried"), "/tried"),
        (get("unknown", "/named"), "/named"),
        (get("dead", "/named"), "/named"),
        // The prefix that one app strips is still there for the next.
        (get("stripped", "/strip/a"), "/strip/a"),
    ] {
        let reply = client.send(request);
        let seen = [reply.backend(), reply.header("x-app"), reply.header("seen-path")];
        assert_eq!(seen, ["other", "other", path]);
    }
    // Both backends obey x-status, and the second answer is passed on.
    let reply = client.send(get("web", "/intercepted").header("x-status", "500"));
    assert_eq!([reply.header("x-backend"), reply.header("seen-path")], ["other", "/other/page"]);

    let reply = client.send(get("unknown", "/static"));
    reply.assert_refused(404);
    assert_eq!(reply.body, "sorry");
    let reply = client.send(get("dead", "/static"));
    assert_eq!((reply.status, reply.header("x-app")), (502, "dead"));
    assert_eq!(reply.body, "sorry");

    let guarded = |guard| get("web", "/guarded").header("x-guard", guard);
    let reply = client.send(guarded("guard").body("POST", "hello"));
    assert_eq!([reply.backend(), reply.header("x-apps")], ["web", "guard web"]);
    assert_eq!(reply.body, "hello");
    assert_eq!(client.send(guarded("guard").header("x-status", "403")).status, 403);
    assert_eq!(client.send(get("web", "/watched")).header("x-seen"), "web");

    let reply = client.send(get("web", "/mirrored").body("POST", "hello"));
    assert_eq!([reply.backend(), reply.header("x-app")], ["web", "web"]);
    let mut mirror = copy.accept();
    assert!(mirror.head().starts_with("post /copy "));
    mirror.read_until("hello");
    mirror.send("HTTP/1.1 500 Oops\r\ncontent-length: 0\r\n\r\n");
    assert_eq!(nginx.client().send(guarded("unknown")).status, 500);

    // Each app answers for its own instance's status, whatever the client got in the end.
    wait_for("the counts", || {
        let counts = ["web", "other", "dead", "guard", "copy"].map(|app| sidecar.counts(app, "v1"));
        ensure!(counts == [[4, 1], [6, 1], [2, 2], [2, 0], [1, 1]], "{counts:?}");
        Ok(())
    });
    nginx.assert_no_alert();
}
