//! The embedded filter. `cargo xtask filter` rebuilds it.

pub(crate) const WASM: &[u8] = include_bytes!("../filter/filter.wasm");
