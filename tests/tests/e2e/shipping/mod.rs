//! What ships beside the code: the image, the examples, the configurations and the manual.

mod dashboard;
mod envoy_fragments;
mod image;
mod manifests;
mod manual;
mod readme;
mod scripts;
mod terraform;

use std::fs;

/// A file of the repository.
fn read(path: &str) -> String {
    fs::read_to_string(xtask::root().join(path)).unwrap()
}
