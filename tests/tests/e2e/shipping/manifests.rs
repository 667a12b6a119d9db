//! Deployments that cannot run here. Their own programs check them, and serin their arguments.

use std::fs;

use serde_json::Value;
use serin_tests::{Kubernetes, Ran, World, world};
use xtask::programs::Program;

use super::read;

/// Asserts that serin knows the command and its flags, and can read their values.
#[track_caller]
fn assert_serin_takes(world: &World, args: &Value) {
    let args = args.as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
    // Arguments are read in order, so a mistake comes before the help.
    Ran::of(world.serin().args(args).arg("--help")).says(0, &["Usage: serin"]);
}

#[test]
fn kubernetes_accepts_the_pod_as_restricted() {
    let world = world!();
    let kubernetes = Kubernetes::start(&world, "unused");
    let manifest = read("examples/kubernetes/pod.yaml");
    let pod = kubernetes.create_restricted_pod(&manifest).unwrap();
    let [init, sidecar] = [0, 1].map(|at| &pod["spec"]["initContainers"][at]);
    assert_eq!(sidecar["restartPolicy"], "Always");
    assert_serin_takes(&world, &init["args"]);
    assert_serin_takes(&world, &sidecar["args"]);
    for probe in ["startupProbe", "livenessProbe"] {
        let command = sidecar[probe]["exec"]["command"].as_array().unwrap();
        assert_serin_takes(&world, &command[1..].into());
    }

    for (good, bad, cause) in [
        ("startupProbe", "startProbe", "unknown field"),
        ("Escalation: false", "Escalation: true", "violates PodSecurity"),
    ] {
        let error = kubernetes.create_restricted_pod(&manifest.replace(good, bad)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn compose_accepts_its_file() {
    let world = world!();
    let mut compose = world.command(Program::Compose);
    compose.arg("--file").arg(xtask::root().join("examples/compose/compose.yaml"));
    let config = Ran::of(compose.args(["config", "--format", "json"])).json();
    for service in ["serin", "serin-init"].map(|name| &config["services"][name]) {
        assert_eq!(service["build"]["context"].as_str(), xtask::root().to_str());
        assert_serin_takes(&world, &service["command"]);
    }
}

#[test]
fn nomad_accepts_the_job() {
    let world = world!();
    let nomad = |args: &[&str]| {
        let mut nomad = world.command(Program::Nomad);
        // With no agent there, it checks the job by itself.
        nomad.env("NOMAD_ADDR", format!("http://{}", world.address()));
        Ran::of(nomad.args(args).arg(xtask::root().join("examples/nomad/edge.nomad.hcl")))
    };
    nomad(&["fmt", "-check"]).says(0, &[]);
    nomad(&["job", "validate"]).says(0, &["Job validation successful"]);
    let job = nomad(&["job", "run", "-output"]).json();
    for at in [0, 1] {
        assert_serin_takes(&world, &job["Job"]["TaskGroups"][0]["Tasks"][at]["Config"]["args"]);
    }
}

#[test]
fn systemd_accepts_the_unit_and_finds_it_confined() {
    let world = world!();
    let serin = world.serin().get_program().to_str().unwrap().to_owned();
    let text = read("configs/serin.service").replace("/usr/local/bin/serin", &serin);
    let unit = world.dir("systemd").join("serin.service");
    fs::write(&unit, text.replace("\n#Load", "\nLoad").replace("\n#Env", "\nEnv")).unwrap();
    let analyze =
        |args: &[&str]| Ran::of(world.command(Program::SystemdAnalyze).args(args).arg(&unit));
    let verified = analyze(&["verify"]);
    // An unknown key is only a warning.
    assert!(!verified.says(0, &[]).err.contains("serin.service"), "{}", verified.err);
    analyze(&["security", "--offline=true", "--threshold=20"]).says(0, &[]);
}

#[test]
fn serin_takes_every_key_of_the_commented_settings() {
    let world = world!();
    let file = world.dir("settings").join("serin.toml");
    let settings = read("configs/serin.toml");
    let keys = settings.lines().filter(|line| line.contains(" = "));
    let keys = Vec::from_iter(keys.map(|line| line.trim_start_matches('#')));
    assert!(keys.len() > 10, "{keys:?}");
    for key in keys {
        fs::write(&file, key).unwrap();
        // Keys and values are read before this mistake is, and nothing starts.
        let mut run = world.serin();
        run.arg("run").arg("--config").arg(&file).arg("--log-level=loud");
        Ran::of(&mut run).says(2, &["invalid value 'loud'"]);
    }
}
