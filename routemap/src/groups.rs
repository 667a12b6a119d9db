//! Matches a grouping key against one version's groups.

use std::sync::{Mutex, PoisonError};

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::syntax;
use regex_automata::{Input, MatchKind};

use crate::Groups;
use crate::case_insensitive::CaseInsensitiveMap;

/// One version's compiled patterns may take at most this much memory.
const PATTERN_BYTES: usize = 1 << 20;

/// The automaton caches its states in this much memory, and clears the cache when it is full.
const CACHE_BYTES: usize = 1 << 20;

/// Says why patterns cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PatternError(String);

/// Checks that a filter can match these patterns as one version's groups.
pub fn check_patterns(patterns: &[String]) -> Result<(), PatternError> {
    compile(patterns, CACHE_BYTES).map(drop)
}

/// Checks the patterns as [`check_patterns`] does, and returns how many bytes they take once
/// compiled.
pub fn measure_patterns(patterns: &[String]) -> Result<usize, PatternError> {
    compile(patterns, CACHE_BYTES).map(|dfa| dfa.get_nfa().memory_usage())
}

#[derive(Default)]
pub(crate) struct Matcher {
    pub(crate) groups: Groups,
    exact: CaseInsensitiveMap<()>,
    automaton: Option<Automaton>,
}

impl Matcher {
    pub(crate) fn new(groups: Groups) -> Result<Self, PatternError> {
        let mut matcher = Self::default();
        for key in &groups.exact {
            matcher.exact.get_or_insert(key.as_bytes(), ());
        }
        if !groups.patterns.is_empty() {
            matcher.automaton = Some(Automaton::new(&groups.patterns, CACHE_BYTES)?);
        }
        matcher.groups = groups;
        Ok(matcher)
    }

    pub(crate) fn has_exact(&self, key: &[u8]) -> bool {
        self.exact.get(key).is_some()
    }

    pub(crate) fn has_pattern_for(&self, key: &[u8]) -> bool {
        self.automaton.as_ref().is_some_and(|automaton| automaton.finds(key))
    }
}

/// Searches a text for any of several patterns.
pub(crate) struct Automaton(Box<(DFA, Mutex<Cache>)>);

impl Automaton {
    pub(crate) fn new(patterns: &[String], cache_bytes: usize) -> Result<Self, PatternError> {
        let dfa = compile(patterns, cache_bytes)?;
        let cache = Mutex::new(dfa.create_cache());
        Ok(Self(Box::new((dfa, cache))))
    }

    pub(crate) fn finds(&self, text: &[u8]) -> bool {
        let (dfa, cache) = &*self.0;
        let mut cache = cache.lock().unwrap_or_else(PoisonError::into_inner);
        // With these settings the search cannot fail, so there is no error to report.
        matches!(dfa.try_search_fwd(&mut cache, &Input::new(text).earliest(true)), Ok(Some(_)))
    }
}

/// Builds one lazy automaton for all the patterns, so that a key is read only once.
fn compile(patterns: &[String], cache_bytes: usize) -> Result<DFA, PatternError> {
    let nfa = thompson::Config::new()
        .utf8(false)
        .which_captures(WhichCaptures::None)
        .nfa_size_limit(Some(PATTERN_BYTES));
    let search = DFA::config()
        .match_kind(MatchKind::All)
        .cache_capacity(cache_bytes)
        .skip_cache_capacity_check(true);
    DFA::builder()
        .syntax(syntax::Config::new().unicode(false).utf8(false))
        .thompson(nfa)
        .configure(search)
        .build_many(patterns)
        .map_err(|error| PatternError(innermost_cause(&error)))
}

/// The text of a syntax error shows the pattern over several lines. Only its last line gives the
/// cause.
fn innermost_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    let text = error.to_string();
    text.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
}
