//! The root context: configuration, ticks and queues.

use std::cell::RefCell;
use std::iter;
use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{ContextType, MapType};

use crate::exchange::Exchange;
use crate::{tell, text};

/// What the root shares with its requests.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) configuration: String,
    pub(crate) requests: u32,
    /// Contexts to resume at the next tick, each with the headers that it paused on.
    pub(crate) paused: Vec<(u32, MapType)>,
    /// The context to answer with the queue's contents.
    pub(crate) awaits_queue: Option<u32>,
}

#[derive(Default)]
pub(crate) struct Root(Rc<RefCell<State>>);

impl Context for Root {}

impl RootContext for Root {
    fn on_configure(&mut self, _: usize) -> bool {
        let configuration = text(self.get_plugin_configuration());
        let accepted = configuration != "refuse";
        self.0.borrow_mut().configuration = configuration;
        self.set_tick_period(Duration::from_millis(20));
        accepted
    }

    fn on_tick(&mut self) {
        let paused = std::mem::take(&mut self.0.borrow_mut().paused);
        for (context, headers) in paused {
            hostcalls::set_effective_context(context).unwrap();
            hostcalls::add_map_value(headers, "x-resumed", "by a tick").unwrap();
            match headers {
                MapType::HttpRequestHeaders => hostcalls::resume_http_request().unwrap(),
                _ => hostcalls::resume_http_response().unwrap(),
            }
        }
    }

    fn on_queue_ready(&mut self, queue: u32) {
        let Some(context) = self.0.borrow_mut().awaits_queue.take() else { return };
        let items = iter::from_fn(|| self.dequeue_shared_queue(queue).unwrap());
        let items: Vec<_> = items.map(|item| text(Some(item))).collect();
        hostcalls::set_effective_context(context).unwrap();
        tell(&items);
    }

    fn get_type(&self) -> Option<ContextType> {
        (self.0.borrow().configuration != "root only").then_some(ContextType::HttpContext)
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        assert_ne!(self.0.borrow().configuration, "broken", "guest cannot make a context");
        self.0.borrow_mut().requests += 1;
        Some(Box::new(Exchange { id, state: self.0.clone(), path: String::new() }))
    }
}
