//! What filters send up the feed.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| serin::fuzzing::reports(serin_fuzz::messages(input)));
