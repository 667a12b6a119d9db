//! `proxy_cache`, and the subrequests that it and `slice` make.

use std::collections::BTreeSet;
use std::fs;

use serin_tests::{Consul, Instance, Sidecar, wait_until, world};

use super::{Folder, Nginx, PROXY_HEADERS, UPSTREAM, get};

const CACHE: &str = "
    proxy_cache_path cache keys_zone=pages:1m; proxy_cache pages; proxy_cache_valid 1h;
    add_header X-Cache $upstream_cache_status;";

const KEY: &str = r#"proxy_cache_key "$serin_app/$serin_version $scheme://$host$request_uri";"#;

#[test]
fn each_app_version_and_host_has_its_own_pages() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "shop", &[("v1", 1), ("v2", 0)]);
    consul.set("shop", &[("versions/v2/groups", "alice"), ("hosts", "shop,shop.eu")]);
    consul.register(&Instance::new("blog", "v1", world.backend("blog")));
    consul.set_weights("blog", &[("v1", 1)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let address = world.address();
    let fragment = include_str!("../../../../configs/nginx/location.conf");
    let http = format!(
        "{CACHE} {PROXY_HEADERS}
        server {{
            listen {address}; serin on; serin_app $http_x_app;
            location /default {{ proxy_pass http://serin; }}
            location /fragment {{\n{fragment}}}
        }}"
    );
    let nginx = Nginx::start(&world, &sidecar, address, &http);
    let mut client = nginx.client();

    for path in ["/default", "/fragment"] {
        for status in ["MISS", "HIT"] {
            for (host, request, backend) in [
                ("shop", get("shop", path).user("bob"), "v1"),
                ("shop", get("shop", path).user("alice"), "v2"),
                ("shop.eu", get("shop.eu", path).user("bob"), "v1"),
                ("blog", get("blog", path), "blog"),
                ("shop", get("shop", path).header("x-app", "blog"), "blog"),
            ] {
                let reply = client.send(request);
                let got = ["x-backend", "seen-host", "x-cache"].map(|name| reply.header(name));
                assert_eq!(got, [backend, host, status], "{path}");
            }
        }
    }
    nginx.assert_no_alert();
}

#[test]
fn the_check_warns_of_a_key_that_mixes_apps_or_versions() {
    const SET: Option<&str> = Some("has no key, so serin gives it one");
    const MIXES: Option<&str> = Some("has a key without $serin_app and $serin_version");
    let world = world!();
    let folder = Folder::new(&world);
    let cases = [
        ("proxy_pass http://serin;", SET),
        ("proxy_pass http://serin; proxy_cache_key $host$request_uri;", MIXES),
        ("proxy_pass http://serin; proxy_cache_key $serin_app$request_uri;", MIXES),
        ("proxy_pass http://serin$request_uri;", MIXES),
        ("fastcgi_pass serin; fastcgi_cache scripts; fastcgi_cache_key $request_uri;", MIXES),
        (&format!("proxy_pass http://serin; {KEY}"), None),
        (&format!("{KEY} location ~ inherits {{ proxy_pass http://serin; }}"), None),
        ("proxy_pass http://serin; proxy_cache off;", None),
        ("proxy_pass http://127.0.0.1:1;", None),
        ("grpc_pass grpc://serin;", None),
        ("root html;", None),
    ];
    let locations =
        cases.iter().enumerate().map(|(at, (text, _))| format!("location /{at} {{ {text} }}\n"));
    folder.configure(&format!(
        "serin_filter filter.wasm; {UPSTREAM} {CACHE} fastcgi_cache_path scripts keys_zone=scripts:1m;
        server {{ listen {}; server_name shop; serin on; {} }}",
        world.address(),
        String::from_iter(locations)
    ));

    let log = folder.check().says(0, &[KEY]).err.clone();
    let expected = cases.iter().enumerate().filter_map(|(at, (_, warning))| {
        Some(format!(r#"location "/{at}" of server "shop" {}"#, (*warning)?))
    });
    let expected = Vec::from_iter(expected);
    assert!(expected.iter().all(|warning| log.contains(warning)), "{log}");
    assert_eq!(log.matches("serin: the cache").count(), expected.len(), "{log}");
}

/// Requests with no grouping key get a version at random, and so would a subrequest.
#[test]
fn a_refresh_in_the_background_asks_the_same_version_for_the_same_path() {
    let world = world!();
    let consul = Consul::start(&world);
    let [address, v1, v2] = [(); 3].map(|()| world.address());
    consul.register_all(&[Instance::new("api", "v1", v1), Instance::new("api", "v2", v2)]);
    consul.set_weights("api", &[("v1", 1), ("v2", 1)]);
    consul.set("api", &[("hosts", "shop"), ("paths", "/api"), ("stripPath", "true")]);
    consul.deploy(&world, "shop", &[("v1", 1)]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    // A page is stale as soon as it is stored.
    let instance = |name, at| {
        format!(
            "server {{
                listen {at}; add_header X-Accel-Expires @1; add_header X-Id $request_id;
                return 200 '{name} $uri';
            }}"
        )
    };
    let http = format!(
        "{CACHE} {PROXY_HEADERS} {} {}
        server {{
            listen {address}; serin on; {KEY}
            proxy_cache_use_stale updating; proxy_cache_background_update on;
            add_header X-Version $serin_version; add_header X-Cache $upstream_cache_status;
            location / {{ proxy_pass http://serin; }}
        }}",
        instance("v1", v1),
        instance("v2", v2)
    );
    let nginx = Nginx::start(&world, &sidecar, address, &http);

    let (mut client, mut stale_pages) = (nginx.client(), BTreeSet::new());
    wait_until("twenty refreshed pages", || {
        let reply = client.send(get("shop", "/api/page"));
        assert_eq!(reply.body, format!("{} /page", reply.header("x-version")));
        if reply.header("x-cache") == "STALE" {
            stale_pages.insert(reply.header("x-id").to_owned());
        }
        stale_pages.len() > 20
    });
    nginx.assert_no_alert();
}

#[test]
fn every_slice_of_a_response_comes_from_one_version() {
    let world = world!();
    let consul = Consul::start(&world);
    let mut http = String::from(PROXY_HEADERS);
    for version in ["v1", "v2"] {
        let (at, root) = (world.address(), world.dir(version));
        fs::write(root.join("file"), version.repeat(100)).unwrap();
        consul.register(&Instance::new("api", version, at));
        http += &format!("server {{ listen {at}; root {}; etag off; }}", root.display());
    }
    consul.set_weights("api", &[("v1", 1), ("v2", 1)]);
    consul.set("api", &[("paths", "/api"), ("stripPath", "true")]);
    let sidecar = Sidecar::start(&world, &consul, &[]);
    let address = world.address();
    http += &format!(
        "server {{
            listen {address}; serin on; slice 10; add_header X-Version $serin_version;
            location / {{ proxy_pass http://serin; proxy_set_header Range $slice_range; }}
        }}"
    );
    let nginx = Nginx::start(&world, &sidecar, address, &http);

    let reply = nginx.client().send(get("api", "/api/file"));
    assert_eq!(reply.body, reply.header("x-version").repeat(100));
    nginx.assert_no_alert();
}
