//! A program written against the released crates. If it stops compiling, so would a user's.
//!
//! It builds every struct that can be built by literal, and matches every exhaustive enum without
//! a wildcard. Fix the crate and not this program. The `signatures` functions are only compiled,
//! since running them would need a cluster or a filter.

// A released name may be deprecated, but it must stay.
#![allow(deprecated)]

/// Fails to compile unless each type has all the traits.
macro_rules! implements {
    ($($type:ty),+ => $($bounds:tt)+) => {
        const _: fn() = || {
            fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    };
}

mod consul;
mod host;
mod routemap;
mod verdict;

const _: fn() -> std::process::ExitCode = serin::main;
