//! Plans a request's copy for a mirror, and counts how it ends.

use fastrand::Rng;
use serin_routemap::feed::CopyOutcome;
use serin_routemap::host::{Extras, Instance, Plan, Statuses};
use serin_routemap::{Decision, MAX_COPIES, Request};

use crate::versions::SharedVersion;

/// The copy is counted when this is dropped.
pub(crate) struct RequestCopy {
    pub(crate) version: SharedVersion,
    /// This is an encoded plan with one instance.
    pub(crate) plan: Vec<u8>,
    pub(crate) outcome: CopyOutcome,
}

impl RequestCopy {
    /// Returns `None` if the version has too many copies in flight.
    #[cold]
    pub(crate) fn plan(
        decision: &Decision,
        version: SharedVersion,
        request: &impl Request,
        rng: &mut Rng,
    ) -> Option<Self> {
        let in_flight = version.borrow_mut().tally.begin_copy();
        let mut copy = Self { version, plan: Vec::new(), outcome: CopyOutcome::Dropped };
        // The balancer is not asked, so that copies do not move the version's real traffic.
        let endpoint = decision.pick(rng, |_| false)[0].filter(|_| in_flight <= MAX_COPIES)?;
        let mut edits = Vec::new();
        decision.append_edits(request, &mut edits);
        copy.plan.clone_from(&copy.version.borrow().plan);
        Plan::append_retries(&mut copy.plan, Some(1), Statuses::default());
        Instance::parse(&endpoint.address, endpoint.host())?.append_to(&mut copy.plan);
        Plan::append_extras(&mut copy.plan, Extras(&edits));
        Some(copy)
    }
}

impl Drop for RequestCopy {
    fn drop(&mut self) {
        self.version.borrow_mut().tally.end_copy(self.outcome);
    }
}
