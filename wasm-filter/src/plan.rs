//! Hands the plan for each request to a host that is steered by properties.

use serin_routemap::feed::Features;
use serin_routemap::host::{Extras, Plan, property};

use crate::balance::Tries;
use crate::config::Steer;
use crate::worker::Decided;
use crate::{host, raw};

pub(crate) enum PlanWriter {
    /// The host reads encoded plans, and can carry out these features.
    Encoded(Features),
    /// The host reads one property for each field, as those of release 0.1.0 do.
    Separate,
}

impl PlanWriter {
    /// Asks the host which form it reads. This is done once, so that no request pays for it.
    pub(crate) fn for_host(steer: Steer) -> Self {
        let number = |path| (steer == Steer::Properties).then(|| host::number_property(path))?;
        if number(property::PLAN_VERSION).is_none_or(|version| version < Plan::VERSION.into()) {
            return Self::Separate;
        }
        let stated = number(property::FEATURES).or(Features::CURRENT.to_wire());
        Self::Encoded(Features::from_wire(stated).shared_with(Features::CURRENT))
    }

    pub(crate) fn is_encoded(&self) -> bool {
        matches!(self, Self::Encoded(_))
    }

    pub(crate) fn features(&self) -> Features {
        match self {
            Self::Encoded(features) => *features,
            Self::Separate => Features::IN_ANY_HOST,
        }
    }

    pub(crate) fn write(&self, decided: &Decided, tries: &Tries) {
        let mut encoded = Vec::new();
        encode(decided, tries, &mut encoded);
        if self.is_encoded() {
            raw::set_property(property::PLAN, &encoded);
        } else {
            let plan = Plan::decode(&encoded).unwrap_or_default();
            for path in Plan::SEPARATE_PROPERTIES {
                plan.property(path).inspect(|value| raw::set_property(path, value));
            }
        }
        decided.target.as_ref().inspect(|target| host::set_request_header(":path", target));
    }
}

/// Appends the encoded plan. Nearly all of it is copied from parts that were encoded before.
pub(crate) fn encode(decided: &Decided, tries: &Tries, bytes: &mut Vec<u8>) {
    bytes.extend_from_slice(&decided.version.borrow().plan);
    Plan::append_retries(bytes, decided.attempts, decided.retry_on);
    tries.iter().for_each(|instance| bytes.extend_from_slice(&instance.encoded));
    Plan::append_extras(bytes, Extras(&decided.extras));
}
