//! Guests that no SDK would produce. Those written with one run in the end-to-end tests.
#![allow(clippy::unwrap_used)]

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use serin_host::*;

struct Request(HeaderList);

impl Stream for Request {
    fn headers(&mut self, _: Direction) -> Option<&mut dyn Headers> {
        Some(&mut self.0)
    }

    fn trailers(&mut self, _: Direction) -> Option<&mut dyn Headers> {
        None
    }

    fn body(&mut self, _: Direction) -> Option<&mut Vec<u8>> {
        None
    }

    fn property(&self, _: &[u8]) -> Option<Cow<'_, [u8]>> {
        None
    }

    fn set_property(&mut self, _: &[u8], _: &[u8]) {}
}

type Lines = Arc<Mutex<Vec<String>>>;

/// A guest that runs `code` for a request that has a body, and pauses any other.
fn start(code: &str, allocator: &str) -> (Vm<Request>, Lines) {
    let wasm = wat::parse_str(format!(
        r#"(module
        (import "env" "proxy_log" (func $log (param i32 i32 i32) (result i32)))
        (import "env" "proxy_get_header_map_pairs" (func $pairs (param i32 i32 i32) (result i32)))
        (import "env" "proxy_add_header_map_value" (func $add (param i32 i32 i32 i32 i32) (result i32)))
        (import "env" "proxy_novel" (func $novel (param i32) (result i32)))
        (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
        (import "wasi_snapshot_preview1" "fd_close" (func $close (param i32) (result i32)))
        (import "wasi_unstable" "sched_yield" (func $old_yield (result i32)))
        (import "env" "pthread_equal" (func $same_thread (param i32 i32) (result i32)))
        (import "env" "proxy_register_shared_queue" (func $register (param i32 i32 i32) (result i32)))
        (import "env" "proxy_enqueue_shared_queue" (func $enqueue (param i32 i32 i32) (result i32)))
        (memory (export "memory") 1)
        (data (i32.const 0) "name")
        (func (export "proxy_abi_version_0_2_1"))
        (func (export "malloc") (param i32) (result i32) {allocator})
        (func $expect (param i32 i32) (if (i32.ne (local.get 0) (local.get 1)) (then unreachable)))
        (func $recurse (call $recurse))
        (func (export "proxy_on_request_headers") (param i32 i32 i32) (result i32)
            (if (local.get 2) (then (return (i32.const 1))))
            {code}
            (i32.const 0)))"#
    ));
    let lines = Lines::default();
    let mut config = Config::new("hostile");
    let log = lines.clone();
    config.log = Arc::new(move |_, line| log.lock().unwrap().push(line.to_owned()));
    config.limits.stream_fuel = 5_000_000;
    config.limits.memory_bytes = 1 << 20;
    let plugin = Plugin::new(&Module::compile(&wasm.unwrap()).unwrap(), config).unwrap();
    (Vm::start(&plugin, Arc::new(|| {})).unwrap(), lines)
}

fn request(vm: &mut Vm<Request>, end_of_stream: bool) -> (StreamId, Result<Action, Trapped>) {
    let id = vm.open(Request(HeaderList(vec![(":path".into(), "/".into())])));
    (id, vm.on_headers(id, Direction::Request, end_of_stream))
}

#[test]
fn a_trap_costs_only_the_streams_of_its_instance() {
    let add = "(call $add (i32.const 0) (i32.const 0) (i32.const 4) (i32.const 0) (i32.const 4))";
    for (code, cause) in [
        ("unreachable", "unreachable"),
        ("(drop (i32.load (i32.const -4)))", "out of bounds"),
        ("(call $recurse)", "stack"),
        ("(loop (br 0))", "fuel"),
        ("(loop (memory.fill (i32.const 0) (i32.const 0) (i32.const 65536)) (br 0))", "fuel"),
        (
            "(loop (br_if 0 (i32.ne (memory.grow (i32.const 1)) (i32.const -1)))) (call $expect (memory.size) (i32.const 16)) (loop (br 0))",
            "fuel",
        ),
        ("(loop (drop (call $log (i32.const 2) (i32.const 0) (i32.const 4))) (br 0))", "too much"),
        (&format!("(loop (drop {add}) (br 0))"), "too much"),
        ("(drop (call $pairs (i32.const 0) (i32.const 8) (i32.const 12)))", "unreachable"),
    ] {
        let (mut vm, lines) = start(code, "unreachable");
        let (paused, _) = request(&mut vm, true);
        let (trapping, outcome) = request(&mut vm, false);
        assert_eq!(outcome, Err(Trapped), "{code}");
        let line = lines.lock().unwrap().pop().unwrap();
        assert!(line.contains(cause), "{code}: {line}");

        let effects: Vec<_> = std::iter::from_fn(|| vm.next_effect()).collect();
        assert!(
            effects.contains(&Effect::Failed(paused))
                && effects.contains(&Effect::Failed(trapping))
        );
        assert_eq!(request(&mut vm, true).1, Ok(Action::Pause));
        assert_eq!(vm.on_headers(paused, Direction::Response, true), Err(Trapped));
        assert!(vm.close(paused).is_some());
    }
}

