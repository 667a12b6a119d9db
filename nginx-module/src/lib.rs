//! A dynamic nginx module that runs serin's filter.
