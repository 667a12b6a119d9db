//! How `run` and `plan` read from Consul and get their token, whichever way they reach it.

use std::path::PathBuf;
use std::time::Duration;

use serin_consul::{HttpConfig, Login, RpcConfig, RpcOptions};

/// Consul has the same limits for a login's metadata.
const MAX_META_KEY: usize = 128;
const MAX_META_VALUE: usize = 512;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Source")]
pub(super) struct Args {
    /// How far behind the leader a server's answer may be; 0s asks only the leader [default: 5s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_stale: Option<Duration>,

    /// Over HTTP, how many services get a connection each; the others are polled twice a second [default: 16]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(..=10_000))]
    blocking_queries: Option<u16>,

    /// Get the ACL token from this auth method of Consul
    #[arg(long, value_name = "NAME", value_parser = parse_method, conflicts_with = "file")]
    login_method: Option<String>,

    /// A file with the bearer token for --login-method
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/var/run/secrets/kubernetes.io/serviceaccount/token"
    )]
    login_token_file: PathBuf,

    /// Put this in the description of the token from --login-method (repeats)
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_meta)]
    login_meta: Vec<(String, String)>,
}

impl Args {
    pub(super) fn apply_to_http(&self, mut config: HttpConfig) -> HttpConfig {
        if let Some(max_stale) = self.max_stale {
            config = config.with_max_stale(max_stale);
        }
        if let Some(count) = self.blocking_queries {
            config = config.with_blocking_queries(count);
        }
        self.login().into_iter().fold(config, HttpConfig::with_login)
    }

    pub(super) fn apply_to_rpc(&self, config: &mut RpcConfig, options: &mut RpcOptions) {
        (config.max_stale, options.login) = (self.max_stale, self.login());
    }

    fn login(&self) -> Option<Login> {
        let mut login = Login::new(self.login_method.clone()?, self.login_token_file.clone());
        login.meta.extend(self.login_meta.iter().cloned());
        Some(login)
    }
}

fn parse_method(text: &str) -> Result<String, &'static str> {
    let name = Some(text.trim()).filter(|name| !name.is_empty());
    name.map(str::to_owned).ok_or("expected an auth method's name, such as kubernetes")
}

fn parse_meta(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
    match pair.filter(|(key, _)| !key.is_empty()) {
        None => Err("expected KEY=VALUE, such as pod=edge-0".to_owned()),
        Some((key, value)) if key.len() > MAX_META_KEY || value.len() > MAX_META_VALUE => {
            Err(format!("a key may have {MAX_META_KEY} bytes, and a value {MAX_META_VALUE}"))
        }
        Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
    }
}
