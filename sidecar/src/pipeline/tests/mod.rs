mod histories;
mod timers;

use std::collections::BTreeMap;

use serin_consul::{Health, Instance, Weights};

pub(crate) fn instance(node: &str, id: &str, address: &str) -> Instance {
    Instance {
        datacenter: "dc1".into(),
        node: node.into(),
        id: id.into(),
        address: address.into(),
        port: 0,
        tags: Vec::new(),
        meta: BTreeMap::new(),
        weights: Weights::default(),
        health: Health::Passing,
        on_member: false,
    }
}
