//! serin's proxy-wasm filter.
