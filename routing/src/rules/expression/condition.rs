//! Reads one condition, such as `header["X-Staff"] == "yes"`.

use serin_routemap::feed::{Condition, Network, Operator, Selector};
use serin_routemap::measure_patterns;

use super::parser::Parser;
use super::tokens::Kind;
use super::{Mistake, Problem};
use crate::rules::{limits, pattern, values};

const SELECTORS: [(&str, Selector); 7] = [
    ("header", Selector::Header),
    ("cookie", Selector::Cookie),
    ("query", Selector::Query),
    ("method", Selector::Method),
    ("host", Selector::Host),
    ("path", Selector::Path),
    ("client_ip", Selector::ClientIp),
];

impl Parser<'_> {
    /// Returns the condition without any negation, and whether it had one.
    pub(super) fn condition(&mut self) -> Result<(Condition, bool), Mistake> {
        let mut condition = self.selector()?;
        let is_negated = if self.takes("==") {
            self.equal_value(&mut condition).map(|()| false)?
        } else if self.takes("!=") {
            self.equal_value(&mut condition).map(|()| true)?
        } else if self.takes("is") {
            let is_negated = self.takes("not");
            self.needs("empty", "empty or not empty")?;
            condition.values.push(String::new());
            is_negated
        } else {
            let is_negated = self.takes("not");
            self.named_operator(&mut condition)?;
            is_negated
        };
        Ok((condition, is_negated))
    }

    fn selector(&mut self) -> Result<Condition, Mistake> {
        let Some(&(_, selector)) = SELECTORS.iter().find(|(word, _)| self.takes(word)) else {
            return Err(self.expected("header, cookie, query, method, host, path or client_ip"));
        };
        let mut condition = Condition::default();
        condition.set_selector(selector);
        if matches!(selector, Selector::Header | Selector::Cookie | Selector::Query) {
            let has_bracket = self.takes("[");
            if !has_bracket {
                self.needs(".", r#"a name, as in .name or ["name"]"#)?;
            }
            condition.name = self.read(|token| name(selector, token))?;
            if has_bracket {
                self.needs("]", "a closing ]")?;
            }
        }
        Ok(condition)
    }

    fn named_operator(&mut self, condition: &mut Condition) -> Result<(), Mistake> {
        let selector = condition.selector();
        if self.takes("contains") {
            condition.set_operator(Operator::Contains);
            condition.values.push(self.read(|token| literal(selector, token))?);
        } else if self.takes("matches") {
            condition.set_operator(Operator::Matches);
            self.regexes += 1;
            let count = self.regexes;
            condition.values.push(self.read(|token| regex(selector, token, count))?);
        } else if !self.takes("in") {
            return Err(self.expected("==, !=, matches, contains, in or is empty"));
        } else if self.takes("[") {
            self.equal_value(condition)?;
            while self.takes(",") && *self.peek() != Kind::Sign("]") {
                self.equal_value(condition)?;
            }
            self.needs("]", "a comma or a closing ]")?;
        } else if selector == Selector::ClientIp {
            self.equal_value(condition)?;
        } else {
            return Err(self.expected(r#"a list, such as ["a", "b"]"#));
        }
        Ok(())
    }

    /// An address is compared as a number, since it can be written in several ways.
    fn equal_value(&mut self, condition: &mut Condition) -> Result<(), Mistake> {
        match condition.selector() {
            Selector::ClientIp => {
                condition.set_operator(Operator::InNetwork);
                condition.networks.push(self.read(network)?);
            }
            selector => condition.values.push(self.read(|token| literal(selector, token))?),
        }
        Ok(())
    }
}

fn name(selector: Selector, token: &Kind) -> Result<String, Problem> {
    let (Kind::Word(name) | Kind::Text(name)) = token else {
        return Err(Problem::Expected("a name"));
    };
    limits::NAME_BYTES.check(name.len())?;
    let name = name.trim().to_ascii_lowercase();
    let is_allowed = |byte: u8| match selector {
        Selector::Header => byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte),
        _ => byte.is_ascii_graphic() && !b"=;,&#".contains(&byte),
    };
    match (selector, name.as_str()) {
        // Proxies keep these two headers in different ways.
        (Selector::Header, "host") => {
            Err(Problem::Expected("another header; write host for this one"))
        }
        (Selector::Header, "cookie") => {
            Err(Problem::Expected("another header; write cookie.NAME for this one"))
        }
        (_, name) if name.is_empty() || !name.bytes().all(is_allowed) => {
            Err(Problem::Expected("a name that a request can have"))
        }
        _ => Ok(name),
    }
}

fn text(token: &Kind) -> Result<&str, Problem> {
    match token {
        Kind::Text(text) => Ok(text),
        Kind::Word(number) if number.bytes().all(|byte| byte.is_ascii_digit()) => Ok(number),
        _ => Err(Problem::Expected("a value in quotes")),
    }
}

fn literal(selector: Selector, token: &Kind) -> Result<String, Problem> {
    let text = text(token)?;
    Ok(if selector == Selector::Method { text.to_ascii_uppercase() } else { text.to_owned() })
}

fn network(token: &Kind) -> Result<Network, Problem> {
    let network = text(token).ok().and_then(|text| values::network(text).ok());
    let network =
        network.ok_or(Problem::Expected(r#"an address or a network, such as "10.0.0.0/8""#))?;
    Ok(Network::new(network.addr(), network.prefix_len()))
}

/// `count` is the number of regexes in the expression so far, with this one.
fn regex(selector: Selector, token: &Kind, count: usize) -> Result<String, Problem> {
    limits::EXPRESSION_REGEXES.check(count)?;
    let text = text(token)?;
    if text.starts_with('*') {
        return Err(Problem::Regex("it starts with *; write .* for any text".into()));
    }
    let flags = if selector == Selector::Host { "(?i)" } else { "" };
    let pattern = [format!("{flags}{}", pattern::translate(text).map_err(Problem::Regex)?)];
    let bytes = measure_patterns(&pattern).map_err(|error| Problem::Regex(error.to_string()))?;
    limits::EXPRESSION_REGEX_BYTES.check(bytes)?;
    let [pattern] = pattern;
    Ok(pattern)
}
