//! Gossip, over UDP and TCP.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| serin_consul::fuzzing::gossip(serin_fuzz::messages(
    input
)));
