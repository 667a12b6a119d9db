//! The fuzz target's entry point to the parser of an agent's files.

use super::syntax;

/// Reads text as HCL and as JSON. Its line ends and a byte-order mark must make no difference.
pub fn agent_config(text: &str) {
    let text = text.replace('\r', "");
    let lines = text.matches('\n').count() + 1;
    for is_json in [false, true] {
        let read = |text: &str| match syntax::parse(text, is_json) {
            Ok(members) => Ok(Vec::from_iter(
                syntax::flatten(&members).into_iter().map(|it| (it.line, it.key, it.text)),
            )),
            Err(error) => Err(error.line),
        };
        let outcome = read(&text);
        assert_eq!(outcome, read(&format!("\u{feff}{}", text.replace('\n', "\r\n"))));
        match outcome {
            Ok(entries) => assert!(entries.iter().all(|(line, ..)| (1..=lines).contains(line))),
            Err(line) => assert!((1..=lines).contains(&line)),
        }
    }
}
