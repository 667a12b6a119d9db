//! Evaluates a version's `match` for a request.

use std::borrow::Cow;

use crate::Request;
use crate::feed::{Condition, Expression, Network, Operator, Selector};
use crate::groups::Automaton;
use crate::host_table::host_of;
use crate::path::{normalise_path, split_target};
use crate::request::find_parameter;

/// Each regex caches its states in this much memory.
const CACHE_BYTES: usize = 64 << 10;

/// Holds an [`Expression`] with its regexes compiled.
pub struct Evaluator(Vec<(Condition, Option<Automaton>)>);

impl Evaluator {
    /// Returns `None` if the expression is malformed, or is from a later release.
    pub fn new(expression: &Expression) -> Option<Self> {
        let prepare = |(at, condition): (u32, &Condition)| {
            Selector::try_from(condition.selector).ok()?;
            let automaton = match Operator::try_from(condition.operator).ok()? {
                Operator::Matches => Some(Automaton::new(&condition.values, CACHE_BYTES).ok()?),
                _ => None,
            };
            // A step backwards could loop for ever.
            (condition.if_true.min(condition.if_false) > at).then(|| (condition.clone(), automaton))
        };
        let conditions: Vec<_> =
            (0..).zip(&expression.conditions).map(prepare).collect::<Option<_>>()?;
        (!conditions.is_empty()).then_some(Self(conditions))
    }

    /// Returns whether the request matches. Only the parts that decide that are read.
    pub fn matches(&self, request: &impl Request) -> bool {
        self.trace(request, |_, _| {})
    }

    /// Like [`Self::matches`], and gives `note` the position and result of each condition it tries.
    pub fn trace(&self, request: &impl Request, mut note: impl FnMut(usize, bool)) -> bool {
        let mut at = 0;
        while let Some((condition, automaton)) = self.0.get(at) {
            let holds = condition.holds(request, automaton.as_ref());
            note(at, holds);
            at = if holds { condition.if_true } else { condition.if_false } as usize;
        }
        at == self.0.len()
    }
}

impl Condition {
    fn holds(&self, request: &impl Request, automaton: Option<&Automaton>) -> bool {
        let selector = self.selector();
        let source = match selector {
            Selector::Header => request.header(&self.name),
            Selector::Cookie => request.cookie(&self.name),
            Selector::Query | Selector::Path => request.header(":path"),
            Selector::Method => request.header(":method"),
            Selector::Host => request.header(":authority"),
            Selector::ClientIp => request.client_ip(),
        };
        let source = source.as_deref().unwrap_or_default();
        let part = match selector {
            Selector::Query => find_parameter(source, &self.name).unwrap_or_default().into(),
            Selector::Path => normalise_path(split_target(source).0),
            Selector::Host => host_of(source).into(),
            _ => Cow::Borrowed(source),
        };
        let equals = |one: &[u8], other: &[u8]| match selector {
            Selector::Host => one.eq_ignore_ascii_case(other),
            _ => one == other,
        };
        let mut values = self.values.iter().map(String::as_bytes);
        match self.operator() {
            Operator::Equals => values.any(|value| equals(&part, value)),
            Operator::Contains => values.any(|value| {
                value.is_empty() || part.windows(value.len()).any(|it| equals(it, value))
            }),
            Operator::Matches => automaton.is_some_and(|it| it.finds(&part)),
            Operator::InNetwork => is_among(&part, &self.networks),
        }
    }
}

/// Returns whether the text is an IP address in one of the networks.
pub(crate) fn is_among(address: &[u8], networks: &[Network]) -> bool {
    let address = str::from_utf8(address).ok().and_then(|text| text.parse().ok());
    address.is_some_and(|address| networks.iter().any(|network| network.contains(address)))
}
