//! A closure that nginx's event loop calls later.

use std::ptr::NonNull;
use std::rc::Rc;
use std::time::Duration;

use ngx::ffi::*;

/// It fires no more once it is dropped.
pub(crate) struct Event(NonNull<Block>);

/// nginx's debug log takes an event's data for a connection, and reads a few words into it. The
/// event itself comes first, so those are there to be read.
#[repr(C)]
struct Block {
    event: ngx_event_t,
    action: Rc<dyn Fn()>,
}

impl Event {
    /// An exiting worker waits for a timer that `is_work`, and for no other.
    pub(crate) fn new(is_work: bool, action: impl Fn() + 'static) -> Self {
        // SAFETY: an event is plain C data, which nginx itself starts from zero.
        let mut event: ngx_event_t = unsafe { std::mem::zeroed() };
        event.handler = Some(fire);
        event.log = ngx::log::ngx_cycle_log().as_ptr();
        event.set_cancelable((!is_work).into());
        let block = NonNull::from(Box::leak(Box::new(Block { event, action: Rc::new(action) })));
        // SAFETY: just allocated, and not yet shared.
        unsafe { (*block.as_ptr()).event.data = block.as_ptr().cast() };
        Self(block)
    }

    /// Fires once, after this time and in place of any earlier one.
    pub(crate) fn after(&self, delay: Duration) {
        self.cancel();
        // SAFETY: the event stays where it is until it is dropped, which cancels it.
        unsafe { ngx_add_timer(self.raw(), delay.as_millis() as ngx_msec_t) };
    }

    /// Fires once, as soon as the current handler has returned.
    pub(crate) fn soon(&self) {
        self.cancel();
        // SAFETY: as in `after`.
        unsafe { ngx_post_event(self.raw(), &raw mut ngx_posted_events) };
    }

    pub(crate) fn cancel(&self) {
        let event = self.raw();
        // SAFETY: the event's own flags say which of nginx's lists it is in.
        unsafe {
            if (*event).timer_set() != 0 {
                ngx_del_timer(event);
            }
            if (*event).posted() != 0 {
                ngx_delete_posted_event(event);
            }
        }
    }

    fn raw(&self) -> *mut ngx_event_t {
        self.0.as_ptr().cast()
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.cancel();
        // SAFETY: it came from a box, and nginx no longer knows of it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

unsafe extern "C" fn fire(event: *mut ngx_event_t) {
    // SAFETY: only a live block's event has this handler. The action may drop it, hence the clone.
    let action = unsafe { (*event.cast::<Block>()).action.clone() };
    action();
}
