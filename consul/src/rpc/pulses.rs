//! A pulse for each datacenter that is watched.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::records::{self, Answer};
use super::{Rpc, call, usable};
use crate::query::{Query, Table, time_limit};
use crate::watch::Pulse;
use crate::{Error, lock};

pub(super) type Pulses = Mutex<HashMap<Option<String>, Arc<Pulse>>>;

impl Rpc {
    pub(super) fn pulse(&self, datacenter: Option<&str>) -> Arc<Pulse> {
        let mut pulses = lock(&self.pulses);
        let datacenter = datacenter.map(str::to_owned);
        if let Some(pulse) = pulses.get(&datacenter) {
            return pulse.clone();
        }
        pulses.retain(|_, pulse| Arc::strong_count(pulse) > 1);
        let pulse = Arc::new(self.start_pulse(datacenter.clone()));
        pulses.insert(datacenter, pulse.clone());
        pulse
    }

    fn start_pulse(&self, datacenter: Option<String>) -> Pulse {
        let query = Query::Table { table: Table::ServicesIndex, datacenter };
        let shared = Arc::new((self.caller.clone(), self.brake.clone(), self.link(), query));
        Pulse::start(move || {
            let shared = shared.clone();
            async move {
                let (caller, brake, link, query) = &*shared;
                brake.pass(query.datacenter()).await?;
                let (connection, _) = usable(&mut link.clone()).await?;
                let request = records::read(caller, query, None, false);
                let reply = connection.call(request, time_limit(None)).await?;
                let body = caller.body(reply, || query.needs()).inspect_err(|error| {
                    if let Error::RateLimited(cause) = error {
                        brake.apply(query.datacenter(), cause, None);
                    }
                })?;
                Ok(vec![call::parse::<Answer>(&body)?.index()])
            }
        })
    }
}
