//! Every fault at once, by a seed.
