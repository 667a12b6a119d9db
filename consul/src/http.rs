//! The HTTP transport: a query as a request, and a response as a reply or an error.

mod address;
mod config;
mod json;
mod pool;
mod rights;
#[cfg(test)]
mod tests;
mod tls;
mod txn;

use std::fmt::Write;

use bytes::Bytes;
use http_body_util::Full;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use self::address::Address;
pub use self::config::HttpConfig;
pub(crate) use self::json::FromJson;
use self::pool::{Failure, Pool};
use crate::query::{Block, Query, Reply, decode, time_limit};
use crate::{ConfigError, Error, secret};

pub(crate) const COMPONENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const PATH: &AsciiSet = &COMPONENT.remove(b'/');

pub(crate) struct Http {
    config: HttpConfig,
    headers: HeaderMap,
    secrets: Vec<String>,
    pool: Pool,
}

impl Http {
    pub(crate) fn new(config: HttpConfig) -> Result<Self, ConfigError> {
        let (headers, secrets) = config.headers()?;
        let tls = match config.address.tls_host() {
            Some(host) => Some(tls::Connector::new(&config.tls, host)?),
            None => None,
        };
        let pool = Pool::new(config.address.clone(), tls);
        Ok(Self { config, headers, secrets, pool })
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
        let limit = time_limit(block);
        let response = tokio::time::timeout(limit, self.get(query, block))
            .await
            .map_err(|_| Error::Timeout(limit))??;
        let index = response
            .headers()
            .get("x-consul-index")
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let filtered = response.headers().get("x-consul-results-filtered-by-acls");
        let filtered = filtered.is_some_and(|value| value == "true");
        let data = match (response.status(), index, query) {
            (StatusCode::OK, Some(_), _) => decode(response.into_body(), T::from_json).await?,
            // Without the index, a 404 comes from a proxy or a wrong path, and says nothing of the keys.
            (StatusCode::NOT_FOUND, Some(_), Query::Keys { .. }) => T::default(),
            _ => return Err(self.refusal(query.needs(), &response)),
        };
        Ok(Reply { data, index: index.unwrap_or_default(), filtered })
    }

    async fn get(&self, query: &Query, block: Option<Block>) -> Result<Response<Vec<u8>>, Error> {
        let mut block = block;
        if let Some(connection) = self.pool.take_idle() {
            match self.pool.send(connection, self.request(query, block)?).await {
                // The server may have closed it while idle. It may also have been replaced,
                // by one for which our index means nothing, so the retry does not block.
                Err(Failure::Unanswered(_)) => block = None,
                outcome => return Ok(outcome?),
            }
        }
        let connection = self.pool.connect().await?;
        Ok(self.pool.send(connection, self.request(query, block)?).await?)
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
        let mut parameters = Vec::new();
        let path = match query {
            Query::Keys { prefix } => {
                parameters.push(("recurse", "true".to_owned()));
                format!("kv/{}", utf8_percent_encode(prefix, PATH))
            }
            Query::Service { name, datacenter } => {
                parameters.extend(datacenter.clone().map(|name| ("dc", name)));
                format!("health/service/{}", utf8_percent_encode(name, COMPONENT))
            }
            Query::Catalog => "catalog/services".to_owned(),
        };
        if let Some(Block { index, wait }) = block {
            parameters.push(("index", index.to_string()));
            parameters.push(("wait", format!("{}ms", wait.as_millis())));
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
        let message = match self.excerpt(response.body()) {
            excerpt if excerpt.is_empty() => status.to_string(),
            excerpt => format!("{status}: {excerpt}"),
        };
        match status.as_u16() {
            401 | 403 => Error::Denied { message, needs },
            429 => Error::RateLimited(message),
            500.. => Error::Unavailable(message),
            _ => Error::Unexpected(message),
        }
    }

    fn excerpt(&self, body: &[u8]) -> String {
        secret::excerpt(&String::from_utf8_lossy(body), &self.secrets)
    }
}