#[test]
fn bad_pointers_and_calls_not_offered_get_a_status() {
    for (call, arguments, allocator, status) in [
        ("log", &[2, 65_535, 2][..], "unreachable", 6),
        ("log", &[2, -1, -1], "unreachable", 6),
        ("log", &[9, 0, 4], "unreachable", 2),
        ("pairs", &[0, 65_533, 8], "unreachable", 6),
        ("pairs", &[0, 8, 12], "(i32.const -1)", 6),
        ("pairs", &[0, 8, 12], "(i32.const 0)", 6),
        (
            "pairs",
            &[0, 8, 12],
            "(drop (call $pairs (i32.const 0) (i32.const 8) (i32.const 12))) (i32.const 64)",
            0,
        ),
        ("pairs", &[99, 8, 12], "unreachable", 2),
        ("add", &[99, 0, 4, 0, 4], "unreachable", 2),
        ("write", &[1, 0, 1, 8], "unreachable", 21),
        ("novel", &[0], "unreachable", 12),
        ("close", &[0], "unreachable", 58),
        ("old_yield", &[], "unreachable", 0),
        ("same_thread", &[7, 7], "unreachable", 1),
    ] {
        let arguments: String =
            arguments.iter().map(|value| format!("(i32.const {value})")).collect();
        let code = format!("(call $expect (call ${call} {arguments}) (i32.const {status}))");
        assert_eq!(
            request(&mut start(&code, allocator).0, false).1,
            Ok(Action::Continue),
            "{code}"
        );
    }
}

#[test]
fn a_full_queue_gets_a_status_that_sdks_accept() {
    let (mut vm, lines) = start(
        "(drop (call $register (i32.const 0) (i32.const 4) (i32.const 8)))
        (local.set 0 (call $enqueue (i32.const 1) (i32.const 0) (i32.const 65536)))
        (if (local.get 0) (then (call $expect (local.get 0) (i32.const 1)) (return (i32.const 1))))",
        "unreachable",
    );
    let outcomes = Vec::from_iter((0..1100).map(|_| request(&mut vm, false).1.unwrap()));
    assert_eq!((outcomes[1000], outcomes[1099]), (Action::Continue, Action::Pause));
    assert!(matches!(&lines.lock().unwrap()[..], [line] if line.contains("queues are full")));
}

#[test]
fn a_module_that_cannot_run_says_why() {
    let marker = r#"(func (export "proxy_abi_version_0_2_1"))"#;
    let memory = r#"(memory (export "memory") 1)"#;
    let configure =
        r#"(func (export "proxy_on_configure") (param i32 i32) (result i32) (i32.const 0))"#;
    let reactor = r#"(func (export "_initialize"))
        (func (export "__main_void") (result i32) unreachable)"#;
    for (parts, cause) in [
        (&[memory][..], "does not export proxy_abi_version_0_2_1"),
        (&[marker], "exports no memory"),
        (&[r#"(import "env" "system" (func))"#, marker], "env::system"),
        (
            &[marker, memory, r#"(func (export "proxy_on_tick"))"#],
            "proxy_on_tick has the wrong type",
        ),
        (&[marker, memory, r#"(func (export "_start") unreachable)"#], "failed while starting"),
        (&[marker, memory, reactor], "failed while starting"),
        (&[marker, r#"(memory (export "memory") 60000)"#], "failed while starting"),
        (&[marker, memory, configure], "refused its configuration"),
    ] {
        let wasm = wat::parse_str(format!("(module {})", parts.concat())).unwrap();
        let plugin = Module::compile(&wasm)
            .and_then(|module| Plugin::<Request>::new(&module, Config::new("bad")));
        let error = plugin
            .and_then(|plugin| Vm::start(&plugin, Arc::new(|| {})))
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(matches!(Module::compile(b"<html>"), Err(LoadError::Compile(_))));
}
