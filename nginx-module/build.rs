//! Linker flags for the module.

fn main() {
    // A failed reload unloads the library, but wasmtime's signal handlers would stay installed.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
