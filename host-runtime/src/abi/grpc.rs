//! Refuses a guest's own gRPC calls, which this host does not offer.
//!
//! SDKs trap on `UNIMPLEMENTED`. So each call gets the answer that Envoy gives where it has no
//! such upstream or call, which a guest already has to handle.

use super::call::{Call, Outcome, Status};
use crate::Stream;

#[allow(clippy::too_many_arguments, reason = "the ABI's own")]
impl<S: Stream> Call<'_, S> {
    #[rustfmt::skip]
    pub(super) fn proxy_grpc_call(
        &mut self, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32,
    ) -> Outcome {
        self.refuse_grpc()
    }

    #[rustfmt::skip]
    pub(super) fn proxy_grpc_stream(
        &mut self, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32,
    ) -> Outcome {
        self.refuse_grpc()
    }

    pub(super) fn proxy_grpc_send(&mut self, _: u32, _: u32, _: u32, _: u32) -> Outcome {
        Err(Status::NotFound)
    }

    pub(super) fn proxy_grpc_cancel(&mut self, _: u32) -> Outcome {
        Err(Status::NotFound)
    }

    pub(super) fn proxy_grpc_close(&mut self, _: u32) -> Outcome {
        Err(Status::NotFound)
    }

    fn refuse_grpc(&mut self) -> Outcome {
        self.state()
            .warn_once("the filter makes gRPC calls, which serin does not offer; each fails");
        Err(Status::ParseFailure)
    }
}
