//! Remembers the addresses that recently refused a connection, because Consul may not know yet.

use std::collections::BTreeMap;

use crate::Ticks;

/// An address is avoided for five seconds.
const AVOID_FOR: Ticks = 20;

#[derive(Default)]
pub(crate) struct FailedAddresses {
    until: BTreeMap<String, Ticks>,
}

impl FailedAddresses {
    pub(crate) fn note(&mut self, address: &str, now: Ticks) {
        self.until.insert(address.to_owned(), now + AVOID_FOR);
    }

    pub(crate) fn contains(&self, address: &str) -> bool {
        self.until.contains_key(address)
    }

    pub(crate) fn expire(&mut self, now: Ticks) {
        self.until.retain(|_, until| *until > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_avoided_only_for_a_while() {
        let mut failing = FailedAddresses::default();
        failing.note("a", 1);
        failing.expire(AVOID_FOR);
        assert!(failing.contains("a") && !failing.contains("b"));
        failing.expire(AVOID_FOR + 1);
        assert!(!failing.contains("a"));
    }
}
