//! Splits an expression into words, strings and signs.

use std::ops::Range;

use super::{Mistake, Problem};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    /// A keyword, a selector, a name or a number.
    Word(String),
    Text(String),
    Sign(&'static str),
    End,
}

#[derive(Clone)]
pub(super) struct Token {
    pub(super) kind: Kind,
    /// The token's bytes in the expression.
    pub(super) place: Range<usize>,
}

const SIGNS: [&str; 8] = ["==", "!=", "(", ")", "[", "]", ",", "."];

/// The last token is [`Kind::End`].
pub(super) fn split(text: &str) -> Result<Vec<Token>, Mistake> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let start = text.len() - rest.len();
        let mistake = |problem| Mistake::at(text, start, problem);
        let (kind, length) = if let Some(sign) = SIGNS.iter().find(|sign| rest.starts_with(**sign))
        {
            (Kind::Sign(sign), sign.len())
        } else if matches!(first, '"' | '\'' | '`') {
            quoted(rest, first).ok_or_else(|| mistake(Problem::OpenQuote))?
        } else if is_in_word(first) {
            let length = rest.find(|it| !is_in_word(it)).unwrap_or(rest.len());
            (Kind::Word(rest[..length].to_owned()), length)
        } else {
            return Err(mistake(Problem::Stray(first)));
        };
        tokens.push(Token { kind, place: start..start + length });
        rest = rest[length..].trim_start();
    }
    tokens.push(Token { kind: Kind::End, place: text.len()..text.len() });
    Ok(tokens)
}

fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-')
}

/// A backslash escapes only the quote and itself, so that a regex such as `\d` needs no second one.
/// Between backticks it escapes nothing.
fn quoted(text: &str, quote: char) -> Option<(Kind, usize)> {
    let (mut value, mut letters) = (String::new(), text.char_indices().skip(1).peekable());
    loop {
        match letters.next()? {
            (at, letter) if letter == quote => return Some((Kind::Text(value), at + 1)),
            (_, '\\') if quote != '`' => {
                let escaped = letters.next_if(|(_, next)| *next == quote || *next == '\\');
                value.push(escaped.map_or('\\', |(_, letter)| letter));
            }
            (_, letter) => value.push(letter),
        }
    }
}
