//! Compiles and configures a filter, once for all workers.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use serin_host::{Config, LogLevel, MetricReader, Module, Plugin};
use serin_routemap::host::Plan;
use tracing::Level;

use super::{CallTarget, View};
use crate::net::Address;
use crate::proxy::UserFilter;

pub(in crate::proxy) struct LoadedFilter {
    pub(super) plugin: Plugin<View>,
    /// Error messages call the filter by this name.
    pub(super) origin: String,
    pub(super) targets: HashMap<String, CallTarget>,
    pub(super) keeps_request: bool,
}

impl LoadedFilter {
    pub(in crate::proxy) fn routing(file: Option<&Path>, feed: CallTarget) -> anyhow::Result<Self> {
        let configuration = b"steer=properties feed=serin_feed name=proxy".into();
        Self::load("serin", file, configuration, [("serin_feed".into(), feed)].into())
    }

    pub(in crate::proxy) fn user(filter: &UserFilter) -> anyhow::Result<Self> {
        let name = filter.module.file_stem().unwrap_or_default().to_string_lossy();
        let configuration = filter.configuration.as_deref().map(read).transpose()?;
        let targets = filter.upstreams.iter().cloned();
        let targets =
            targets.map(|(name, address)| (name, CallTarget::Server(Address::Tcp(address))));
        let loaded = Self::load(
            &name,
            Some(&filter.module),
            configuration.unwrap_or_default(),
            targets.collect(),
        )?;
        Ok(Self { keeps_request: true, ..loaded })
    }

    pub(in crate::proxy) fn metrics(&self) -> MetricReader {
        self.plugin.metric_reader()
    }

    /// Loads the filter in `file`, or the embedded filter if there is no file.
    fn load(
        name: &str,
        file: Option<&Path>,
        configuration: Vec<u8>,
        targets: HashMap<String, CallTarget>,
    ) -> anyhow::Result<Self> {
        let wasm = file.map(read).transpose()?;
        let origin = file
            .map_or("the embedded filter".into(), |file| format!("the filter {}", file.display()));
        let mut config = Config::new(name);
        config.configuration = configuration;
        config.upstreams = targets.keys().cloned().collect();
        config.properties = vec![Plan::version_property()];
        let name = name.to_owned();
        config.log = Arc::new(move |level, line| log(&name, level, line));
        if tracing::enabled!(Level::DEBUG) {
            config.log_level = LogLevel::Trace;
        }
        let plugin = Module::compile(&wasm.map_or_else(crate::util::embedded_filter, Ok)?)
            .and_then(|module| Plugin::new(&module, config))
            .with_context(|| format!("cannot load {origin}"))?;
        Ok(Self { plugin, origin, targets, keeps_request: false })
    }
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn log(filter: &str, level: LogLevel, line: &str) {
    match level {
        LogLevel::Trace => tracing::trace!(filter, "{line}"),
        LogLevel::Debug => tracing::debug!(filter, "{line}"),
        LogLevel::Info => tracing::info!(filter, "{line}"),
        LogLevel::Warn => tracing::warn!(filter, "{line}"),
        LogLevel::Error | LogLevel::Critical => tracing::error!(filter, "{line}"),
    }
}
