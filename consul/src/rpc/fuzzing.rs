//! The fuzz target's entry point to the RPC parsers.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::call::{self, CallError, Caller};
use super::records::{self, FromRpc, ReadResponse};
use crate::msgpack::Scanner;
use crate::records::{Catalog, Instance, KvEntry};

const TOKEN: &str = "fuzz-token";

/// Reads bytes as a server's reply to each kind of call.
pub fn rpc(bytes: &[u8]) {
    check_scanner(bytes);
    let caller = Caller { datacenter: "dc1".into(), token: Some(TOKEN.into()) };
    let body = match caller.body(bytes.to_vec(), String::new) {
        Ok(body) => body,
        Err(CallError { error, .. }) => {
            return assert!(!error.to_string().contains(TOKEN), "{error}");
        }
    };
    let _ = records::rollback(&body);
    let answer = || call::parse::<ReadResponse>(&body).ok();
    if let Some(entries) = answer().map(Vec::<KvEntry>::from_rpc) {
        assert!(entries.is_sorted_by_key(|entry| &entry.key));
    }
    if let Some(instances) = answer().map(Vec::<Instance>::from_rpc) {
        assert!(instances.is_sorted_by_key(|it| (&it.datacenter, &it.node, &it.id)));
        assert!(instances.iter().all(|instance| instance.weights.passing > 0));
    }
    if let Some(catalog) = answer().map(Catalog::from_rpc) {
        assert!(catalog.values().all(|tags| tags.is_sorted_by(|a, b| a < b)));
    }
}

/// Checks that the scanner finds the same end as the decoder, however the bytes arrive.
fn check_scanner(bytes: &[u8]) {
    let whole = Scanner::new(1).scan(bytes);
    let mut scanner = Scanner::new(1);
    let stepwise = (0..=bytes.len()).find_map(|end| scanner.scan(&bytes[..end]).transpose());
    assert_eq!(whole, stepwise.transpose());

    let mut rest = bytes;
    let mut decoder = rmp_serde::Deserializer::new(&mut rest);
    decoder.set_max_depth(32);
    if IgnoredAny::deserialize(&mut decoder).is_ok() {
        assert_eq!(whole, Ok(Some(bytes.len() - rest.len())));
    }
}
