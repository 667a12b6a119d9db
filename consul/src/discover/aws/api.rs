//! AWS's query protocol, in which the request is a signed form and the reply is XML.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use hyper::Method;
use roxmltree::{Document, Node};

use crate::discover::DiscoverError;
use crate::discover::environment::Environment;
use crate::discover::fetch::{Call, Url, form};

pub(super) struct Service {
    title: &'static str,
    name: &'static str,
    version: &'static str,
}

pub(super) const EC2: Service = Service { title: "EC2", name: "ec2", version: "2016-11-15" };
pub(super) const STS: Service = Service { title: "STS", name: "sts", version: "2011-06-15" };

pub(super) struct Api<'a> {
    service: &'a Service,
    region: &'a str,
    url: Url,
}

impl<'a> Api<'a> {
    pub(super) fn new(
        service: &'a Service,
        region: &'a str,
        endpoint: Option<Url>,
        env: &Environment,
    ) -> Result<Self, DiscoverError> {
        let mut url = endpoint;
        for variable in [&format!("AWS_ENDPOINT_URL_{}", service.title), "AWS_ENDPOINT_URL"] {
            if url.is_none() {
                url = env.url(variable)?;
            }
        }
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let url = url
            .or_else(|| Url::parse(&format!("{}.{region}.{domain}", service.name)))
            .ok_or_else(|| DiscoverError::Setup(format!("region {region} has no endpoint")))?;
        Ok(Self { service, region, url })
    }

    pub(super) fn call(&self, action: &str, fields: &[(&str, &str)]) -> Call {
        let body =
            form(&[&[("Action", action), ("Version", self.service.version)], fields].concat());
        let call = Call::get(self.service.title, self.url.clone());
        Call { method: Method::POST, body, explain, ..call }
            .header("content-type", "application/x-www-form-urlencoded; charset=utf-8")
    }

    pub(super) fn sign(&self, call: Call, keys: &Credentials) -> Result<Call, DiscoverError> {
        let unsignable = || DiscoverError::Setup("cannot sign with these AWS keys".to_owned());
        // The signer panics on a key ID that no header can hold.
        let sent = [keys.access_key_id(), keys.session_token().unwrap_or_default()];
        if !sent.concat().chars().all(|c| c.is_ascii_graphic()) {
            return Err(unsignable());
        }
        let identity = keys.clone().into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(self.region)
            .name(self.service.name)
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .map_err(|_| unsignable())?;
        let headers = call.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let body = SignableBody::Bytes(call.body.as_bytes());
        let signed = SignableRequest::new(call.method.as_str(), call.url.text(), headers, body)
            .and_then(|request| sign(request, &parameters.into()))
            .map_err(|_| unsignable())?;
        let call = call.secret(keys.session_token());
        Ok(signed.output().headers().fold(call, |call, (name, value)| call.header(name, value)))
    }
}

/// Makes the call, and gives the reply's root element to `read`.
pub(super) async fn read<T>(
    call: Call,
    read: impl FnOnce(Node) -> Option<T>,
) -> Result<T, DiscoverError> {
    let unexpected = DiscoverError::Unexpected(call.service);
    let body = call.text().await?;
    Document::parse(body.trim()).ok().and_then(|reply| read(reply.root_element())).ok_or(unexpected)
}

/// Returns every element at this path below `node`.
pub(super) fn descend<'a, 'x>(node: Node<'a, 'x>, path: &[&str]) -> Vec<Node<'a, 'x>> {
    path.iter().fold(vec![node], |nodes, name| {
        nodes.iter().flat_map(Node::children).filter(|child| child.has_tag_name(*name)).collect()
    })
}

/// Returns the text of the first element with this name, at any depth.
pub(super) fn text<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    let text = node.descendants().find(|node| node.has_tag_name(name))?.text()?.trim();
    (!text.is_empty()).then_some(text)
}

fn explain(body: &str) -> Option<String> {
    let reply = Document::parse(body.trim()).ok()?;
    let message = text(reply.root(), "Message").unwrap_or_default();
    Some(format!("{}: {message}", text(reply.root(), "Code")?))
}
