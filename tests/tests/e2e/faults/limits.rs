//! Data beyond the stated limits.
