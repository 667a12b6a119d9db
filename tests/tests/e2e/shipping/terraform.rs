//! `examples/terraform`, with the real provider.

use std::fs;

use serde_json::json;
use serin_tests::{Consul, Proxy, Ran, Request, Stack, world};
use xtask::programs::Program;

use super::read;

#[test]
fn it_registers_repairs_and_leaves_weights_alone() {
    let world = world!();
    let consul = Consul::start(&world);
    let dir = world.dir("terraform");
    let mut variables = read("examples/terraform/example.tfvars");
    for (version, example) in [("v1", "10.0.0.11"), ("v2", "10.0.0.12")] {
        let backend = world.backend(version);
        let real = format!("{}\", port = {}", backend.ip(), backend.port());
        variables = variables.replace(&format!("{example}\", port = 8000"), &real);
    }
    assert!(!variables.contains("10.0.0."), "{variables}");
    fs::write(dir.join("terraform.tfvars"), variables).unwrap();
    fs::write(dir.join("main.tf"), read("examples/terraform/main.tf")).unwrap();
    let terraform = |args: &[&str]| {
        let mut command = world.command(Program::Terraform);
        command.current_dir(&dir).env("CONSUL_HTTP_ADDR", consul.url());
        Ran::of(command.env("CHECKPOINT_DISABLE", "1").args(args).arg("-no-color"))
    };
    let provider = Program::TerraformConsul.path().unwrap();
    let mirror = provider.ancestors().nth(6).unwrap().to_str().unwrap();
    terraform(&["init", "-plugin-dir", mirror]).says(0, &[]);
    terraform(&["fmt", "-check", "main.tf"]).says(0, &[]);
    terraform(&["apply", "-auto-approve"]).says(0, &[]);

    let stack = Stack::start(&world, &consul, Proxy::Envoy);
    let serving = |user: &str| stack.client().backend(Request::to("web").user(user));
    assert_eq!(["bob", "alice", "qa-1"].map(serving), ["v1", "v2", "v2"]);
    stack.shift(&consul, "web", &[("v1", 50), ("v2", 50)]);
    terraform(&["plan", "-detailed-exitcode"]).says(0, &["No changes"]);

    consul.put("/v1/catalog/deregister", json!({"Node": "web-2"}));
    stack.wait_until_serving("web", &["v1"]);
    terraform(&["apply", "-auto-approve"]).says(0, &["2 added, 0 changed"]);
    stack.wait_until_serving("web", &["v1", "v2"]);
    assert_eq!(stack.sidecar.routes().weight("web", "v2"), Some(50.0));

    terraform(&["destroy", "-auto-approve"]).says(0, &[]);
    assert_eq!(consul.get("/v1/catalog/service/web"), json!([]));
    assert!(!consul.cli(&["kv", "export"]).contains("canary/"));
}
