//! Finds the location that speaks an app's protocol to its instances.
//!
//! One `proxy_pass` or `grpc_pass` speaks one protocol, with or without TLS. `serin_location` names
//! a location for each other kind, and a request moves there with the decision that it has.

use ngx::ffi::*;
use ngx::http::{
    HttpModuleLocationConf, HttpModuleMainConf, HttpModuleServerConf, NgxHttpCoreModule,
};
use serin_routemap::feed::Feature;
use serin_routemap::host::Plan;

use crate::config::ConfigError;
use crate::module::Serin;
use crate::nginx::{Request, Text};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transport {
    Tls,
    Http2,
    Http2Tls,
}

#[derive(Clone, Copy)]
pub(crate) enum Location {
    /// The location that has the directive speaks the protocol itself.
    This,
    Named(Text),
}

/// Holds a block's `serin_location` directives, by [`Transport`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Locations(pub(crate) [Option<Location>; 3]);

/// Holds what the locations under `serin on` can do together.
#[derive(Default)]
pub(crate) struct Survey {
    /// At least one location cannot honour these.
    pub(crate) lacking: Vec<Feature>,
    /// Each of these servers must have a location of that name.
    named: Vec<(*const ngx_http_core_srv_conf_t, Text)>,
}

impl Transport {
    pub(crate) fn parse(word: &[u8]) -> Option<Self> {
        match &word.to_ascii_lowercase()[..] {
            b"tls" => Some(Self::Tls),
            b"http2" => Some(Self::Http2),
            b"http2_tls" => Some(Self::Http2Tls),
            _ => None,
        }
    }
}

impl Locations {
    pub(crate) fn or(self, outer: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].or(outer.0[at])))
    }

    /// Returns `None` if the plan asks for TLS and no location speaks it. Without a location for
    /// HTTP/2, the request goes on over HTTP/1.1, as a WebSocket always does.
    pub(crate) fn for_plan(&self, plan: &Plan, request: Request) -> Option<Location> {
        let http2 = |kind| self.get(kind).filter(|_| plan.http2 && !request.is_websocket());
        match plan.tls_name {
            Some(_) => http2(Transport::Http2Tls).or(self.get(Transport::Tls)),
            None => http2(Transport::Http2).or(Some(Location::This)),
        }
    }

    fn get(&self, transport: Transport) -> Option<Location> {
        self.0[transport as usize]
    }
}

/// Call this for each location, once its settings are merged.
pub(crate) fn survey(conf: &ngx_conf_t) -> Option<()> {
    let (own, core) = (Serin::location_conf(conf)?, NgxHttpCoreModule::location_conf(conf)?);
    if own.enabled == Some(true) && core.handler.is_some() {
        let survey = &mut Serin::main_conf_mut(conf)?.survey;
        let has = |transport| own.locations.get(transport).is_some();
        let speaks_http2 =
            has(Transport::Http2) && (has(Transport::Http2Tls) || !has(Transport::Tls));
        survey.lacking.extend((!has(Transport::Tls)).then_some(Feature::UpstreamTls));
        survey.lacking.extend((!speaks_http2).then_some(Feature::UpstreamProtocol));
        let server = std::ptr::from_ref(NgxHttpCoreModule::server_conf(conf)?);
        for location in own.locations.0.into_iter().flatten() {
            if let Location::Named(name) = location {
                survey.named.push((server, name));
            }
        }
    }
    Some(())
}

impl Survey {
    /// Call this once nginx has collected each server's named locations.
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        let exists = |(server, name): &&(*const ngx_http_core_srv_conf_t, Text)| {
            // SAFETY: the server is in the configuration. Its list is null, or ends with null.
            unsafe {
                let list = (**server).named_locations;
                let mut all =
                    (0..).map_while(|at| list.as_ref().and_then(|_| (*list.add(at)).as_ref()));
                all.any(|location| location.name.as_bytes() == name.as_bytes())
            }
        };
        let missing = self.named.iter().find(|named| !exists(named));
        missing.map_or(Ok(()), |(_, name)| Err(ConfigError::NoSuchLocation(name.to_string())))
    }
}
