//! Calls that the SDK does not make, or whose status it would turn into a panic.

#![allow(unsafe_code)]

use std::time::Duration;

/// Beyond the end of this guest's memory.
const OUTSIDE: usize = 0xffff_0000;

/// Declares imports. Pointers are plain numbers, so that bad ones can be given.
macro_rules! imports {
    ($module:literal: $(fn $name:ident($($argument:ty),*);)*) => {
        #[link(wasm_import_module = $module)]
        unsafe extern "C" {
            $(fn $name($(_: $argument),*) -> u32;)*
        }
    };
}

imports! { "env":
    fn proxy_log(u32, usize, usize);
    fn proxy_get_current_time_nanoseconds(usize);
    fn proxy_get_buffer_bytes(u32, usize, usize, usize, usize);
    fn proxy_get_header_map_pairs(u32, usize, usize);
    fn proxy_add_header_map_value(u32, usize, usize, usize, usize);
    fn proxy_get_property(usize, usize, usize, usize);
    fn proxy_set_shared_data(usize, usize, usize, usize, u32);
    fn proxy_continue_stream(u32);
    fn proxy_define_metric(u32, usize, usize, usize);
}

imports! { "wasi_snapshot_preview1":
    fn clock_time_get(u32, u64, usize);
    fn clock_res_get(u32, usize);
    fn poll_oneoff(usize, usize, usize, usize);
    fn fd_fdstat_get(u32, usize);
    fn fd_sync(u32);
    fn path_open(u32, u32, usize, usize, u32, u64, u64, u32, usize);
    fn random_get(usize, usize);
    fn fd_write(u32, usize, usize, usize);
    fn environ_sizes_get(usize, usize);
    fn environ_get(usize, usize);
    fn args_sizes_get(usize, usize);
    fn args_get(usize, usize);
}

/// Makes a call and gives its status.
macro_rules! call {
    ($call:expr) => {
        // SAFETY: each address is a live local of the size that the call needs, or lies outside
        // memory, where the host cannot write.
        unsafe { $call }
    };
}

fn at<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).expose_provenance()
}

fn out<T>(value: &mut T) -> usize {
    std::ptr::from_mut(value).expose_provenance()
}

fn clock(id: u32) -> (u32, u64) {
    let mut nanoseconds = 0;
    (call!(clock_time_get(id, 1, out(&mut nanoseconds))), nanoseconds)
}

pub(crate) fn wall_clock() -> Duration {
    Duration::from_nanos(clock(0).1)
}

pub(crate) fn wasi() -> Vec<String> {
    let random = || {
        let mut bytes = [0_u8; 16];
        (call!(random_get(out(&mut bytes), 16)), bytes)
    };
    let write = |fd, first: &str, second: &str| {
        let (parts, mut written) = ([at(first), first.len(), at(second), second.len()], 0_usize);
        (call!(fd_write(fd, at(&parts), 2, out(&mut written))), written)
    };
    let sizes = |get: unsafe extern "C" fn(usize, usize) -> u32| {
        let (mut count, mut bytes) = (9_usize, 9_usize);
        (call!(get(out(&mut count), out(&mut bytes))), count, bytes)
    };
    let stat = |fd| {
        let mut stat = [9_u64; 3];
        (call!(fd_fdstat_get(fd, out(&mut stat))), stat)
    };
    let mut resolution = 0_u64;
    let (mut list, mut bytes) = ([0_usize; 256], [0_u8; 16384]);
    vec![
        format!("monotonic {} {}", clock(1).0, clock(1).1 <= clock(1).1),
        format!("unknown clock {}", clock(9).0),
        format!("resolution {} {resolution}", call!(clock_res_get(1, out(&mut resolution)))),
        format!("random {} {}", random().0, random().1 != random().1),
        format!("stdout {:?}", write(1, "guest writes ", "to stdout\n")),
        format!("stderr {:?}", write(2, "guest writes ", "to stderr\n")),
        format!("other file {:?}", write(7, "a", "b")),
        format!("stat {:?} {}", stat(2), stat(7).0),
        format!("open {}", call!(path_open(3, 0, at("a"), 1, 0, 0, 0, 0, out(&mut list)))),
        format!("sync {} {}", call!(fd_sync(1)), call!(fd_sync(7))),
        format!("environ {:?}", sizes(environ_sizes_get)),
        format!("args {:?}", sizes(args_sizes_get)),
        format!("environ_get {}", call!(environ_get(out(&mut list), out(&mut bytes)))),
        format!("args_get {}", call!(args_get(out(&mut list), out(&mut bytes)))),
    ]
}

pub(crate) fn bad_arguments() -> Vec<String> {
    let (mut data, mut size) = (0_usize, 0_usize);
    let (data, size) = (out(&mut data), out(&mut size));
    vec![
        format!("log level {}", call!(proxy_log(99, at("a"), 1))),
        format!("map {}", call!(proxy_get_header_map_pairs(99, data, size))),
        format!("buffer {}", call!(proxy_get_buffer_bytes(99, 0, 1, data, size))),
        format!("absent buffer {}", call!(proxy_get_buffer_bytes(1, 0, 1, data, size))),
        format!("stream {}", call!(proxy_continue_stream(99))),
        format!("metric {}", call!(proxy_define_metric(99, at("a"), 1, data))),
    ]
}

pub(crate) fn bad_pointers() -> Vec<String> {
    let mut size = 0_usize;
    let size = out(&mut size);
    vec![
        format!("start {}", log_from_outside()),
        format!("length {}", call!(proxy_log(3, at("a"), OUTSIDE))),
        format!("wrapping {}", call!(proxy_log(3, usize::MAX, 2))),
        format!("number out {}", call!(proxy_get_current_time_nanoseconds(OUTSIDE))),
        format!("bytes out {}", call!(proxy_get_header_map_pairs(0, OUTSIDE, size))),
        format!("header {}", call!(proxy_add_header_map_value(0, at("a"), 1, OUTSIDE, 1))),
        format!("property {}", call!(proxy_get_property(OUTSIDE, 1, size, size))),
        format!("shared data {}", call!(proxy_set_shared_data(at("a"), 1, OUTSIDE, 1, 0))),
        format!("wasi clock {}", call!(clock_time_get(0, 1, OUTSIDE))),
        format!("wasi random {}", call!(random_get(OUTSIDE, 8))),
        format!("wasi write {}", call!(fd_write(1, OUTSIDE, 1, size))),
    ]
}

pub(crate) fn log_from_outside() -> u32 {
    call!(proxy_log(3, OUTSIDE, 1))
}

/// Writes as Go's runtime does when it panics: word by word, and here with no end of line.
pub(crate) fn write_in_pieces(pieces: &[&str]) {
    for piece in pieces {
        let (vector, mut written) = ([at(*piece), piece.len()], 0_usize);
        call!(fd_write(2, at(&vector), 1, out(&mut written)));
    }
}

/// Sleeps as Go's runtime does: it polls until the clock has moved on, and dies on an error.
pub(crate) fn sleep(time: Duration) -> Vec<String> {
    const MONOTONIC: u64 = 1;
    let end = clock(1).1 + time.as_nanos() as u64;
    let (mut event, mut events) = ([0_u64; 4], 9_u32);
    while let Some(left) = end.checked_sub(clock(1).1) {
        let subscription = [0, 0, MONOTONIC, left, 1000, 0];
        assert_eq!(call!(poll_oneoff(at(&subscription), out(&mut event), 1, out(&mut events))), 0);
    }
    vec![format!("{events} events")]
}
