//! An agent's HCL and JSON.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| serin_consul::fuzzing::agent_config(text));
