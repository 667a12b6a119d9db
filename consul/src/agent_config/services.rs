//! Reads the node's services, checks and metadata from an agent's files.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::block::Block;
use super::checks::{self, Limits};
use super::merged::Merged;
use super::{AgentConfigError as Error, ListInterfaces, files, interfaces, single_ip};
use crate::catalog::{Locality, ServiceAddress, ServiceRecord, WeightsRecord};
use crate::local::{CheckDefinition, LocalNode, ServiceDefinition, Token};

const MAX_SERVICES: usize = 2000;
const MAX_CHECKS: usize = 2000;

const MAX_META_PAIRS: usize = 64;
const MAX_META_KEY_BYTES: usize = 128;
const MAX_META_VALUE_BYTES: usize = 512;

const NO_MESH: &str = "serin runs no part of a service mesh";

impl LocalNode {
    /// These keys of an agent's files are read by [`Self::load`], and not by
    /// [`AgentConfig::load`](super::AgentConfig::load).
    pub const KEYS: [&str; 13] = [
        "acl.tokens.config_file_service_registration",
        "advertise_addr_wan",
        "check",
        "check_output_max_size",
        "check_update_interval",
        "checks",
        "discard_check_output",
        "enable_agent_tls_for_checks",
        "locality",
        "node_meta",
        "service",
        "services",
        "tagged_addresses",
    ];

    /// Reads files and folders as [`AgentConfig::load`](super::AgentConfig::load) does. A check or a
    /// service that cannot be run is an error.
    pub fn load(paths: &[PathBuf]) -> Result<Self, Error> {
        Self::from_texts(&files::read(paths)?, &interfaces::of_this_machine)
    }

    /// Reads only the tokens, and so gives a node that should have nothing.
    pub fn load_tokens(paths: &[PathBuf]) -> Result<Self, Error> {
        Self::with_tokens(&mut Merged::new(&files::read(paths)?)?)
    }

    fn with_tokens(keys: &mut Merged<'_>) -> Result<Self, Error> {
        Ok(Self {
            agent_token: keys.text(&["acl.tokens.agent", "acl_agent_token"])?.map(Into::into),
            registration_token: keys.text(&[Self::KEYS[0]])?.map(Into::into),
            ..Self::default()
        })
    }

    pub(super) fn from_texts(
        texts: &[(PathBuf, String)],
        interfaces: ListInterfaces<'_>,
    ) -> Result<Self, Error> {
        let keys = &mut Merged::new(texts)?;
        let wan = keys.one(&["advertise_addr_wan"])?;
        let uses_agent_tls = keys.boolean(&["enable_agent_tls_for_checks"])?.unwrap_or(false);
        let output_interval = keys.parsed("check_update_interval", checks::time)?;
        let mut node = Self {
            wan_address: wan.map(|setting| single_ip(&setting, interfaces)).transpose()?,
            output_interval: output_interval.unwrap_or(Duration::from_secs(300)),
            tls_files: Some(super::rpc(keys)?.files().tls).filter(|_| uses_agent_tls),
            ..Self::with_tokens(keys)?
        };
        let limits = Limits::read(keys)?;
        let mut of_node = Vec::new();
        for mut file in keys.each_file() {
            node.meta.extend(meta(&mut file, "node_meta")?);
            let addresses = file.pairs("tagged_addresses")?.into_iter();
            node.tagged_addresses.extend(addresses.map(|(tag, it)| (tag, it.text)));
            node.locality = locality(&mut file)?.or(node.locality.take());
            for block in file.blocks("services")?.into_iter().chain(file.blocks("service")?) {
                node.add_service(block, limits)?;
            }
            of_node.extend(file.blocks("check")?.into_iter().chain(file.blocks("checks")?));
        }
        // Such a check may belong to a service in a later file.
        for mut block in of_node {
            let mut check = checks::read(&mut block, limits)?;
            let record = &mut check.record;
            if record.id.is_empty() {
                record.id.clone_from(&record.name);
            }
            if record.id.is_empty() {
                return Err(block.error("a check needs a name or an id"));
            }
            if !record.service_id.is_empty() && !node.services.contains_key(&record.service_id) {
                return Err(
                    block.error("the check's service_id is that of no service in the files")
                );
            }
            check.token = check.token.or(node.registration_token.clone());
            node.add_check(check, block)?;
        }
        Ok(node)
    }

    /// As in Consul, a later service with the same ID replaces an earlier one.
    fn add_service(&mut self, mut block: Block<'_>, limits: Limits) -> Result<(), Error> {
        let record = service(&mut block)?;
        let token: Token = block.text("token")?.map(Into::into).or(self.registration_token.clone());
        let ServiceRecord { id, name, .. } = &record;
        self.checks.retain(|_, check| check.record.service_id != *id);
        let own = block.blocks("checks")?.into_iter().chain(block.blocks("check")?);
        let own = Vec::from_iter(own.filter(|check| !check.is_empty()));
        let count = own.len();
        for (number, mut block) in (1..).zip(own) {
            let mut check = checks::read(&mut block, limits)?;
            let record = &mut check.record;
            if record.id.is_empty() {
                record.id = if count > 1 {
                    format!("service:{id}:{number}")
                } else {
                    format!("service:{id}")
                };
            }
            if record.name.is_empty() {
                record.name = format!("Service '{name}' check");
            }
            (record.service_id, check.token) = (id.clone(), token.clone());
            self.add_check(check, block)?;
        }
        self.services.insert(id.clone(), ServiceDefinition { record, token });
        if self.services.len() > MAX_SERVICES {
            return Err(block.error(format!("serin registers at most {MAX_SERVICES} services")));
        }
        block.finish("a service")
    }

