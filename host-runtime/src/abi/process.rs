//! Implements the host calls for logs, time and contexts.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::call::{Call, Outcome, Status};
use crate::state::ROOT_CONTEXT;
use crate::{Effect, LogLevel, Stream};

/// Effects are queued until the callback returns, so this cost limits their number.
const EFFECT_COST: usize = 10_000;

pub(super) fn unix_nanos() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

impl<S: Stream> Call<'_, S> {
    pub(super) fn effect(&mut self, effect: Effect) -> Outcome {
        self.state().spend(EFFECT_COST);
        self.state().persistent.effects.push_back(effect);
        Ok(())
    }

    pub(super) fn proxy_log(&mut self, level: u32, message: u32, size: u32) -> Outcome {
        use LogLevel::*;
        let level = *[Trace, Debug, Info, Warn, Error, Critical]
            .get(level as usize)
            .ok_or(Status::BadArgument)?;
        let (memory, state) = self.parts();
        state.log_for_guest(level, memory.read(message, size)?);
        Ok(())
    }

    pub(super) fn proxy_get_log_level(&mut self, level_out: u32) -> Outcome {
        let level = self.state().plugin_state.config.log_level;
        self.write_u32(level_out, level as u32)
    }

    pub(super) fn proxy_get_current_time_nanoseconds(&mut self, time_out: u32) -> Outcome {
        self.write(time_out, &unix_nanos().to_le_bytes())
    }

    pub(super) fn proxy_set_tick_period_milliseconds(&mut self, period: u32) -> Outcome {
        self.effect(Effect::TickPeriod((period > 0).then(|| Duration::from_millis(period.into()))))
    }

    pub(super) fn proxy_set_effective_context(&mut self, context: u32) -> Outcome {
        let state = self.state();
        if context != ROOT_CONTEXT && state.persistent.stream(context).is_none() {
            return Err(Status::BadArgument);
        }
        state.effective = context;
        Ok(())
    }

    /// No context waits for this call, because a guest cannot delay its end.
    pub(super) fn proxy_done(&mut self) -> Outcome {
        Err(Status::NotFound)
    }

    /// There are no foreign functions.
    pub(super) fn proxy_call_foreign_function(
        &mut self,
        name: u32,
        size: u32,
        _: u32,
        _: u32,
        _: u32,
        _: u32,
    ) -> Outcome {
        self.parts().0.read(name, size)?;
        Err(Status::NotFound)
    }
}
