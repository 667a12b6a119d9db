//! Developer commands, and what the end-to-end tests share with them.

mod cache;
pub mod checks;
pub mod command;
pub mod filter;
pub mod image;
pub mod nginx;
mod page;
pub mod programs;
pub mod wasm;

use std::path::Path;

/// The root of the workspace.
pub fn root() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.parent().unwrap_or(package)
}
