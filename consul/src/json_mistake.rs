//! Explains common mistakes in JSON, for which the parser says only what it expected.

/// The place where a text stops being valid JSON, and the reason.
///
/// It never quotes the text, which may contain secrets.
#[derive(Debug, PartialEq)]
pub struct JsonMistake {
    /// The line, counted from 1.
    pub line: usize,
    /// The column, counted in characters from 1.
    pub column: usize,
    /// What is wrong, and what to do about it where that is known.
    pub cause: String,
    /// Whether the mistake is a comment. The caller may suggest its own way to write one.
    pub is_comment: bool,
}

impl JsonMistake {
    /// Explains the error that parsing `text` returned.
    pub fn new(text: &str, error: &serde_json::Error) -> Self {
        let lines_before = text.split_inclusive('\n').take(error.line().saturating_sub(1));
        let offset = lines_before.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
        let (mut before, rest) = text.split_at(text.floor_char_boundary(offset));
        let is_escaped = before.ends_with('\\');
        let is_comment = !is_escaped && ["//", "/*", "#"].iter().any(|it| rest.starts_with(it));
        let message = error.to_string();
        let cause = match (rest.chars().next(), before.trim_end().strip_suffix(',')) {
            _ if error.is_eof() => "the file ends before its JSON does",
            _ if is_escaped => r"this is no escape; write a backslash as \\",
            _ if is_comment => "JSON has no comments; remove this one",
            (Some(']' | '}'), Some(before_comma)) => {
                before = before_comma;
                "JSON allows no trailing comma; remove it"
            }
            (Some('\'' | '‘' | '’' | '“' | '”'), _) => "JSON needs straight double quotes",
            (Some(space), _) if space.is_whitespace() && !space.is_ascii() => {
                "this is a special space, such as a no-break space; type a plain one"
            }
            (Some(letter), _) if letter.is_alphabetic() => "text and names need double quotes",
            _ => message.split(" at line ").next().unwrap_or_default(),
        };
        Self {
            line: 1 + before.matches('\n').count(),
            column: 1 + before.chars().rev().take_while(|&it| it != '\n').count(),
            cause: cause.to_owned(),
            is_comment,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use super::*;

    fn mistake(text: &str) -> JsonMistake {
        JsonMistake::new(text, &serde_json::from_str::<IgnoredAny>(text).unwrap_err())
    }

    #[test]
    fn the_usual_mistakes_are_named_where_they_are() {
        for (text, line, column, cause) in [
            ("{\"é\": 1,\r\n}", 1, 8, "trailing comma"),
            ("[\n[1, ]]", 2, 3, "trailing comma"),
            ("// a\n{}", 1, 1, "no comments"),
            ("{\n  # a\n}", 2, 3, "no comments"),
            ("{\"a\": 1 /* a */}", 1, 9, "no comments"),
            ("[1, // a\n2]", 1, 5, "no comments"),
            ("{}\n// a", 2, 1, "no comments"),
            ("{'a': 1}", 1, 2, "double quotes"),
            ("[“a”]", 1, 2, "double quotes"),
            ("[\u{a0}1]", 1, 2, "no-break space"),
            (r#"["~\d\#"]"#, 1, 5, "write a backslash"),
            ("{a: 1}", 1, 2, "names need double quotes"),
            ("[NaN]", 1, 2, "text and names need"),
            ("[1,", 1, 3, "ends before"),
            ("[\"a,\" 2]", 1, 7, "expected `,` or `]`"),
        ] {
            let found = mistake(text);
            assert_eq!((found.line, found.column), (line, column), "{text}");
            assert!(found.cause.contains(cause), "{text}: {found:?}");
            assert_eq!(found.is_comment, cause == "no comments");
        }
    }
}
