//! What is done to one request and its response.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, BufferType, LogLevel, MapType};

use crate::root::State;
use crate::{hostile, probes, tell, text};

/// What a filter may get by decoding a client's query.
const SPLITTING: &str = "a\r\nx-injected: b";

pub(crate) struct Exchange {
    pub(crate) id: u32,
    pub(crate) state: Rc<RefCell<State>>,
    /// Without the query.
    pub(crate) path: String,
}

impl Exchange {
    /// What is done alike to the headers of both directions.
    fn on_headers(&self, map: MapType) -> Action {
        match self.path.as_str() {
            "/headers" => edit(map),
            "/body" => hostcalls::remove_map_value(map, "content-length").unwrap(),
            "/pause" => {
                self.state.borrow_mut().paused.push((self.id, map));
                return Action::Pause;
            }
            _ => {}
        }
        Action::Continue
    }

    /// Gathers a body, and passes it on as `<BODY:its second and third bytes>`.
    fn on_body(&self, buffer: BufferType, size: usize, end_of_stream: bool) -> Action {
        if self.path == "/add-trailer" && end_of_stream {
            match buffer {
                BufferType::HttpRequestBody => self.add_http_request_trailer("x-added", "up"),
                _ => self.set_http_response_trailer("x-added", Some("down")),
            }
        }
        if self.path != "/body" {
            return Action::Continue;
        }
        if !end_of_stream {
            return Action::Pause;
        }
        let whole = text(hostcalls::get_buffer(buffer, 0, size).unwrap());
        let part = text(hostcalls::get_buffer(buffer, 1, 2).unwrap());
        hostcalls::set_buffer(buffer, 0, size, whole.to_uppercase().as_bytes()).unwrap();
        hostcalls::set_buffer(buffer, size, 0, format!(":{part}>").as_bytes()).unwrap();
        hostcalls::set_buffer(buffer, 0, 0, b"<").unwrap();
        Action::Continue
    }

    fn on_trailers(&self, map: MapType) -> Action {
        if self.path == "/trailers" {
            edit(map);
        }
        Action::Continue
    }

    fn call(&self) {
        let header = |name| self.get_http_request_header(name).unwrap();
        let authority = self.get_http_request_header("x-authority-as");
        let headers = vec![
            (":method", "POST"),
            (":path", "/check?a=1"),
            (authority.as_deref().unwrap_or(":authority"), "checker"),
            ("x-status", "202"),
        ];
        let timeout = Duration::from_millis(header("x-timeout-ms").parse().unwrap());
        self.dispatch_http_call(&header("x-upstream"), headers, Some(b"may I?"), vec![], timeout)
            .unwrap();
    }

    fn enqueue(&self) {
        let queue = self.register_shared_queue("jobs");
        self.state.borrow_mut().awaits_queue = Some(self.id);
        for item in ["first", "second"] {
            self.enqueue_shared_queue(queue, Some(item.as_bytes())).unwrap();
        }
    }
}

/// Makes every kind of change, to `x-NAME` or else to the backend's echo of it.
fn edit(map: MapType) {
    let prefix = match map {
        MapType::HttpRequestHeaders | MapType::HttpRequestTrailers => "x",
        _ => "seen-x",
    };
    let name = |name| format!("{prefix}-{name}");
    let old = hostcalls::get_map_value(map, &name("REPLACE")).unwrap().unwrap();
    hostcalls::set_map_value(map, &name("replace"), Some(&format!("{old}+"))).unwrap();
    hostcalls::remove_map_value(map, &name("remove")).unwrap();
    hostcalls::add_map_value(map, &name("add"), prefix).unwrap();

    let mut pairs = hostcalls::get_map(map).unwrap();
    pairs.retain(|(key, _)| *key != name("omit"));
    pairs.push((name("absent"), format!("{:?}", hostcalls::get_map_value(map, "x-none").unwrap())));
    hostcalls::set_map(map, pairs.iter().map(|(key, value)| (&**key, &**value)).collect()).unwrap();
}

