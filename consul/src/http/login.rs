//! Logs in and out over HTTP.

use bytes::Bytes;
use hyper::{Method, StatusCode};

use super::config::TOKEN_HEADER;
use super::{Http, json};
use crate::error::Error;
use crate::login::{Attempt, Token};

impl Http {
    pub(crate) async fn log_in(&self, attempt: &Attempt<'_>) -> Result<Token, Error> {
        let (url, body) = (self.url("acl/login", Vec::new()), attempt.parameters().to_string());
        let mut request = self.build_request(Method::POST, url, body.into())?;
        // Consul refuses a login that comes with a token.
        request.headers_mut().remove(TOKEN_HEADER);
        let mut response = self.send_once(request).await?;
        if response.status() == StatusCode::OK {
            return json::parse(response.body());
        }
        *response.body_mut() = attempt.hide(&String::from_utf8_lossy(response.body())).into();
        Err(self.error_from(Attempt::needs(), &response))
    }

    pub(crate) async fn log_out(&self) -> Result<(), Error> {
        self.call(Method::POST, self.url("acl/logout", Vec::new()), Bytes::new()).await.map(drop)
    }
}
