//! `serin-host`, as released.

use std::borrow::Cow;
use std::error::Error;
use std::fmt::Debug;
use std::hash::Hash;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serin_host::{
    Action, CallId, CallResponse, Config, Direction, Effect, HeaderList, Headers, HttpCall, Limits,
    LoadError, LocalReply, LocalSharedData, Log, LogLevel, Metric, MetricKind, Module, NotStored,
    Plugin, SharedData, Stream, StreamId, Trapped, Vm, Wake,
};

implements!(Action, CallId, Direction, LogLevel, MetricKind, StreamId, Trapped => Copy + Debug + Eq);
implements!(CallId, StreamId => Hash);
implements!(LogLevel => Ord);
implements!(Effect, HttpCall, LocalReply, NotStored => Debug + PartialEq + Send);
implements!(HeaderList, Metric => Clone + Debug + Eq);
implements!(CallResponse, HeaderList, Limits => Debug + Default);
implements!(Limits => Copy);
implements!(LoadError, Trapped => Error + Send + Sync);
implements!(Module, Plugin<Exchange> => Clone + Send + Sync);

const _: [fn(String) -> LoadError; 3] = [LoadError::Compile, LoadError::Abi, LoadError::Start];
const _: LoadError = LoadError::Configuration;

/// It implements only the methods that the released traits required, as does [`Full`].
struct Exchange(HeaderList);

impl Stream for Exchange {
    fn headers(&mut self, direction: Direction) -> Option<&mut dyn Headers> {
        match direction {
            Direction::Request => Some(self),
            Direction::Response => None,
        }
    }

    fn trailers(&mut self, _: Direction) -> Option<&mut dyn Headers> {
        None
    }

    fn body(&mut self, _: Direction) -> Option<&mut Vec<u8>> {
        None
    }

    fn property(&self, _: &[u8]) -> Option<Cow<'_, [u8]>> {
        None
    }

    fn set_property(&mut self, _: &[u8], _: &[u8]) {}
}

impl Headers for Exchange {
    fn get(&self, name: &[u8]) -> Option<&[u8]> {
        self.0.get(name)
    }

    fn for_each(&self, visit: &mut dyn FnMut(&[u8], &[u8])) {
        self.0.for_each(visit);
    }

    fn add(&mut self, name: &[u8], value: &[u8]) {
        self.0.add(name, value);
    }

    fn remove(&mut self, name: &[u8]) {
        self.0.remove(name);
    }
}

struct Full;

impl SharedData for Full {
    fn get(&self, _: &[u8], _: &mut Vec<u8>) -> Option<NonZeroU32> {
        None
    }

    fn set(&self, _: &[u8], _: &[u8], _: Option<NonZeroU32>) -> Result<(), NotStored> {
        Err(NotStored::Full)
    }
}

#[test]
fn headers_and_shared_data_keep_their_behaviour() {
    let mut headers = Exchange(HeaderList(vec![(b"a".to_vec(), b"1".to_vec())]));
    headers.replace(b"a", b"2");
    assert_eq!((headers.count(), headers.get(b"a")), (1, Some(&b"2"[..])));

    let (data, mut value) = (LocalSharedData::default(), Vec::new());
    data.set(b"key", b"first", None).unwrap();
    let cas = data.get(b"key", &mut value);
    data.set(b"key", b"second", cas).unwrap();
    match data.set(b"key", b"third", cas).unwrap_err() {
        NotStored::Changed => assert_eq!(value, b"first"),
        NotStored::Full => panic!("one key has filled the shared data"),
    }
    assert!(matches!(Module::compile(b"not wasm"), Err(LoadError::Compile(_))));
}

#[expect(dead_code, reason = "it is only compiled")]
fn signatures(wasm: &[u8]) -> Result<(), Box<dyn Error>> {
    let log: Log = Arc::new(|level: LogLevel, _: &str| match level {
        LogLevel::Trace | LogLevel::Debug | LogLevel::Info => {}
        LogLevel::Warn | LogLevel::Error | LogLevel::Critical => {}
    });
    let mut config = Config::new("name");
    config.name = String::new();
    config.configuration = Vec::<u8>::new();
    config.upstreams = Vec::<String>::new();
    config.limits.memory_bytes = 1_usize;
    (config.limits.stream_fuel, config.limits.root_fuel) = (1_u64, 1_u64);
    config.shared_data = Arc::new(Full);
    (config.log, config.log_level) = (log, LogLevel::Info);

    let plugin = Plugin::<Exchange>::new(&Module::compile(wasm)?, config)?;
    let _: bool = plugin.reads_body(Direction::Request);
    let mut metrics: Vec<Metric> = plugin.metrics();
    metrics.push(Metric {
        name: String::new(),
        kind: MetricKind::Gauge,
        value: 1_u64,
        samples: 1_u64,
    });
    match metrics[0].kind {
        MetricKind::Counter | MetricKind::Gauge | MetricKind::Histogram => {}
    }

    let wake: Wake = Arc::new(|| {});
    let mut vm = Vm::start(&plugin, wake)?;
    let id: StreamId = vm.open(Exchange(HeaderList::default()));
    let _: Option<&mut Exchange> = vm.stream(id);
    match vm.on_headers(id, Direction::Request, false) {
        Ok(Action::Continue | Action::Pause) | Err(Trapped) => {}
    }
    let _: Action = vm.on_body(id, Direction::Request, false)?;
    let _: Action = vm.on_trailers(id, Direction::Request)?;
    vm.tick();
    vm.deliver_queues();
    while let Some(effect) = vm.next_effect() {
        carry_out(&mut vm, effect);
    }
    let _: Option<Exchange> = vm.close(id);
    vm.shut_down();
    Ok(())
}

fn carry_out(vm: &mut Vm<Exchange>, effect: Effect) {
    let headers = HeaderList::default;
    match effect {
        Effect::Resume(id, Direction::Request | Direction::Response)
        | Effect::Reset(id)
        | Effect::Failed(id) => drop(vm.close(id)),
        Effect::Reply(_, reply) => {
            let grpc_status = Some(0_u32);
            let expected =
                LocalReply { status: 200_u16, headers: headers(), body: vec![0_u8], grpc_status };
            assert_eq!(reply, expected);
        }
        Effect::Call(HttpCall { id, .. }) => {
            let HttpCall { body, trailers, .. } = HttpCall {
                id,
                upstream: String::new(),
                headers: headers(),
                body: vec![0_u8],
                trailers: headers(),
                timeout: Duration::ZERO,
            };
            vm.on_call_response(id, Some(CallResponse { headers: headers(), body, trailers }));
        }
        Effect::TickPeriod(period) => assert_ne!(period, Some(Duration::ZERO)),
    }
}
