//! What the built-in proxy does beside routing. Each start compiles the filter, so tests share one.

mod forwarding;
mod limits;
mod shutdown;
mod tls;

use serin_tests::{Consul, Instance, Scripted, World};

const GET_WEB: &str = "GET / HTTP/1.1\r\nhost: web\r\n\r\n";
const GET_SCRIPTED: &str = "GET / HTTP/1.1\r\nhost: scripted\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

/// App `web` echoes, and the test answers for app `scripted`.
fn apps(world: &World) -> (Consul, Scripted) {
    let consul = Consul::start(world);
    consul.deploy(world, "web", &[("v1", 1)]);
    let upstream = Scripted::listen(world);
    deploy(&consul, "scripted", &upstream);
    (consul, upstream)
}

fn deploy(consul: &Consul, app: &str, upstream: &Scripted) {
    consul.register(&Instance::new(app, "v1", upstream.address));
    consul.set_weights(app, &[("v1", 1)]);
}
