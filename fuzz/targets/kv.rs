//! An app's keys and values.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| serin::fuzzing::kv(input));
