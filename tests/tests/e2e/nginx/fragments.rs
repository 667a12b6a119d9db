//! `configs/nginx/`.

use std::fs;

use serin_tests::{Backend, Certificates, Consul, Instance, Sidecar, world};

use super::{Nginx, WORKERS, get};

#[test]
fn they_route_in_clear_and_over_verified_tls() {
    let world = world!();
    let consul = Consul::start(&world);
    consul.deploy(&world, "shop", &[("v1", 1)]);
    let certificates = Certificates::for_name(&world, "billing.test");
    // Each app's instance has a certificate for billing.test.
    let _backends = ["billing", "impostor"].map(|app| {
        let backend = Backend::secure(app, world.address(), &certificates);
        let host = format!("{app}.test");
        world.resolve(&host, backend.address());
        consul.register(&Instance::new(app, "v1", backend.address()).with("Address", host));
        consul.set_weights(app, &[("v1", 1)]);
        backend
    });
    // This one is nginx itself, and answers with the name that it was asked for.
    let echo = world.address();
    consul.register(&Instance::new("echo", "v1", echo).with("Address", "billing.test"));
    consul.set_weights("echo", &[("v1", 1)]);
    let [cert, key] = ["server.pem", "server.key"].map(|file| certificates.path(file));
    let echo = format!(
        "listen {echo} ssl; ssl_certificate {cert}; ssl_certificate_key {key};
        add_header X-Backend $ssl_server_name; return 200;"
    );
    let sidecar = Sidecar::start(&world, &consul, &[]);

    let [http, clear, tls] = ["serin", "location", "location-tls"].map(|name| {
        fs::read_to_string(xtask::root().join(format!("configs/nginx/{name}.conf")))
            .unwrap()
            .replace("/etc/serin/filter.wasm", "filter.wasm")
            .replace("/etc/serin/ca.pem", &certificates.path("ca.pem"))
            .replace("127.0.0.1:7460", &sidecar.feed)
    });
    let address = world.address();
    let server = format!("listen {address}; location / {{\n{clear}}} location /tls {{\n{tls}}}");
    let nginx = Nginx::start_bare(
        &world,
        address,
        &format!("{http} server {{ {server} }} server {{ {echo} }}"),
    );
    sidecar.wait_for_filters(WORKERS);

    // One connection, and so one worker with its pool.
    let mut client = nginx.client();
    assert_eq!(client.backend(get("shop", "/")), "v1");
    assert_eq!(client.send(get("shop", "/tls")).status, 502, "TLS was asked for and not used");
    assert_eq!(client.backend(get("billing", "/tls")), "billing");
    assert_eq!(client.backend(get("echo", "/tls")), "billing.test");
    assert_eq!(client.send(get("impostor", "/tls")).status, 502);
    nginx.assert_no_alert();
}
