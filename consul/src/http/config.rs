//! Reads the Consul CLI's `CONSUL_*` variables.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue, USER_AGENT};

use super::address::Address;
use super::tls::TlsConfig;
use crate::credentials::CredentialFiles;
use crate::error::ConfigError;
use crate::login::Login;
use crate::query::DEFAULT_MAX_STALE;
use crate::secret;
use crate::tls::Files;

const DEFAULT_ADDRESS: &str = "127.0.0.1:8500";
const TOKEN: &str = "CONSUL_HTTP_TOKEN";
const TOKEN_FILE: &str = "CONSUL_HTTP_TOKEN_FILE";
const AUTH: &str = "CONSUL_HTTP_AUTH";
pub(super) const TOKEN_HEADER: &str = "x-consul-token";
const DEFAULT_BLOCKING_QUERIES: u16 = 16;

/// How to reach Consul's HTTP API.
#[derive(Clone)]
pub struct HttpConfig {
    pub(super) address: Address,
    pub(super) tls: TlsConfig,
    pub(super) namespace: Option<String>,
    pub(super) partition: Option<String>,
    pub(super) max_stale: Duration,
    pub(crate) blocking_queries: u16,
    pub(crate) login: Option<Login>,
    token: Option<String>,
    token_file: Option<PathBuf>,
    basic_auth: Option<String>,
}

impl HttpConfig {
    /// Reads the variables that the Consul CLI reads. An empty one counts as unset.
    ///
    /// | Variable | Meaning |
    /// |---|---|
    /// | `CONSUL_HTTP_ADDR` | Used if `address` is `None`. Default `127.0.0.1:8500` |
    /// | `CONSUL_HTTP_TOKEN`, `CONSUL_HTTP_TOKEN_FILE` | The ACL token. A file that is not empty wins |
    /// | `CONSUL_HTTP_AUTH` | `user[:password]`, for basic authentication |
    /// | `CONSUL_HTTP_SSL` | `true` uses TLS whatever the address says |
    /// | `CONSUL_HTTP_SSL_VERIFY` | `false` accepts any server certificate |
    /// | `CONSUL_CACERT`, `CONSUL_CAPATH` | A CA file, else a folder of them. Default: the system's |
    /// | `CONSUL_CLIENT_CERT`, `CONSUL_CLIENT_KEY` | A client certificate and its key |
    /// | `CONSUL_TLS_SERVER_NAME` | The name to verify. Default: the address's host |
    /// | `CONSUL_NAMESPACE`, `CONSUL_PARTITION` | For Consul Enterprise |
    pub fn from_env(address: Option<&str>) -> Result<Self, ConfigError> {
        Self::from_variables(address, &|name| env::var_os(name))
    }

    pub(crate) fn from_variables(
        address: Option<&str>,
        lookup: &dyn Fn(&str) -> Option<OsString>,
    ) -> Result<Self, ConfigError> {
        let variables = Variables(lookup);
        let address = match address {
            Some(address) => address.to_owned(),
            None => {
                variables.text("CONSUL_HTTP_ADDR")?.unwrap_or_else(|| DEFAULT_ADDRESS.to_owned())
            }
        };
        let file = |variable| (variable, variables.path(variable));
        Ok(Self {
            address: Address::parse(&address, variables.flag("CONSUL_HTTP_SSL")?.unwrap_or(false))?,
            tls: TlsConfig {
                verify: variables.flag("CONSUL_HTTP_SSL_VERIFY")?.unwrap_or(true),
                files: Files {
                    ca_file: file("CONSUL_CACERT"),
                    ca_folder: file("CONSUL_CAPATH"),
                    cert: file("CONSUL_CLIENT_CERT"),
                    key: file("CONSUL_CLIENT_KEY"),
                },
                server_name: variables.text("CONSUL_TLS_SERVER_NAME")?,
            },
            namespace: variables.text("CONSUL_NAMESPACE")?,
            partition: variables.text("CONSUL_PARTITION")?,
            max_stale: DEFAULT_MAX_STALE,
            blocking_queries: DEFAULT_BLOCKING_QUERIES,
            login: None,
            token: variables.text(TOKEN)?,
            token_file: variables.path(TOKEN_FILE),
            basic_auth: variables.text(AUTH)?,
        })
    }

