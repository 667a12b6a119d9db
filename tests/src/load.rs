//! Steady traffic in the background.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::{Client, Request, wait_until};

const CONNECTIONS: usize = 4;

#[derive(Default)]
struct State {
    stopped: bool,
    ignores_failures: bool,
    /// The failures of the backend with this name are expected.
    excused: Option<&'static str>,
    served: BTreeMap<String, usize>,
    failures: Vec<String>,
}

/// GETs and POSTs from ever new users. Anything but a 200 with the echoed body is a failure.
pub struct Load {
    state: Arc<Mutex<State>>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    /// Returns once traffic flows.
    pub fn start(address: SocketAddr, host: &'static str) -> Self {
        Self::paced(address, host, Duration::ZERO)
    }

    /// Sends at most 100 requests a second, which leaves the CPU to others during a long test.
    pub fn light(address: SocketAddr, host: &'static str) -> Self {
        Self::paced(address, host, Duration::from_millis(10) * CONNECTIONS as u32)
    }

    /// Sends at most 20 requests a second, for a test that loads several proxies.
    pub fn trickle(address: SocketAddr, host: &'static str) -> Self {
        Self::paced(address, host, Duration::from_millis(50) * CONNECTIONS as u32)
    }

    /// Sends at most 200 requests a second, and ignores failures.
    pub fn careless(address: SocketAddr, host: &'static str) -> Self {
        let state = State { ignores_failures: true, ..State::default() };
        Self::with(state, address, host, Duration::from_millis(5) * CONNECTIONS as u32)
    }

    /// Expects the failures that this backend answers itself, and counts them as served.
    pub fn excusing(self, backend: &'static str) -> Self {
        self.state.lock().unwrap().excused = Some(backend);
        self
    }

    fn paced(address: SocketAddr, host: &'static str, pause: Duration) -> Self {
        Self::with(State::default(), address, host, pause)
    }

    fn with(state: State, address: SocketAddr, host: &'static str, pause: Duration) -> Self {
        let state = Arc::new(Mutex::new(state));
        let threads = (0..CONNECTIONS)
            .map(|first| {
                let state = state.clone();
                thread::spawn(move || drive(Client::new(address), host, first, pause, &state))
            })
            .collect();
        let load = Self { state, threads };
        load.wait_for_more(CONNECTIONS);
        load
    }

    /// Waits until `count` further requests have been served.
    #[track_caller]
    pub fn wait_for_more(&self, count: usize) {
        let total = |served: BTreeMap<String, usize>| served.values().sum::<usize>();
        let goal = total(self.served()) + count;
        wait_until("more traffic", || total(self.served()) >= goal);
    }

    /// Stops, asserts that nothing failed, and returns the requests served by each backend.
    #[track_caller]
    pub fn finish(mut self) -> BTreeMap<String, usize> {
        self.state.lock().unwrap().stopped = true;
        for thread in self.threads.drain(..) {
            thread.join().unwrap();
        }
        self.served()
    }

    #[track_caller]
    fn served(&self) -> BTreeMap<String, usize> {
        let (served, failures) = {
            let state = self.state.lock().unwrap();
            (state.served.clone(), state.failures.clone())
        };
        assert!(failures.is_empty(), "requests failed after {served:?}: {failures:#?}");
        served
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.state.lock().unwrap().stopped = true;
    }
}

fn drive(mut client: Client, host: &str, first: usize, pause: Duration, state: &Mutex<State>) {
    for (turn, user) in (first..).step_by(CONNECTIONS).enumerate() {
        thread::sleep(pause);
        let (method, body) = match turn % 2 {
            0 => ("GET", String::new()),
            _ => ("POST", format!("from {user}")),
        };
        let reply = client
            .try_send(Request::to(host).user(format!("user-{user}")).body(method, body.clone()));
        let mut state = state.lock().unwrap();
        match reply {
            Ok(reply) if reply.status == 200 && reply.body == body => {
                *state.served.entry(reply.backend().to_owned()).or_default() += 1;
            }
            Ok(reply)
                if state.excused.is_some_and(|name| {
                    reply.headers.get("x-backend").is_some_and(|it| it == name)
                }) =>
            {
                *state.served.entry(reply.header("x-backend").to_owned()).or_default() += 1;
            }
            _ if state.ignores_failures => {}
            failure => {
                state.failures.push(format!("{method}: {failure:?}"));
                state.stopped = true;
            }
        }
        if state.stopped {
            return;
        }
    }
}
