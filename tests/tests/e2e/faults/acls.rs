//! Tokens that lack rights.
