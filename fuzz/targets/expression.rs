//! A version's `match`, and then a request's target on the last line.

#![no_main]

use std::borrow::Cow;

use serin_routemap::{Evaluator, Request};
use serin_routing::rules::Match;

/// Every part of this request has the same bytes.
struct Uniform<'a>(&'a [u8]);

impl Request for Uniform<'_> {
    fn header(&self, _: &str) -> Option<Cow<'_, [u8]>> {
        Some(self.0.into())
    }

    fn cookie(&self, name: &str) -> Option<Cow<'_, [u8]>> {
        self.header(name)
    }

    fn client_ip(&self) -> Option<Cow<'_, [u8]>> {
        self.header("")
    }
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (text, part) = input.rsplit_once('\n').unwrap_or((input, ""));
    let Ok(rule) = Match::parse(text) else { return };
    let request = Uniform(part.as_bytes());
    let matches = Evaluator::new(&rule.expression).expect("a filter can use it").matches(&request);
    // The brackets may pass a limit.
    if let Ok(opposite) = Match::parse(&format!("not ({text})")) {
        assert_ne!(opposite.explain(&request).0, matches);
    }
});
