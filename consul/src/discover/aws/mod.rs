//! `provider=aws` finds the running EC2 instances that have a tag.

mod api;
mod credentials;
mod metadata;
mod profile;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};

use aws_credential_types::Credentials;
use roxmltree::Node;

use self::api::{Api, EC2, descend, text};
use self::profile::Profile;
use super::environment::Environment;
use super::fetch::{URL_RULE, Url};
use super::settings::Settings;
use super::{DEFAULT_PORT, DiscoverError, JoinTargetError};

const REGION_RULE: &str = "must be a name such as eu-west-1";

/// The XML path to the addresses of one `addr_type` in an instance's description.
type AddressPath = &'static [&'static str];

const PRIVATE_V4: AddressPath = &["privateIpAddress"];
const PUBLIC_V4: AddressPath = &["ipAddress"];
const PUBLIC_V6: AddressPath =
    &["networkInterfaceSet", "item", "ipv6AddressesSet", "item", "ipv6Address"];

#[derive(Clone)]
pub(super) struct Search {
    tag_key: String,
    tag_value: String,
    addresses: AddressPath,
    region: Option<String>,
    endpoint: Option<Url>,
    keys: Option<Credentials>,
}

impl Search {
    pub(super) fn new(mut settings: Settings) -> Result<Self, JoinTargetError> {
        settings.read("service", "must be ec2: ECS tasks cannot be searched", |service| {
            service.eq_ignore_ascii_case("ec2").then_some(())
        })?;
        let rule = "must be private_v4, public_v4 or public_v6";
        let addresses =
            settings.read("addr_type", rule, |kind| match kind.to_ascii_lowercase().as_str() {
                "private_v4" => Some(PRIVATE_V4),
                "public_v4" => Some(PUBLIC_V4),
                "public_v6" => Some(PUBLIC_V6),
                _ => None,
            })?;
        let [id, secret, token] =
            ["access_key_id", "secret_access_key", "session_token"].map(|key| settings.get(key));
        if id.is_some() != secret.is_some() {
            let problem = "and secret_access_key go together";
            return Err(JoinTargetError::Setting { key: "access_key_id", problem });
        }
        let search = Self {
            tag_key: settings.require("tag_key")?,
            tag_value: settings.require("tag_value")?,
            addresses: addresses.unwrap_or(PRIVATE_V4),
            region: settings.read("region", REGION_RULE, region_name)?,
            endpoint: settings.read("endpoint", URL_RULE, Url::parse)?,
            keys: credentials::keys([&id, &secret, &token].map(Option::as_deref)),
        };
        settings.finish()?;
        Ok(search)
    }

    pub(super) async fn find(&self, env: &Environment) -> Result<Vec<SocketAddr>, DiscoverError> {
        let region = match &self.region {
            Some(region) => region.clone(),
            None => find_region(env).await?,
        };
        let keys = match &self.keys {
            Some(keys) => keys.clone(),
            None => credentials::find(env, &region).await?,
        };
        let ec2 = Api::new(&EC2, &region, self.endpoint.clone(), env)?;
        let tag = format!("tag:{}", self.tag_key);
        let mut found = Vec::new();
        let mut next = String::new();
        loop {
            let fields = [
                ("Filter.1.Name", tag.as_str()),
                ("Filter.1.Value.1", &self.tag_value),
                ("Filter.2.Name", "instance-state-name"),
                ("Filter.2.Value.1", "running"),
                ("MaxResults", "1000"),
                ("NextToken", &next),
            ];
            let call = ec2.sign(ec2.call("DescribeInstances", &fields), &keys)?;
            let (page, token) = api::read(call, |reply| self.page(reply)).await?;
            found.extend(page.into_iter().map(|ip| SocketAddr::new(ip, DEFAULT_PORT)));
            match token {
                Some(token) => next = token,
                None => return Ok(found),
            }
        }
    }

    /// Returns a page's addresses, and the token of the next page.
    fn page(&self, reply: Node) -> Option<(Vec<IpAddr>, Option<String>)> {
        let addresses = descend(reply, &["reservationSet", "item", "instancesSet", "item"])
            .into_iter()
            .flat_map(|instance| descend(instance, self.addresses))
            .filter_map(|address| address.text()?.trim().parse().ok());
        reply
            .has_tag_name("DescribeInstancesResponse")
            .then(|| (addresses.collect(), text(reply, "nextToken").map(str::to_owned)))
    }
}

async fn find_region(env: &Environment) -> Result<String, DiscoverError> {
    let region = match env.get("AWS_REGION").or(env.get("AWS_DEFAULT_REGION")) {
        Some(region) => region.to_owned(),
        None => match Profile::load(env)?.get("region") {
            Some(region) => region.to_owned(),
            None => metadata::region(env).await.map_err(|error| {
                DiscoverError::Setup(format!("no AWS region: give region= or AWS_REGION ({error})"))
            })?,
        },
    };
    region_name(&region)
        .ok_or_else(|| DiscoverError::Setup(format!("the AWS region {REGION_RULE}")))
}

/// Validates a region's name, which becomes part of a host name.
fn region_name(text: &str) -> Option<String> {
    let name = text.trim().to_ascii_lowercase();
    (!name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
        .then_some(name)
}
