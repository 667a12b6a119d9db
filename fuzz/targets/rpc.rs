//! A server's replies.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| serin_consul::fuzzing::rpc(input));
