//! Hands the plan for each request to a host that is steered by properties.

use serin_routemap::host::{Plan, property};

use crate::{host, raw};

pub(crate) enum PlanWriter {
    /// The host reads encoded plans. All requests reuse this buffer.
    Encoded(Vec<u8>),
    /// The host reads one property for each field, as those of release 0.1.0 do.
    Separate,
}

impl PlanWriter {
    /// Asks the host which form it reads. This is done once, so that no request pays for it.
    pub(crate) fn for_this_host() -> Self {
        match host::number_property(property::PLAN_VERSION) {
            Some(version) if version >= Plan::VERSION.into() => Self::Encoded(Vec::new()),
            _ => Self::Separate,
        }
    }

    pub(crate) fn write(&mut self, plan: &Plan) {
        match self {
            Self::Encoded(buffer) => {
                buffer.clear();
                plan.encode(buffer);
                raw::set_property(property::PLAN, buffer);
            }
            Self::Separate => {
                for path in Plan::SEPARATE_PROPERTIES {
                    if let Some(value) = plan.property(path) {
                        raw::set_property(path, &value);
                    }
                }
            }
        }
    }
}
