//! The HTTP transport: a query as a request, and a response as a reply or an error.

mod address;
mod config;
mod json;
mod pool;
mod rights;
mod session;
#[cfg(test)]
mod tests;
mod tls;
mod txn;

use std::fmt::Write;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use self::address::Address;
pub use self::config::HttpConfig;
pub(crate) use self::json::FromJson;
use self::pool::{Failure, Pool};
use crate::backoff::Brake;
use crate::query::{Block, DEFAULT_MAX_STALE, NOBODY, Query, Reply, Table, decode, time_limit};
use crate::{ConfigError, Error, secret};

pub(crate) const COMPONENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const PATH: &AsciiSet = &COMPONENT.remove(b'/');

const INDEX: &str = "x-consul-index";

/// A response that is this late may never come, as when a firewall forgot the connection.
const OVERDUE: Duration = Duration::from_secs(2);

pub(crate) struct Http {
    config: HttpConfig,
    headers: HeaderMap,
    secrets: Vec<String>,
    pool: Pool,
    brake: Brake,
}

impl Http {
    pub(crate) fn new(config: HttpConfig) -> Result<Self, ConfigError> {
        let (headers, secrets) = config.headers()?;
        let tls = match config.address.tls_host() {
            Some(host) => Some(tls::Connector::new(&config.tls, host)?),
            None => None,
        };
        let pool = Pool::new(config.address.clone(), tls);
        Ok(Self { config, headers, secrets, pool, brake: Brake::default() })
    }

    pub(crate) fn address(&self) -> &Address {
        &self.config.address
    }

    pub(crate) async fn read<T>(
        &self,
        query: &Query,
        block: Option<Block>,
    ) -> Result<Reply<T>, Error>
    where
        T: FromJson + Send + 'static,
    {
        let mut block = block;
        let mut response = self.ask(query, &mut block).await?;
        // An agent may be set to let followers answer. Only the leader may take an index back.
        if let (Some(block), Some(index)) = (block, number(&response, INDEX))
            && (index.max(1) < block.index || !is_led(&response))
        {
            response = self.ask(query, &mut None).await?;
        }
        let index = number(&response, INDEX);
        let filtered = response.headers().get("x-consul-results-filtered-by-acls");
        let filtered = filtered.is_some_and(|value| value == "true");
        let data = match (response.status(), index, query) {
            (StatusCode::OK | StatusCode::NOT_FOUND, Some(_), _) if !is_led(&response) => {
                return Err(Error::Unavailable("the server is out of touch with a leader".into()));
            }
            (StatusCode::OK, Some(_), _) => decode(response.into_body(), T::from_json).await?,
            // Without the index, a 404 comes from a proxy or a wrong path, and says nothing of the keys.
            (StatusCode::NOT_FOUND, Some(_), Query::Keys { .. }) => T::default(),
            _ => return Err(self.refusal(query.needs(), &response)),
        };
        Ok(Reply { data, index: index.unwrap_or_default(), filtered })
    }

    /// One response, in good time and at the pace that Consul asks for.
    async fn ask(
        &self,
        query: &Query,
        block: &mut Option<Block>,
    ) -> Result<Response<Vec<u8>>, Error> {
        self.brake.pass(query.datacenter()).await?;
        let limit = time_limit(*block);
        let response = tokio::time::timeout(limit, self.get(query, block))
            .await
            .map_err(|_| Error::Timeout(limit))??;
        if matches!(response.status().as_u16(), 429 | 503) {
            let asked = number(&response, "retry-after").map(Duration::from_secs);
            self.brake.apply(query.datacenter(), &self.complaint(&response), asked);
        }
        Ok(response)
    }

    /// Clears `block` if it had to ask again without it.
    async fn get(
        &self,
        query: &Query,
        block: &mut Option<Block>,
    ) -> Result<Response<Vec<u8>>, Error> {
        let patience = block.map_or(Duration::ZERO, Block::longest) + OVERDUE;
        let (connection, reused) = match self.pool.take_idle() {
            Some(connection) => (connection, true),
            None => (self.pool.connect().await?, false),
        };
        let request = self.request(query, *block)?;
        if !reused && block.is_none() {
            return Ok(self.pool.send(connection, request).await?);
        }
        match self.pool.send_within(patience, connection, request).await {
            // The server may have closed it while idle.
            Err(Failure::Unanswered(_)) if reused => {}
            // The idle ones took the same path. Another datacenter may just be slow.
            Err(Failure::Silent(_)) if query.datacenter().is_none() => self.pool.close_idle(),
            Err(Failure::Silent(_)) => {}
            outcome => return Ok(outcome?),
        }
        // The server may have been replaced, by one for which our index means nothing.
        *block = None;
        Ok(self.pool.send(self.pool.connect().await?, self.request(query, None)?).await?)
    }

