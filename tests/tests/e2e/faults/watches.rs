//! Indexes, restores, lagging servers and stalls.
