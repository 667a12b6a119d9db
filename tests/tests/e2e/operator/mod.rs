//! Changing, seeing and explaining routes.

mod explain;
mod fleet;
mod metrics;
mod page;
mod set;
mod status;

use serin_tests::{Consul, Ran, World};

/// A name that would do harm if it were not kept as text, in a page, a metric or a terminal.
const HOSTILE: &str = "<img src=x onerror=document.title=1>\"\\\u{1b}[31m&amp;";

fn set(world: &World, consul: &Consul, args: &[&str]) -> Ran {
    Ran::of(&mut consul.serin(world, &[&["set"], args].concat()))
}