    fn add_check(&mut self, check: CheckDefinition, block: Block<'_>) -> Result<(), Error> {
        let id = check.record.id.clone();
        let owner = self.checks.get(&id).map(|known| &known.record.service_id);
        // Replacing it would leave a service without its check, and so always healthy.
        if id == "serfHealth" || owner.is_some_and(|owner| *owner != check.record.service_id) {
            return Err(block.error(format!("another check has the ID {id:?}")));
        }
        self.checks.insert(id, check.into());
        if self.checks.len() > MAX_CHECKS {
            return Err(block.error(format!("serin runs at most {MAX_CHECKS} checks")));
        }
        block.finish("a check")
    }
}

fn service(block: &mut Block<'_>) -> Result<ServiceRecord, Error> {
    block.refuse("kind", NO_MESH)?;
    block.refuse("proxy", NO_MESH)?;
    for mut connect in block.blocks("connect")? {
        connect.refuse("sidecar_service", "serin runs no mesh sidecar")?;
        if connect.is_on("native")? {
            return Err(connect.error(format!("native: {NO_MESH}")));
        }
        connect.finish("connect")?;
    }
    checks::refuse_other_namespaces(block)?;
    let name = block.text("name")?.ok_or_else(|| block.error("a service needs a name"))?;
    let mut record = ServiceRecord {
        id: block.text("id")?.unwrap_or(name.clone()),
        name,
        kind: String::new(),
        tags: block.list("tags")?,
        address: block.parsed("address", address)?.unwrap_or_default(),
        port: block.parsed("port", port)?.unwrap_or(0),
        tagged_addresses: BTreeMap::new(),
        meta: meta(block, "meta")?,
        weights: WeightsRecord::default(),
        enable_tag_override: block.is_on("enable_tag_override")?,
        socket_path: block.text("socket_path")?.unwrap_or_default(),
        locality: locality(block)?,
    };
    for mut weights in block.blocks("weights")? {
        let passing = |text: &str| {
            port(text).ok().filter(|it| *it > 0).ok_or("expected a number from 1 to 65535")
        };
        record.weights.passing = weights.parsed("passing", passing)?.unwrap_or(1);
        record.weights.warning = weights.parsed("warning", port)?.unwrap_or(1);
        weights.finish("weights")?;
    }
    if let Ok(ip) = record.address.parse::<IpAddr>() {
        let own = ServiceAddress { address: record.address.clone(), port: record.port };
        let family = if ip.is_ipv4() { 4 } else { 6 };
        record
            .tagged_addresses
            .extend(["lan", "wan"].map(|it| (format!("{it}_ipv{family}"), own.clone())));
    }
    for (tag, mut tagged) in block.named_blocks("tagged_addresses")? {
        let address = tagged.text("address")?.unwrap_or_default();
        let port = tagged.parsed("port", port)?.unwrap_or(0);
        record.tagged_addresses.insert(tag, ServiceAddress { address, port });
        tagged.finish("a tagged address")?;
    }
    Ok(record)
}

fn port(text: &str) -> Result<i64, &'static str> {
    text.parse::<u16>().map(i64::from).map_err(|_| "expected a number from 0 to 65535")
}

fn address(text: &str) -> Result<String, &'static str> {
    let is_any = serin_util::host_port::parse_ip(text).is_some_and(|ip| ip.is_unspecified());
    if is_any { Err("expected an address that others can reach") } else { Ok(text.to_owned()) }
}

fn locality(block: &mut Block<'_>) -> Result<Option<Locality>, Error> {
    let Some(mut block) = block.blocks("locality")?.pop() else { return Ok(None) };
    let (region, zone) =
        (block.text("region")?.unwrap_or_default(), block.text("zone")?.unwrap_or_default());
    block.finish("locality").map(|()| Some(Locality { region, zone }))
}

fn meta(block: &mut Block<'_>, key: &'static str) -> Result<BTreeMap<String, String>, Error> {
    let mut meta = BTreeMap::new();
    for (name, value) in block.pairs(key)? {
        let is_plain =
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let problem = if !is_plain || !(1..=MAX_META_KEY_BYTES).contains(&name.len()) {
            format!("a key may have up to {MAX_META_KEY_BYTES} letters, digits, - and _")
        } else if name.starts_with("consul-") {
            "keys that start with consul- are Consul's own".to_owned()
        } else if value.text.len() > MAX_META_VALUE_BYTES {
            format!("a value may have up to {MAX_META_VALUE_BYTES} bytes")
        } else if meta.len() == MAX_META_PAIRS {
            format!("there may be up to {MAX_META_PAIRS} keys")
        } else {
            meta.insert(name, value.text);
            continue;
        };
        return Err(value.error(problem));
    }
    Ok(meta)
}

#[cfg(test)]
pub(crate) mod tests;
