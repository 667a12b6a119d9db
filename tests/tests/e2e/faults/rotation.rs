//! Tokens and certificates that are replaced.
