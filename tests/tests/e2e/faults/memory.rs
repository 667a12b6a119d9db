//! Memory over many changes.
