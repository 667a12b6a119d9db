//! Sets the module's linker flags, and finds out which features nginx was built with.

fn main() {
    // A failed reload unloads the library, but wasmtime's signal handlers would stay installed.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");

    println!("cargo::rustc-check-cfg=cfg(http_cache)");
    let features = std::env::var("DEP_NGINX_FEATURES").unwrap_or_default();
    if features.split(',').any(|feature| feature == "http_cache") {
        println!("cargo::rustc-cfg=http_cache");
    }
    println!("cargo::rerun-if-env-changed=DEP_NGINX_FEATURES");
    println!("cargo::rerun-if-changed=build.rs");
}
