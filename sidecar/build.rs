//! Compresses the filter, which would otherwise be the largest single part of the binary.

use std::path::Path;
use std::{env, fs, io};

const FILTER: &str = "filter/filter.wasm";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={FILTER}");
    let folder = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    let compressed = miniz_oxide::deflate::compress_to_vec(&fs::read(FILTER)?, 9);
    fs::write(Path::new(&folder).join("filter.deflate"), compressed)
}
