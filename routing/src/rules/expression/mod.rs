//! The expressions of the key `match`.

mod condition;
mod parser;
#[cfg(test)]
mod tests;
mod tokens;

use serin_routemap::feed::Expression;
use serin_routemap::{Evaluator, Request};

use super::limits::{self, Limit};
use super::values::BadValue;

/// A version's `match`.
#[derive(Debug, PartialEq)]
pub struct Match {
    /// The expression as it was written.
    pub text: String,
    /// The expression in the form that filters get.
    pub expression: Expression,
    /// How each condition was written, and whether that negates it, as `!=` does.
    written: Vec<(String, bool)>,
}

/// What is wrong with an expression, and where.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("at {}column {column}: {problem}", if *line > 1 { format!("line {line}, ") } else { String::new() })]
pub struct Mistake {
    line: usize,
    column: usize,
    problem: Problem,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
enum Problem {
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("{0:?} has no meaning here; compare with == or !=, and join with and, or and not")]
    Stray(char),
    #[error("the quote is not closed")]
    OpenQuote,
    #[error("the regex cannot be used: {0}")]
    Regex(String),
    #[error(transparent)]
    Over(#[from] Limit),
}

impl Mistake {
    fn at(text: &str, byte: usize, problem: Problem) -> Self {
        let before = &text[..byte];
        let column = before.chars().rev().take_while(|letter| *letter != '\n').count() + 1;
        Self { line: before.matches('\n').count() + 1, column, problem }
    }
}

impl Match {
    pub fn parse(text: &str) -> Result<Self, BadValue> {
        limits::EXPRESSION_BYTES.check(text.len())?;
        parser::parse(text).map_err(BadValue::Expression)
    }

    /// Returns whether the request matches, and each condition that was tried with its result.
    pub fn explain(&self, request: &impl Request) -> (bool, Vec<(&str, bool)>) {
        let mut tried = Vec::new();
        let note = |at: usize, holds: bool| {
            let (text, is_negated) = &self.written[at];
            tried.push((text.as_str(), holds != *is_negated));
        };
        (Evaluator::new(&self.expression).is_some_and(|it| it.trace(request, note)), tried)
    }

    /// Returns the expression on one line, shortened for a message.
    pub fn in_brief(&self) -> String {
        const SHOWN: usize = 200;
        let line = Vec::from_iter(self.text.lines().map(str::trim)).join(" ");
        if line.chars().count() > SHOWN { format!("{line:.SHOWN$}...") } else { line }
    }
}
