//! TLS towards clients and towards instances.

use std::fs;

use serin_tests::{BuiltIn, Certificates, Instance, Scripted, Wire, wait_for, world};

use super::{GET_SCRIPTED, GET_WEB, OK, apps};

#[test]
fn clients_get_the_certificate_that_is_on_disk() {
    let world = world!();
    let (consul, _upstream) = apps(&world);
    let [old, new] = [(); 2].map(|()| Certificates::new(&world));
    let [cert, key] = ["server.pem", "server.key"].map(|file| old.path(file));
    let proxy = BuiltIn::start(&world, &consul, &["--tls-cert", &cert, "--tls-key", &key]);
    let connect = |trusted| Wire::connect_tls(proxy.address, trusted, &["http/1.1"]);

    assert_eq!(Wire::connect_tls(proxy.address, &old, &["h2", "http/1.1"]).unwrap().1, "h2");
    assert!(!Wire::connect(proxy.address).send(GET_WEB).rest().contains("x-backend"));
    assert!(connect(&new).is_err());
    let (mut early, _) = connect(&old).unwrap();
    assert!(early.send(GET_WEB).head().contains("seen-x-forwarded-proto: https"));

    // Half a replacement is a pair that does not match, and must not be served.
    fs::copy(new.path("server.pem"), &cert).unwrap();
    assert_eq!(connect(&old).unwrap().0.send(GET_WEB).status(), 200);
    fs::copy(new.path("server.key"), &key).unwrap();
    let (mut late, _) = wait_for("the new certificate", || Ok(connect(&new)?));
    assert_eq!(late.send(GET_WEB).status(), 200);
    assert_eq!(early.send(GET_WEB).status(), 200);
}

#[test]
fn instances_are_verified_by_name_and_shown_a_certificate() {
    let world = world!();
    let (consul, nameless) = apps(&world);
    let named = Scripted::listen(&world);
    world.resolve("api.test", named.address);
    consul.register(&Instance::new("api", "v1", named.address).with("Address", "api.test"));
    consul.set_weights("api", &[("v1", 1)]);
    let certificates = Certificates::for_name(&world, "api.test");
    let [ca, cert, key] =
        ["ca.pem", "client.pem", "client.key"].map(|file| certificates.path(file));
    let flags =
        ["--upstream-tls", "--upstream-ca", &ca, "--upstream-cert", &cert, "--upstream-key", &key];
    let proxy = BuiltIn::start(&world, &consul, &[&flags[..], &["--connect-timeout=1m"]].concat());
    let request = |text| {
        let mut client = Wire::connect(proxy.address);
        client.send(text);
        client
    };
    let get_api = "GET / HTTP/1.1\r\nhost: api\r\n\r\n";

    // The right CA but the wrong name, and then the right name from another CA. Each gets three tries.
    let foreign = Certificates::for_name(&world, "api.test");
    for (text, upstream, shown) in
        [(GET_SCRIPTED, &nameless, &certificates), (get_api, &named, &foreign)]
    {
        let mut client = request(text);
        for _ in 0..3 {
            assert!(upstream.accept_tls(shown).is_err());
        }
        assert_eq!(client.status(), 503);
    }

    let mut client = request(get_api);
    let (mut server, name) = named.accept_tls(&certificates).unwrap();
    assert_eq!(name.as_deref(), Some("api.test"));
    server.head();
    server.send(OK);
    assert_eq!(client.status(), 200);
}
