//! The ways in which a filter goes wrong.

use std::hint::black_box;
use std::time::Duration;

use crate::raw;

/// Returns only if `path` names none of them.
pub(crate) fn act(path: &str) {
    match path {
        "/trap" => panic!("guest was told to trap"),
        "/loop" => loop {
            black_box(());
        },
        "/grow" => loop {
            // Untouched, so that a host with no cap does not take the machine's memory.
            std::mem::forget(black_box(Vec::<u8>::with_capacity(16 << 20)));
        },
        "/sleep-for-ever" => drop(raw::sleep(Duration::from_secs(3600))),
        "/last-words" => {
            raw::write_in_pieces(&["panic: ", "guest", " gave up", "\n", "in ", "main"]);
            std::process::abort();
        }
        "/recurse" => recurse(),
        // As the SDK does with a status that it does not expect.
        "/pointer" => assert_eq!(raw::log_from_outside(), 0),
        _ => {}
    }
}

fn recurse() {
    if black_box(true) {
        recurse();
    }
    black_box(());
}
