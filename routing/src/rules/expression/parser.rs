//! Reads how an expression joins its conditions. `not` binds tightest, then `and`, then `or`.

use serin_routemap::feed::{Condition, Expression};

use super::tokens::{self, Kind, Token};
use super::{Match, Mistake, Problem};
use crate::rules::limits;

/// Conditions are numbered in the order in which they are written.
enum Node {
    Condition(usize),
    Not(Box<Node>),
    And(Box<Node>, Box<Node>),
    Or(Box<Node>, Box<Node>),
}

pub(super) struct Parser<'t> {
    text: &'t str,
    tokens: Vec<Token>,
    at: usize,
    conditions: Vec<Condition>,
    written: Vec<(String, bool)>,
    pub(super) regexes: usize,
}

pub(super) fn parse(text: &str) -> Result<Match, Mistake> {
    let (tokens, conditions, written) = (tokens::split(text)?, Vec::new(), Vec::new());
    let mut parser = Parser { text, tokens, at: 0, conditions, written, regexes: 0 };
    let root = parser.alternatives(0)?;
    if *parser.peek() != Kind::End {
        return Err(parser.expected("and, or, or the end"));
    }
    let mut expression = Expression::default();
    expression.conditions = parser.conditions;
    let matched = expression.conditions.len();
    root.link(&mut expression.conditions, matched, matched + 1);
    Ok(Match { text: text.to_owned(), expression, written: parser.written })
}

impl Node {
    /// Tells each condition where evaluation goes on, given where it does after this whole node.
    fn link(&self, conditions: &mut [Condition], if_true: usize, if_false: usize) {
        match self {
            Self::Condition(at) => {
                let condition = &mut conditions[*at];
                (condition.if_true, condition.if_false) = (if_true as u32, if_false as u32);
            }
            Self::Not(inner) => inner.link(conditions, if_false, if_true),
            Self::And(left, right) => {
                left.link(conditions, right.first(), if_false);
                right.link(conditions, if_true, if_false);
            }
            Self::Or(left, right) => {
                left.link(conditions, if_true, right.first());
                right.link(conditions, if_true, if_false);
            }
        }
    }

    fn first(&self) -> usize {
        match self {
            Self::Condition(at) => *at,
            Self::Not(left) | Self::And(left, _) | Self::Or(left, _) => left.first(),
        }
    }
}

impl Parser<'_> {
    fn alternatives(&mut self, depth: usize) -> Result<Node, Mistake> {
        let mut node = self.requirements(depth)?;
        while self.takes("or") {
            node = Node::Or(node.into(), self.requirements(depth)?.into());
        }
        Ok(node)
    }

    fn requirements(&mut self, depth: usize) -> Result<Node, Mistake> {
        let mut node = self.operand(depth)?;
        while self.takes("and") {
            node = Node::And(node.into(), self.operand(depth)?.into());
        }
        Ok(node)
    }

    fn operand(&mut self, depth: usize) -> Result<Node, Mistake> {
        limits::EXPRESSION_DEPTH.check(depth).map_err(|limit| self.mistake(limit.into()))?;
        if self.takes("not") {
            return Ok(Node::Not(self.operand(depth + 1)?.into()));
        }
        if self.takes("(") {
            let inner = self.alternatives(depth + 1)?;
            return self.needs(")", "and, or, or a closing )").map(|()| inner);
        }
        let (start, number) = (self.tokens[self.at].place.start, self.conditions.len());
        limits::CONDITIONS.check(number + 1).map_err(|limit| self.mistake(limit.into()))?;
        let (condition, is_negated) = self.condition()?;
        self.conditions.push(condition);
        self.written
            .push((self.text[start..self.tokens[self.at - 1].place.end].to_owned(), is_negated));
        let node = Node::Condition(number);
        Ok(if is_negated { Node::Not(node.into()) } else { node })
    }

    pub(super) fn peek(&self) -> &Kind {
        &self.tokens[self.at].kind
    }

    /// Passes the next token if `read` accepts it. A mistake points at that token.
    pub(super) fn read<T>(
        &mut self,
        read: impl FnOnce(&Kind) -> Result<T, Problem>,
    ) -> Result<T, Mistake> {
        let value = read(self.peek()).map_err(|problem| self.mistake(problem))?;
        self.at = (self.at + 1).min(self.tokens.len() - 1);
        Ok(value)
    }

    /// Passes the next token if it is this sign, or this word in any case.
    pub(super) fn takes(&mut self, wanted: &str) -> bool {
        let is_next = match self.peek() {
            Kind::Word(word) => word.eq_ignore_ascii_case(wanted),
            Kind::Sign(sign) => *sign == wanted,
            Kind::Text(_) | Kind::End => false,
        };
        self.at += usize::from(is_next);
        is_next
    }

    pub(super) fn needs(&mut self, wanted: &str, expected: &'static str) -> Result<(), Mistake> {
        if self.takes(wanted) { Ok(()) } else { Err(self.expected(expected)) }
    }

    pub(super) fn expected(&self, what: &'static str) -> Mistake {
        self.mistake(Problem::Expected(what))
    }

    fn mistake(&self, problem: Problem) -> Mistake {
        Mistake::at(self.text, self.tokens[self.at].place.start, problem)
    }
}
