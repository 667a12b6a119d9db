//! The HTTP transport. It turns a query into a request, and the response into a reply or an error.

mod acl;
mod address;
mod config;
mod json;
mod login;
mod pool;
mod session;
mod target;
#[cfg(test)]
mod tests;
mod tls;
mod txn;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

use self::address::Address;
pub use self::config::HttpConfig;
pub(crate) use self::json::FromJson;
use self::pool::{ConnectionPool, Failure};
use crate::backoff::RateLimitBackoff;
use crate::error::{ConfigError, Error};
use crate::query::{Block, Query, Reply, decode, time_limit};
use crate::refusal::Refusal;
use crate::secret;

pub(crate) const COMPONENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const PATH: &AsciiSet = &COMPONENT.remove(b'/');

const INDEX: &str = "x-consul-index";
const BACKEND: &str = "x-consul-query-backend";

/// A response that is this late may never come, for example if a firewall dropped the connection.
const RESPONSE_MARGIN: Duration = Duration::from_secs(2);

pub(crate) struct Http {
    config: HttpConfig,
    headers: HeaderMap,
    secrets: Vec<String>,
    pool: ConnectionPool,
    rate_limit: RateLimitBackoff,
    /// Whether a reply has had a header that old versions of Consul do not send.
    pub(crate) is_recent: AtomicBool,
}

impl Http {
    pub(crate) fn new(config: HttpConfig) -> Result<Self, ConfigError> {
        let (headers, secrets) = config.headers()?;
        let tls = match config.address.tls_host() {
            Some(host) => Some(tls::Connector::new(&config.tls, host)?),
            None => None,
        };
        let pool = ConnectionPool::new(config.address.clone(), tls);
        let (rate_limit, is_recent) = Default::default();
        Ok(Self { config, headers, secrets, pool, rate_limit, is_recent })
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
        let has_leader = |response: &Response<_>| has_leader(response, self.config.max_stale);
        let mut block = block;
        let mut response = self.send_query(query, &mut block).await?;
        // A follower may lag, so a lower index is accepted only from the leader.
        if let (Some(block), Some(index)) = (block, number(&response, INDEX))
            && (index.max(1) < block.index || !has_leader(&response))
        {
            response = self.send_query(query, &mut None).await?;
        }
        self.is_recent.fetch_or(response.headers().contains_key(BACKEND), Ordering::Relaxed);
        let index = number(&response, INDEX);
        let filtered = response.headers().get("x-consul-results-filtered-by-acls");
        let filtered = filtered.is_some_and(|value| value == "true");
        let data = match (response.status(), index) {
            (StatusCode::OK | StatusCode::NOT_FOUND, Some(_)) if !has_leader(&response) => {
                return Err(Error::Unavailable("the server is out of touch with a leader".into()));
            }
            (StatusCode::OK, Some(_)) => decode(response.into_body(), T::from_json).await?,
            // A 404 without an index comes from a proxy or a wrong path, and says nothing about the
            // keys.
            (StatusCode::NOT_FOUND, Some(_)) if query.is_of_keys() => T::default(),
            _ => return Err(self.error_from(query.needs(), &response)),
        };
        Ok(Reply { data, index: index.unwrap_or_default(), filtered })
    }

    /// Sends a query with a timeout, after any delay that Consul's rate limits have asked for.
    async fn send_query(
        &self,
        query: &Query,
        block: &mut Option<Block>,
    ) -> Result<Response<Vec<u8>>, Error> {
        self.rate_limit.wait(query.datacenter()).await?;
        let limit = time_limit(*block);
        let response = tokio::time::timeout(limit, self.get(query, block))
            .await
            .map_err(|_| Error::Timeout(limit))??;
        if matches!(response.status().as_u16(), 429 | 503) {
            let retry_after = number(&response, "retry-after").map(Duration::from_secs);
            self.rate_limit.record(query.datacenter(), &self.error_message(&response), retry_after);
        }
        Ok(response)
    }

    /// Sends a query. If it has to retry on a new connection, it does not block, and clears
    /// `block`.
    async fn get(
        &self,
        query: &Query,
        block: &mut Option<Block>,
    ) -> Result<Response<Vec<u8>>, Error> {
        let head_timeout = block.map_or(Duration::ZERO, Block::longest) + RESPONSE_MARGIN;
        let (connection, reused) = match self.pool.take_idle() {
            Some(connection) => (connection, true),
            None => (self.pool.connect().await?, false),
        };
        let request = self.request(query, *block)?;
        if !reused && !block.is_some_and(Block::waits) {
            return Ok(self.pool.send(connection, request).await?);
        }
        match self.pool.send_within(head_timeout, connection, request).await {
            // The server may have closed the connection while it was idle.
            Err(Failure::Unanswered(_)) if reused => {}
            // The idle connections use the same network path, so they are probably broken too. A
            // late response from another datacenter may only mean that it is slow.
            Err(Failure::TimedOut(_)) if query.datacenter().is_none() => self.pool.close_idle(),
            Err(Failure::TimedOut(_)) => {}
            outcome => return Ok(outcome?),
        }
        // A different server may answer now, and our index may mean nothing to it.
        *block = None;
        Ok(self.pool.send(self.pool.connect().await?, self.request(query, None)?).await?)
    }

    /// Sends a request that is safe to send twice.
    ///
    /// It returns an error only for failures that a retry may fix. The caller handles every other
    /// status.
    async fn call(
        &self,
        method: Method,
        url: String,
        body: Bytes,
    ) -> Result<Response<Vec<u8>>, Error> {
        let request = || self.build_request(method.clone(), url.clone(), body.clone());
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
            429 | 500 | 502.. => Err(self.error_from(String::new(), &response)),
            _ => Ok(response),
        }
    }

    /// Sends a request on a new connection. If an idle one broke, we could not tell whether Consul
    /// had acted on the request.
    async fn send_once(&self, request: Request<Full<Bytes>>) -> Result<Response<Vec<u8>>, Error> {
        let send = async { Ok(self.pool.send(self.pool.connect().await?, request).await?) };
        let limit = time_limit(None);
        tokio::time::timeout(limit, send).await.map_err(|_| Error::Timeout(limit))?
    }

    fn request(&self, query: &Query, block: Option<Block>) -> Result<Request<Full<Bytes>>, Error> {
        self.build_request(Method::GET, self.target(query, block), Bytes::new())
    }

    fn build_request(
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

    fn error_from(&self, needs: String, response: &Response<Vec<u8>>) -> Error {
        let status = response.status();
        if status == StatusCode::OK {
            return Error::Unexpected("no X-Consul-Index header".to_owned());
        }
        let message = self.error_message(response);
        match status.as_u16() {
            401 | 403 => Error::Denied { message, needs },
            429 => Error::RateLimited(message),
            503 if Refusal::classify(&message).is_rate_limit() => Error::RateLimited(message),
            500.. => Error::Unavailable(message),
            _ => Error::Unexpected(message),
        }
    }

    fn error_message(&self, response: &Response<Vec<u8>>) -> String {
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

/// Returns whether the server that answered has heard from a leader recently.
fn has_leader<B>(response: &Response<B>, max_stale: Duration) -> bool {
    let says = |name, word| response.headers().get(name).is_some_and(|value| value == word);
    let age = Duration::from_millis(number(response, "x-consul-lastcontact").unwrap_or(0));
    // An agent that answers from its streaming cache may omit the other two headers.
    says(BACKEND, "streaming") || (!says("x-consul-knownleader", "false") && age <= max_stale)
}
