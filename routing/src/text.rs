//! Checks of users' text, and helpers for writing messages.

/// Returns a "did you mean" suffix for a message, or an empty string if no known name is close.
pub fn did_you_mean<'k>(name: &str, known: impl IntoIterator<Item = &'k str>) -> String {
    nearest(name, known).map(|nearest| format!("; did you mean {nearest:?}?")).unwrap_or_default()
}

/// Returns the known name that `name` may be a typing mistake for.
///
/// Case and surrounding spaces are ignored. Up to a third of the characters may be wrong, or one
/// character in a name of two.
pub fn nearest<'k>(name: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let name = name.trim().to_lowercase();
    let length = name.chars().count();
    let allowed = if length == 2 { 1 } else { length / 3 };
    // Filtering by length first avoids comparing a very long name with every known one.
    let candidates = known.into_iter().filter(|it| it.chars().count().abs_diff(length) <= allowed);
    let distances = candidates.map(|it| (strsim::osa_distance(&name, &it.to_lowercase()), it));
    let (distance, nearest) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= allowed).then_some(nearest)
}

/// Whether this is a DNS name, and so safe in a header and in a comma-separated list.
pub fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

/// Escapes control characters, so that the text cannot control a terminal.
pub fn printable(text: &str) -> String {
    // The characters in these ranges reorder the text around them or break its line.
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown = |c: char| if is_unsafe(c) { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(shown).collect()
}

/// Formats a fraction from 0 to 1 as a percentage with at most two decimals.
pub fn percent(part: f64) -> String {
    format!("{}%", (part * 1e4).round() / 100.0)
}

/// Formats a count, such as `1 instance` or `2 instances`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_name_is_offered() {
        let known = ["hosts", "paths", "stripPath", "web", "v2", "a"];
        for (name, expected) in [
            ("host", Some("hosts")),
            ("strip_path", Some("stripPath")),
            (" WEB ", Some("web")),
            ("wbe", Some("web")),
            ("vv2", Some("v2")),
            ("v3", Some("v2")),
            ("timeout", None),
            ("orders", None),
            ("ports", None),
            ("api", None),
            ("b", None),
            ("", None),
        ] {
            assert_eq!(nearest(name, known), expected, "{name}");
        }
    }
}
