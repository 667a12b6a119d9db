//! Reads the instances of each service from the file.

use std::collections::BTreeMap;

use serin_consul::{Health, Instance, Weights};
use serin_routing::text::is_host_name;
use serin_util::host_port;

use super::Error;
use super::json::Json;

/// Returns each service's name as written and its instances in Consul's order, keyed by the name in
/// lower case.
pub(super) fn read(json: Json<'_>) -> Result<BTreeMap<String, (String, Vec<Instance>)>, Error> {
    let (mut services, mut places) = (BTreeMap::new(), BTreeMap::new());
    for (name, list) in json.members()? {
        if let Some(first) = places.insert(name.to_lowercase(), list) {
            return Err(list.repeats(&name, first));
        }
        let mut instances = BTreeMap::new();
        for place in list.items()? {
            let instance = instance(place, &name)?;
            let identity = (instance.node.clone(), instance.id.clone());
            if let Some((twin, first)) = instances.insert(identity, (instance, place)) {
                return Err(place.repeats(&format!("{} on {}", twin.id, twin.node), first));
            }
        }
        let instances = instances.into_values().map(|(instance, _)| instance).collect();
        services.insert(name.to_lowercase(), (name, instances));
    }
    Ok(services)
}

fn instance(json: Json<'_>, service: &str) -> Result<Instance, Error> {
    let [address, port, version, id, node, tags, meta, weight, health] = json
        .fields(["address", "port", "version", "id", "node", "tags", "meta", "weight", "health"])?;
    let address = address.ok_or_else(|| json.error("this instance has no \"address\""))?;
    let (host, port) = endpoint(address, port)?;

    let members = meta.map(Json::members).transpose()?.into_iter().flatten();
    let mut meta = members
        .map(|(name, value)| Ok((name, value.word()?)))
        .collect::<Result<BTreeMap<_, _>, Error>>()?;
    if let Some(version) = version {
        meta.insert("version".into(), version.word()?);
    }
    let tags = tags.map(Json::items).transpose()?.into_iter().flatten();
    let weight = weight.map(|it| number(it, &it.word()?, "a weight, a whole number from 0 up"));
    let weight = weight.transpose()?.unwrap_or(1);
    Ok(Instance {
        datacenter: String::new(),
        // By default each instance has its own node, so that several can share an ID.
        node: node.map_or_else(|| Ok(format!("{host}:{port}")), Json::word)?,
        id: match id {
            Some(id) => id.word()?,
            None => meta.get("version").map_or(service, String::as_str).to_owned(),
        },
        address: host,
        port,
        tags: tags.map(Json::word).collect::<Result<_, _>>()?,
        meta,
        weights: Weights { passing: weight, warning: weight },
        health: health.map_or(Ok(Health::Passing), read_health)?,
        on_member: false,
    })
}

/// Returns the host and the port. The address may contain both.
fn endpoint(address: Json<'_>, port: Option<Json<'_>>) -> Result<(String, u16), Error> {
    const PORT: &str = "a port, from 0 to 65535";
    let is_ip = |host: &str| host_port::parse_ip(host).is_some();
    let text = address.word()?;
    let (host, own_port) = host_port::split(&text);
    if text.contains('/') || !(is_ip(host) || is_host_name(host.trim_end_matches('.'))) {
        return Err(address.error("expected an address such as 10.0.0.5:8080 or web.internal"));
    }
    let own_port = own_port.map(|text| number(address, text, PORT)).transpose()?;
    let port = port.map(|port| number(port, &port.word()?, PORT)).transpose()?;
    if own_port.zip(port).is_some_and(|(one, other)| one != other) {
        return Err(address.error("this address and \"port\" name different ports; keep one"));
    }
    Ok((host.trim_matches(['[', ']']).to_owned(), own_port.or(port).unwrap_or(0)))
}

fn number<N: std::str::FromStr>(place: Json<'_>, text: &str, expected: &str) -> Result<N, Error> {
    // Some programs write every number with a fraction.
    let whole = text.strip_suffix(".0").unwrap_or(text);
    whole.parse().map_err(|_| place.error(format!("{text:?} is not {expected}")))
}

fn read_health(json: Json<'_>) -> Result<Health, Error> {
    match json.word()?.to_ascii_lowercase().as_str() {
        "passing" => Ok(Health::Passing),
        "warning" => Ok(Health::Warning),
        "critical" => Ok(Health::Critical),
        "maintenance" => Ok(Health::Maintenance),
        other => {
            Err(json.error(format!("{other:?} is not passing, warning, critical or maintenance")))
        }
    }
}