    /// Sets how long a follower may have been without its leader before its replies are rejected.
    /// The default is 5 s, and zero sends every read to the leader.
    #[must_use]
    pub fn with_max_stale(self, max_stale: Duration) -> Self {
        Self { max_stale, ..self }
    }

    /// Sets how many watches of services may block on a connection of their own. The others poll.
    /// The default is 16.
    #[must_use]
    pub fn with_blocking_queries(self, blocking_queries: u16) -> Self {
        Self { blocking_queries, ..self }
    }

    /// Gets the ACL token from an auth method, in place of the variables.
    #[must_use]
    pub fn with_login(self, login: Login) -> Self {
        Self { login: Some(login), token: None, token_file: None, ..self }
    }

    pub(crate) fn with_token(&self, token: Option<&str>) -> Self {
        Self { token: token.map(str::to_owned).or(self.token.clone()), ..self.clone() }
    }

    pub(crate) fn files(&self) -> CredentialFiles {
        let token = (TOKEN_FILE, self.token_file.clone());
        CredentialFiles { token, tls: self.tls.files.clone() }
    }

    /// Reads the token file, and returns the headers of every request and the secrets in them.
    pub(super) fn headers(&self) -> Result<(HeaderMap, Vec<String>), ConfigError> {
        let host = HeaderValue::from_str(self.address.authority())
            .map_err(|_| ConfigError::Address("is malformed"))?;
        let agent = HeaderValue::from_static(concat!("serin/", env!("CARGO_PKG_VERSION")));
        let mut headers = HeaderMap::from_iter([(HOST, host), (USER_AGENT, agent)]);
        let mut secrets = Vec::new();
        if let Some((variable, token)) = self.token()? {
            headers.insert(TOKEN_HEADER, sensitive(variable, &token)?);
            secrets.push(token);
        }
        if let Some(auth) = &self.basic_auth {
            let (user, password) = auth.split_once(':').unwrap_or((auth, ""));
            let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
            headers.insert(AUTHORIZATION, sensitive(AUTH, &format!("Basic {encoded}"))?);
            secrets.push(encoded);
        }
        Ok((headers, secrets))
    }

    /// Returns the name of the variable that gave the token, and the token.
    fn token(&self) -> Result<Option<(&'static str, String)>, ConfigError> {
        let from_file = secret::read_token(TOKEN_FILE, self.token_file.as_deref())?;
        let from_file = from_file.map(|token| (TOKEN_FILE, token));
        Ok(from_file.or_else(|| Some((TOKEN, self.token.clone()?))))
    }
}

impl fmt::Debug for HttpConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpConfig")
            .field("address", &self.address)
            .field("tls", &self.tls)
            .finish_non_exhaustive()
    }
}

fn sensitive(variable: &'static str, text: &str) -> Result<HeaderValue, ConfigError> {
    let problem = "must give a single line with no control characters";
    let mut value =
        HeaderValue::from_str(text).map_err(|_| ConfigError::Variable { variable, problem })?;
    value.set_sensitive(true);
    Ok(value)
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<OsString>);

impl Variables<'_> {
    fn path(&self, variable: &str) -> Option<PathBuf> {
        (self.0)(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
    }

    fn text(&self, variable: &'static str) -> Result<Option<String>, ConfigError> {
        let value = (self.0)(variable).unwrap_or_default();
        let problem = "is not valid UTF-8";
        let text = value.to_str().ok_or(ConfigError::Variable { variable, problem })?.trim();
        Ok((!text.is_empty()).then(|| text.to_owned()))
    }

    fn flag(&self, variable: &'static str) -> Result<Option<bool>, ConfigError> {
        match self.text(variable)?.map(|text| text.to_ascii_lowercase()).as_deref() {
            None => Ok(None),
            Some("1" | "t" | "true") => Ok(Some(true)),
            Some("0" | "f" | "false") => Ok(Some(false)),
            Some(_) => Err(ConfigError::Variable { variable, problem: "must be true or false" }),
        }
    }
}