impl Context for Exchange {
    fn on_http_call_response(&mut self, _: u32, headers: usize, body_size: usize, _: usize) {
        if headers == 0 {
            return tell(&["no answer".into()]);
        }
        if self.get_http_call_response_header("x-backend").is_none() {
            return tell(&[self.get_http_call_response_header(":status").unwrap()]);
        }
        let seen = [":status", "seen-host", "seen-path"]
            .map(|name| self.get_http_call_response_header(name).unwrap());
        let body = text(self.get_http_call_response_body(0, body_size));
        self.add_http_request_header("x-answer", &format!("{} {body}", seen.join(" ")));
        self.resume_http_request();
    }
}

impl HttpContext for Exchange {
    fn on_http_request_headers(&mut self, _: usize, end_of_stream: bool) -> Action {
        self.path = self.get_http_request_header(":path").unwrap();
        self.path.truncate(self.path.find('?').unwrap_or(self.path.len()));
        hostile::act(&self.path);
        match self.path.as_str() {
            "/configuration" => tell(&[self.state.borrow().configuration.clone()]),
            "/requests" => tell(&[self.state.borrow().requests.to_string()]),
            "/end-of-stream" => tell(&[end_of_stream.to_string()]),
            "/reply" => self.send_http_response(418, vec![("x-pot", "tea")], Some(b"short")),
            "/reply-999" => self.send_http_response(999, vec![], None),
            "/split-reply" => self.send_http_response(302, vec![("location", SPLITTING)], None),
            "/split-header" => {
                self.set_http_request_header("x-user", Some(SPLITTING));
                return Action::Continue;
            }
            "/reset" => self.reset_http_request(),
            "/call" => self.call(),
            "/queue" => self.enqueue(),
            "/hold" => hostcalls::log(LogLevel::Warn, "guest holds a request").unwrap(),
            "/redirect" => {
                self.set_http_request_header(":authority", Some("other"));
                self.set_http_request_header(":path", Some("/elsewhere?b=2"));
                return Action::Continue;
            }
            path => match probes::run(path) {
                Some(findings) => tell(&findings),
                None => return self.on_headers(MapType::HttpRequestHeaders),
            },
        }
        Action::Pause
    }

    fn on_http_request_body(&mut self, size: usize, end_of_stream: bool) -> Action {
        self.on_body(BufferType::HttpRequestBody, size, end_of_stream)
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        self.on_trailers(MapType::HttpRequestTrailers)
    }

    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        match self.path.as_str() {
            "/trap-late" => hostile::act("/trap"),
            "/status" => self.set_http_response_header(":status", Some("201")),
            "/reply-late" => {
                let status = self.get_http_response_header(":status").unwrap();
                self.send_http_response(502, vec![], Some(format!("was {status}").as_bytes()));
                return Action::Pause;
            }
            _ => {}
        }
        self.on_headers(MapType::HttpResponseHeaders)
    }

    fn on_http_response_body(&mut self, size: usize, end_of_stream: bool) -> Action {
        self.on_body(BufferType::HttpResponseBody, size, end_of_stream)
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        self.on_trailers(MapType::HttpResponseTrailers)
    }

    fn on_log(&mut self) {
        // No response has come, or none with trailers.
        if self.path == "/reset" {
            let maps = [
                MapType::HttpRequestTrailers,
                MapType::HttpResponseHeaders,
                MapType::HttpResponseTrailers,
            ];
            let read = |map| (hostcalls::get_map(map), hostcalls::get_map_value(map, "a"));
            hostcalls::log(LogLevel::Warn, &format!("guest missed {:?}", maps.map(read))).unwrap();
        }
        if self.path == "/status" {
            let method = self.get_http_request_header(":method");
            let status = self.get_http_response_header(":status");
            hostcalls::log(LogLevel::Warn, &format!("guest saw {method:?} end in {status:?}"))
                .unwrap();
        }
    }
}
