//! Runs a leader probe for each datacenter that is watched.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::records::{self, ReadResponse};
use super::{Rpc, call, wait_for_connection};
use crate::error::Error;
use crate::leader_probe::LeaderProbe;
use crate::mutex::lock;
use crate::query::{Query, Table, time_limit};

pub(super) type LeaderProbes = Mutex<HashMap<Option<String>, Arc<LeaderProbe>>>;

impl Rpc {
    pub(super) fn leader_probe(&self, datacenter: Option<&str>) -> Arc<LeaderProbe> {
        let mut leader_probes = lock(&self.leader_probes);
        let datacenter = datacenter.map(str::to_owned);
        if let Some(leader_probe) = leader_probes.get(&datacenter) {
            return leader_probe.clone();
        }
        leader_probes.retain(|_, leader_probe| Arc::strong_count(leader_probe) > 1);
        let leader_probe = Arc::new(self.start_leader_probe(datacenter.clone()));
        leader_probes.insert(datacenter, leader_probe.clone());
        leader_probe
    }

    fn start_leader_probe(&self, datacenter: Option<String>) -> LeaderProbe {
        let query = Query::Table { table: Table::ServicesIndex, datacenter };
        let shared =
            Arc::new((self.caller.clone(), self.rate_limit.clone(), self.selection(), query));
        LeaderProbe::start(move || {
            let shared = shared.clone();
            async move {
                let (caller, rate_limit, selection, query) = &*shared;
                rate_limit.wait(query.datacenter()).await?;
                let (connection, _) = wait_for_connection(&mut selection.clone()).await?;
                let request = records::read(caller, query, None, false);
                let reply = connection.call(request, time_limit(None)).await?;
                let body = caller.body(reply, || query.needs()).inspect_err(|failure| {
                    if let Error::RateLimited(cause) = &failure.error {
                        rate_limit.record(query.datacenter(), cause, None);
                    }
                })?;
                Ok(vec![call::parse::<ReadResponse>(&body)?.index()])
            }
        })
    }
}
