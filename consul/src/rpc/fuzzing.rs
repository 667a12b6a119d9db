//! The RPC parsers, as the fuzz target calls them.
