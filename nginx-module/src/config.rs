//! Holds the settings that the directives give, checks them together, and loads the filter.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ngx::ffi::*;
use ngx::http::{HttpModuleLocationConf, HttpModuleMainConf, Merge, MergeConfigError};
use serin_host::{Config, LoadError, LogLevel, Module, Plugin, Vm};
use serin_routemap::feed::{Feature, Features};
use serin_routemap::host::{Plan, property};

use crate::balancer::{self, UpstreamBlock};
use crate::module::Serin;
use crate::nginx::{self, ComplexValue, ERROR, OK, Pool};
use crate::open_files;
use crate::transport::{Locations, Survey};
use crate::view::RequestView;
use crate::zone::Zone;

const DEFAULT_FEED: &[u8] = b"127.0.0.1:7460";
const DEFAULT_ZONE_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct MainConf {
    pub(crate) filter: Option<PathBuf>,
    pub(crate) feed: Option<ngx_addr_t>,
    pub(crate) feed_token_file: Option<PathBuf>,
    pub(crate) zone_bytes: Option<usize>,
    pub(crate) balancers: Vec<UpstreamBlock>,
    pub(crate) survey: Survey,
    /// This is true if the configuration has any of serin's directives.
    pub(crate) in_use: bool,
    pub(crate) plugin: Option<Plugin<RequestView>>,
}

#[derive(Default)]
pub(crate) struct LocationConf {
    pub(crate) enabled: Option<bool>,
    pub(crate) app: Option<ComplexValue>,
    pub(crate) key: Option<ComplexValue>,
    pub(crate) version: Option<ComplexValue>,
    pub(crate) locations: Locations,
}

// SAFETY: the module's context creates this type.
unsafe impl HttpModuleMainConf for Serin {
    type MainConf = MainConf;
}

// SAFETY: the module's context creates this type too.
unsafe impl HttpModuleLocationConf for Serin {
    type LocationConf = LocationConf;
}

impl Merge for LocationConf {
    fn merge(&mut self, outer: &Self) -> Result<(), MergeConfigError> {
        (self.enabled, self.app) = (self.enabled.or(outer.enabled), self.app.or(outer.app));
        (self.key, self.version) = (self.key.or(outer.key), self.version.or(outer.version));
        self.locations = self.locations.or(outer.locations);
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConfigError {
    #[error("\"{0}\" is duplicate; keep one")]
    Duplicate(String),
    #[error("invalid value {0:?}; write {1}")]
    Value(String, &'static str),
    #[error("serin has no filter; add \"serin_filter /path/to/filter.wasm;\" to the http block")]
    NoFilter,
    #[error("cannot read the serin_filter {0:?}: {1}; write it with `serin filter --out FILE`")]
    Unreadable(PathBuf, std::io::Error),
    #[error("cannot use the serin_filter {0:?}: {1}; write it with `serin filter --out FILE`")]
    Unusable(PathBuf, LoadError),
    #[error("cannot read the serin_feed_token_file {0:?}: {1}")]
    TokenUnreadable(PathBuf, std::io::Error),
    #[error("the serin_feed_token_file {0:?} must start with the feed's token, alone on its line")]
    NoToken(PathBuf),
    #[error(
        "put \"serin_balancer\" first in its upstream, before \"keepalive\", and use no other balancing method"
    )]
    BalancerNotFirst,
    #[error(
        "upstream {0:?} has \"serin_balancer\", which takes its servers from Consul; remove the \"{1}\" directive"
    )]
    BesideBalancer(String, &'static str),
    #[error("upstream {0:?} has a second balancing method after \"serin_balancer\"; remove one")]
    BalancerReplaced(String),
    #[error("\"serin_location\" names {0:?}, but a server that uses it has no such location")]
    NoSuchLocation(String),
    /// nginx is out of memory, or has logged the cause itself.
    #[error("nginx could not set serin up")]
    Nginx,
}

