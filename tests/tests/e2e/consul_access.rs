//! Tokens and TLS towards Consul.

use serin_tests::{Certificates, Consul, READ_ONLY, Sidecar, world};

#[test]
fn a_read_only_token_is_enough_and_is_never_shown() {
    let world = world!();
    let consul = Consul::start_with_acls(&world);
    consul.deploy(&world, "web", &[("v1", 1)]);
    let token = consul.token("serin", READ_ONLY);
    let mut sidecar = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        command.env("CONSUL_HTTP_ADDR", consul.url()).env("CONSUL_HTTP_TOKEN", &token);
    });
    sidecar.wait_until_ready();
    assert!(sidecar.routes().is_up("web", "v1"));

    consul.set_weights("web", &[("v1", 2)]);
    sidecar.wait_for_routes(|routes| routes.weight("web", "v1") == Some(2.0));
    for text in
        [sidecar.process.log(), sidecar.status().to_string(), sidecar.routes().0.to_string()]
    {
        assert!(!text.contains(&token), "{text}");
    }
}

#[test]
fn https_needs_the_ca_and_a_client_certificate() {
    let world = world!();
    let (tls, stranger) = (Certificates::new(&world), Certificates::new(&world));
    let https = world.address();
    let consul = Consul::start_with(&world, world.address(), tls.https_settings(https));
    consul.deploy(&world, "web", &[("v1", 1)]);
    let variables = |ca: &Certificates, client: &Certificates| {
        [
            ("CONSUL_HTTP_ADDR", format!("https://{https}")),
            ("CONSUL_CACERT", ca.path("ca.pem")),
            ("CONSUL_CLIENT_CERT", client.path("client.pem")),
            ("CONSUL_CLIENT_KEY", client.path("client.key")),
        ]
    };

    let mut sidecar = Sidecar::spawn(&world, &world.address().to_string(), |command| {
        command.envs(variables(&tls, &tls));
    });
    sidecar.wait_until_ready();
    assert!(sidecar.routes().is_up("web", "v1"));

    for wrong in [variables(&stranger, &tls), variables(&tls, &stranger)] {
        let output = world.serin().arg("plan").envs(wrong).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
    }
}
