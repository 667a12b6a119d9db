//! Lets nginx's event loop call a closure later.

use std::ptr::NonNull;
use std::rc::Rc;
use std::time::Duration;

use ngx::ffi::*;

/// The event is cancelled when this is dropped.
pub(crate) struct Event(NonNull<EventData>);

/// nginx's debug log treats an event's data as a connection, and reads its first few words. The
/// event is the first field, so that those reads stay within this struct.
#[repr(C)]
struct EventData {
    event: ngx_event_t,
    action: Rc<dyn Fn()>,
}

impl Event {
    /// An exiting worker waits for the timer only if `delays_exit` is true.
    pub(crate) fn new(delays_exit: bool, action: impl Fn() + 'static) -> Self {
        // SAFETY: an event is plain C data, which nginx itself starts from zero.
        let mut event: ngx_event_t = unsafe { std::mem::zeroed() };
        event.handler = Some(fire);
        event.log = ngx::log::ngx_cycle_log().as_ptr();
        event.set_cancelable((!delays_exit).into());
        let data = NonNull::from(Box::leak(Box::new(EventData { event, action: Rc::new(action) })));
        // SAFETY: the memory was just allocated, and is not shared yet.
        unsafe { (*data.as_ptr()).event.data = data.as_ptr().cast() };
        Self(data)
    }

    /// Fires once after this delay, and cancels any earlier schedule.
    pub(crate) fn after(&self, delay: Duration) {
        self.cancel();
        // SAFETY: the event stays where it is until it is dropped, which cancels it.
        unsafe { ngx_add_timer(self.raw(), delay.as_millis() as ngx_msec_t) };
    }

    /// Fires once, as soon as the current handler has returned.
    pub(crate) fn soon(&self) {
        self.cancel();
        // SAFETY: the event stays where it is until it is dropped, which cancels it.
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
    // SAFETY: only the event in a live `EventData` has this handler. The action is cloned because
    // it may drop the event.
    let action = unsafe { (*event.cast::<EventData>()).action.clone() };
    action();
}
