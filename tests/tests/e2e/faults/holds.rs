//! Changes that would leave an app with nothing.
//!
//! Backends outlive their registrations and checks here, so only the map can take traffic from them.

mod collapse;
mod deliberate;
mod endings;
mod removal;

use serde_json::{Value, json};
use serin_tests::{Consul, Instance, Request, Stack, World, wait_until};

/// An app whose version `v1` has these backends. Its version `idle` is up and must get nothing.
pub(super) fn deploy<const N: usize>(
    world: &World,
    consul: &Consul,
    app: &str,
    backends: [&str; N],
) -> [Instance; N] {
    let instances = backends.map(|name| Instance::new(app, "v1", world.backend(name)));
    consul.register_all(&instances);
    consul.register(&Instance::new(app, "idle", world.backend("idle")));
    consul.set_weights(app, &[("v1", 1), ("idle", 0)]);
    instances
}

/// Deletes the keys of apps, as one change.
pub(super) fn remove(consul: &Consul, apps: &[&str]) {
    let delete = |app| json!({"KV": {"Verb": "delete-tree", "Key": format!("canary/apps/{app}/")}});
    consul.put("/v1/txn", apps.iter().map(delete).collect());
}

/// Asserts that the status, the routes and the log all show an app's hold.
#[track_caller]
fn assert_shown(stack: &mut Stack, app: &str, kind: &str) {
    let status = stack.sidecar.status();
    let mut holds = status["holds"].as_array().unwrap().iter();
    let mut hold = holds.find(|hold| hold["app"] == app).unwrap().clone();
    assert_eq!(hold["kind"], kind);
    assert!(hold["cause"].as_str().is_some_and(|cause| !cause.is_empty()), "{hold}");
    assert_ne!(hold["since"], Value::Null);
    hold.as_object_mut().unwrap().remove("app");
    assert_eq!(stack.sidecar.routes().0["apps"][app]["held"], hold);
    stack.sidecar.process.wait_for_log(&["held", app]);
}

#[track_caller]
pub(super) fn wait_for_refusal(stack: &Stack, app: &str, status: u16) {
    let send = || stack.client().send(Request::to(app));
    wait_until(&format!("{app} to be refused with {status}"), || send().status == status);
    stack.wait_until_live(|_| true);
    send().assert_refused(status);
}
