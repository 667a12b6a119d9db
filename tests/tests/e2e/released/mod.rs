//! The promises of `docs/compatibility.md`, tested against release 0.1.0.

mod crates;
mod feed;
mod stored;