/// Logs the error if there is one, and returns the status for nginx.
pub(crate) fn status(conf: &ngx_conf_t, outcome: Result<(), ConfigError>) -> ngx_int_t {
    let Err(error) = outcome else { return OK };
    let text = error.to_string();
    // SAFETY: the format takes a length and that many bytes.
    unsafe {
        ngx_conf_log_error(
            NGX_LOG_EMERG as ngx_uint_t,
            std::ptr::from_ref(conf).cast_mut(),
            0,
            c"%*s".as_ptr(),
            text.len(),
            text.as_ptr(),
        )
    };
    ERROR
}

/// Checks the whole configuration and loads the filter. Returns whether the module has anything to
/// do.
pub(crate) fn finish(conf: &mut ngx_conf_t) -> Result<bool, ConfigError> {
    let main = Serin::main_conf_mut(conf).ok_or(ConfigError::Nginx)?;
    main.balancers.iter().try_for_each(balancer::check)?;
    main.survey.check()?;
    let Some(path) = &main.filter else {
        return if main.in_use { Err(ConfigError::NoFilter) } else { Ok(false) };
    };
    // `nginx -s` reads the configuration only to find the master.
    if nginx::process_is(&[NGX_PROCESS_SIGNALLER]) {
        return Ok(false);
    }
    open_files::raise();
    main.feed = main.feed.or_else(|| Pool::of(conf).address(DEFAULT_FEED));

    let mut config = Config::new("serin");
    config.configuration = b"steer=properties feed=serin_feed name=nginx".into();
    if let Some(file) = &main.feed_token_file {
        config.configuration.extend(format!(" token={}", read_token(file)?).bytes());
    }
    config.upstreams = vec!["serin_feed".into()];
    let possible = Features::CURRENT.without(Feature::MirrorTransport);
    let features = main.survey.lacking.iter().fold(possible, |all, it| all.without(*it));
    let features = features.to_wire().unwrap_or_default().to_le_bytes();
    config.properties =
        vec![Plan::version_property(), (property::FEATURES.into(), features.into())];
    config.shared_data = Arc::new(
        Zone::add(conf, main.zone_bytes.unwrap_or(DEFAULT_ZONE_BYTES)).ok_or(ConfigError::Nginx)?,
    );
    config.log = Arc::new(log);

    let wasm = std::fs::read(path).map_err(|error| ConfigError::Unreadable(path.clone(), error))?;
    let plugin = compile(wasm).and_then(|module| Plugin::new(&module, config));
    // The filter is started once here, so that one which cannot start fails the reload and not the
    // workers.
    let plugin = plugin.and_then(|plugin| Vm::start(&plugin, Arc::new(|| {})).map(|_| plugin));
    main.plugin = Some(plugin.map_err(|error| ConfigError::Unusable(path.clone(), error))?);
    Ok(true)
}

/// The master process reads the token, so the workers' user needs no access to the file.
fn read_token(path: &Path) -> Result<String, ConfigError> {
    let text = serin_util::text::read(path)
        .map_err(|error| ConfigError::TokenUnreadable(path.into(), error))?;
    let line = text.trim_start().lines().next().map(str::trim_end);
    let is_one_word =
        |line: &&str| line.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',');
    line.filter(is_one_word).map(str::to_owned).ok_or_else(|| ConfigError::NoToken(path.into()))
}

/// The master compiles for its workers, and keeps the result so that a reload is quick.
fn compile(wasm: Vec<u8>) -> Result<Module, LoadError> {
    static LAST: Mutex<Option<(Vec<u8>, Module)>> = Mutex::new(None);

    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, module)) = last.as_ref().filter(|(known, _)| *known == wasm) {
        return Ok(module.clone());
    }
    let module = Module::compile(&wasm)?;
    *last = Some((wasm, module.clone()));
    Ok(module)
}

fn log(level: LogLevel, line: &str) {
    let level = match level {
        LogLevel::Trace | LogLevel::Debug => NGX_LOG_INFO,
        LogLevel::Info => NGX_LOG_NOTICE,
        LogLevel::Warn => NGX_LOG_WARN,
        LogLevel::Error | LogLevel::Critical => NGX_LOG_ERR,
    };
    nginx::log(level, &format!("serin: {}", line.trim_start_matches("serin: ")));
}