    /// A request that does no harm if it is sent twice. Fails only where asking again may go better.
    async fn call(
        &self,
        method: Method,
        url: String,
        body: Bytes,
    ) -> Result<Response<Vec<u8>>, Error> {
        let request = || self.form(method.clone(), url.clone(), body.clone());
        let send = async {
            if let Some(connection) = self.pool.take_idle() {
                match self.pool.send(connection, request()?).await {
                    Err(Failure::Unanswered(_)) => {}
                    outcome => return Ok::<_, Error>(outcome?),
                }
            }
            Ok(self.pool.send(self.pool.connect().await?, request()?).await?)
        };
        let limit = time_limit(None);
        let response =
            tokio::time::timeout(limit, send).await.map_err(|_| Error::Timeout(limit))??;
        match response.status().as_u16() {
            429 | 500 | 502.. => Err(self.refusal(String::new(), &response)),
            _ => Ok(response),
        }
    }

    fn request(&self, query: &Query, block: Option<Block>) -> Result<Request<Full<Bytes>>, Error> {
        self.form(Method::GET, self.target(query, block), Bytes::new())
    }

    fn form(
        &self,
        method: Method,
        url: String,
        body: Bytes,
    ) -> Result<Request<Full<Bytes>>, Error> {
        let mut request = Request::builder()
            .method(method)
            .uri(url)
            .body(Full::new(body))
            .map_err(|error| Error::Unexpected(format!("cannot form the request: {error}")))?;
        request.headers_mut().clone_from(&self.headers);
        Ok(request)
    }

    fn target(&self, query: &Query, block: Option<Block>) -> String {
        let mut parameters = Vec::from_iter(query.datacenter().map(|name| ("dc", name.to_owned())));
        let path = match query {
            Query::Keys { prefix } => {
                parameters.push(("recurse", "true".to_owned()));
                format!("kv/{}", utf8_percent_encode(prefix, PATH))
            }
            Query::Service { name, .. } => {
                format!("health/service/{}", utf8_percent_encode(name, COMPONENT))
            }
            Query::Catalog => "catalog/services".to_owned(),
            Query::Table { table, .. } => match table {
                Table::Services => "catalog/services".to_owned(),
                Table::Nodes => "catalog/nodes".to_owned(),
                Table::Checks => "health/state/any".to_owned(),
                Table::ServicesIndex => {
                    parameters.push(("node-meta", format!("{NOBODY}:{NOBODY}")));
                    "catalog/services".to_owned()
                }
                Table::ChecksIndex => format!("health/node/{NOBODY}"),
            },
        };
        if let Some(Block { index, wait }) = block {
            parameters.push(("index", index.to_string()));
            parameters.push(("wait", format!("{}ms", wait.as_millis())));
        } else {
            parameters.push(("consistent", "true".to_owned()));
        }
        self.url(&path, parameters)
    }

    fn url(&self, path: &str, mut parameters: Vec<(&str, String)>) -> String {
        parameters.extend(self.config.namespace.clone().map(|name| ("ns", name)));
        parameters.extend(self.config.partition.clone().map(|name| ("partition", name)));
        let mut target = format!("{}/v1/{path}", self.address().path_prefix());
        for (position, (name, value)) in parameters.iter().enumerate() {
            let separator = if position == 0 { '?' } else { '&' };
            let _ = write!(target, "{separator}{name}={}", utf8_percent_encode(value, COMPONENT));
        }
        target
    }

    fn refusal(&self, needs: String, response: &Response<Vec<u8>>) -> Error {
        let status = response.status();
        if status == StatusCode::OK {
            return Error::Unexpected("no X-Consul-Index header".to_owned());
        }
        let message = self.complaint(response);
        match status.as_u16() {
            401 | 403 => Error::Denied { message, needs },
            429 => Error::RateLimited(message),
            503 if message.contains("rate limit") => Error::RateLimited(message),
            500.. => Error::Unavailable(message),
            _ => Error::Unexpected(message),
        }
    }

    fn complaint(&self, response: &Response<Vec<u8>>) -> String {
        match self.excerpt(response.body()) {
            excerpt if excerpt.is_empty() => response.status().to_string(),
            excerpt => format!("{}: {excerpt}", response.status()),
        }
    }

    fn excerpt(&self, body: &[u8]) -> String {
        secret::excerpt(&String::from_utf8_lossy(body), &self.secrets)
    }
}

fn number<B>(response: &Response<B>, header: &str) -> Option<u64> {
    response.headers().get(header)?.to_str().ok()?.trim().parse().ok()
}

/// Whether the server that answered has lately heard from a leader.
fn is_led<B>(response: &Response<B>) -> bool {
    let says = |name, word| response.headers().get(name).is_some_and(|value| value == word);
    let age = Duration::from_millis(number(response, "x-consul-lastcontact").unwrap_or(0));
    // An agent's own streamed view need not say.
    says("x-consul-query-backend", "streaming")
        || (!says("x-consul-knownleader", "false") && age <= DEFAULT_MAX_STALE)
}
