//! The benchmark, which `cargo xtask bench` builds and runs. `docs/performance.md` has its method.

// The benchmark panics if a program does not do what is being timed.
#![allow(clippy::unwrap_used, clippy::panic)]

mod change;
mod chart;
mod churn;
mod contender;
mod cores;
mod cost;
mod decision;
mod ejection;
mod figures;
mod footprint;
mod growth;
mod http;
mod load;
mod native;
mod proxies;
mod rig;
mod rollouts;
mod scale;

use std::process::ExitCode;
use std::{env, fs};

type Section = (&'static str, fn() -> String);

const SECTIONS: [Section; 11] = [
    ("change", change::run),
    ("growth", growth::run),
    ("churn", churn::run),
    ("cost", cost::run),
    ("ejection", ejection::run),
    ("decision", decision::run),
    ("footprint", footprint::run),
    ("rollouts", rollouts::run),
    ("instances", scale::instances::run),
    ("apps", scale::apps::run),
    ("fleet", scale::fleet::run),
];

fn main() -> ExitCode {
    let (wanted, names) = (Vec::from_iter(env::args().skip(1)), SECTIONS.map(|(name, _)| name));
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("error: there is no section {unknown:?}; choose from {}", names.join(", "));
        return ExitCode::from(2);
    }
    println!("{}\n", machine());
    for (name, run) in SECTIONS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            let text = run();
            println!("{text}");
            keep(&format!("{name}.md"), &text);
        }
    }
    ExitCode::SUCCESS
}

/// Writes a file in `target/bench/`.
fn keep(name: &str, text: &str) {
    let folder = xtask::root().join("target/bench");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(name), text).unwrap();
}

fn machine() -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model =
        processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cores = std::thread::available_parallelism().unwrap();
    format!("On {cores} cores of {}.", model.map_or("an unknown processor", |(_, model)| model))
}
