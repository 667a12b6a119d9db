//! Asks the metadata service of a container or an EC2 instance for its region and keys.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use aws_credential_types::Credentials;
use hyper::Method;
use serde_json::Value;

use super::credentials::keys;
use crate::discover::DiscoverError;
use crate::discover::environment::{Environment, read_token};
use crate::discover::fetch::{Call, Url};

const CONTAINER: &str = "the container's metadata service";
const INSTANCE: &str = "the instance metadata service";

const ECS_AGENT: &str = "169.254.170.2";
const EKS_AGENTS: [&str; 2] = ["169.254.170.23", "fd00:ec2::23"];

/// Outside EC2 nothing answers, so this is short to report the error soon.
const INSTANCE_TIME_LIMIT: Duration = Duration::from_secs(5);

pub(super) async fn region(env: &Environment) -> Result<String, DiscoverError> {
    let Some(url) = env.url("ECS_CONTAINER_METADATA_URI_V4")? else {
        return Instance::open(env).await?.get("placement/region")?.text().await;
    };
    let task: Value = Call::get(CONTAINER, url.join("/task")?).json().await?;
    let region = task["TaskARN"].as_str().and_then(|arn| arn.split(':').nth(3));
    region.map(str::to_owned).ok_or(DiscoverError::Unexpected(CONTAINER))
}

/// Returns the keys of an ECS task's role or an EKS pod identity, if the process has one.
pub(super) async fn container_keys(
    env: &Environment,
) -> Result<Option<Credentials>, DiscoverError> {
    let Some(url) = container_url(env)? else { return Ok(None) };
    let token = match env.get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
        Some(path) => Some(read_token(Path::new(path))?),
        None => env.get("AWS_CONTAINER_AUTHORIZATION_TOKEN").map(str::to_owned),
    };
    let mut call = Call::get(CONTAINER, url);
    call.headers.extend(token.map(|token| ("authorization".to_owned(), token)));
    fetch_keys(call).await.map(Some)
}

fn container_url(env: &Environment) -> Result<Option<Url>, DiscoverError> {
    const FULL: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
    if let Some(path) = env.get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") {
        return Ok(Url::parse(&format!("http://{ECS_AGENT}/{}", path.trim_start_matches('/'))));
    }
    match env.url(FULL)? {
        Some(url) if !url.is_https() && !is_local(url.host()) => Err(DiscoverError::Setup(
            format!("{FULL} must use https, or name loopback or the agent of ECS or EKS"),
        )),
        url => Ok(url),
    }
}

/// Returns whether keys may come from this host unencrypted.
fn is_local(host: &str) -> bool {
    ["localhost", ECS_AGENT].contains(&host)
        || EKS_AGENTS.contains(&host)
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub(super) async fn instance_keys(env: &Environment) -> Result<Credentials, DiscoverError> {
    const ROLES: &str = "iam/security-credentials/";
    let instance = Instance::open(env).await?;
    let roles = instance.get(ROLES)?.text().await?;
    let role = roles.split_whitespace().next().ok_or(DiscoverError::Unexpected(INSTANCE))?;
    fetch_keys(instance.get(&format!("{ROLES}{role}"))?).await
}

async fn fetch_keys(call: Call) -> Result<Credentials, DiscoverError> {
    let unexpected = DiscoverError::Unexpected(call.service);
    let reply: Value = call.json().await?;
    keys(["AccessKeyId", "SecretAccessKey", "Token"].map(|name| reply[name].as_str()))
        .ok_or(unexpected)
}

/// A session of IMDSv2.
struct Instance {
    url: Url,
    token: String,
}

impl Instance {
    async fn open(env: &Environment) -> Result<Self, DiscoverError> {
        let is = |name, value| env.get(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
        if is("AWS_EC2_METADATA_DISABLED", "true") {
            return Err(DiscoverError::Setup("AWS_EC2_METADATA_DISABLED is true".to_owned()));
        }
        let is_v6 = is("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "ipv6");
        let default = if is_v6 { "http://[fd00:ec2::254]" } else { "http://169.254.169.254" };
        let url = env.url("AWS_EC2_METADATA_SERVICE_ENDPOINT")?.or_else(|| Url::parse(default));
        let url = url.ok_or(DiscoverError::Unexpected(INSTANCE))?;
        let call = Call { method: Method::PUT, ..Self::call(url.join("/latest/api/token")?) };
        let token = call.header("x-aws-ec2-metadata-token-ttl-seconds", "60").text().await?;
        Ok(Self { url, token })
    }

    fn get(&self, path: &str) -> Result<Call, DiscoverError> {
        let call = Self::call(self.url.join(&format!("/latest/meta-data/{path}"))?);
        Ok(call.header("x-aws-ec2-metadata-token", self.token.trim()))
    }

    fn call(url: Url) -> Call {
        Call { time_limit: INSTANCE_TIME_LIMIT, ..Call::get(INSTANCE, url) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_may_hand_out_keys_unencrypted() {
        assert!(["localhost", "127.0.0.2", "::1"].into_iter().all(is_local));
        assert!(!["192.0.2.1", "localhost.invalid"].into_iter().any(is_local));
    }
}
