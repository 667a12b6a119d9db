//! Evaluates the common go-sockaddr templates, such as `{{ GetInterfaceIP "eth0" }}`.

use std::cmp::Ordering;

use regex_lite::Regex;

use super::interfaces::Interface;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("the template is malformed; check its braces and quotes")]
    Malformed,
    #[error("serin cannot evaluate {0:?} in a template; give the address itself")]
    Unsupported(String),
}

type Interfaces<'a> = Vec<&'a Interface>;

/// What one command of a pipeline hands to the next.
enum Value<'a> {
    Interfaces(Interfaces<'a>),
    Text(String),
}

pub(super) fn expand(mut text: &str, all: &[Interface]) -> Result<String, Error> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("{{") {
        let (action, after) = rest.split_once("}}").ok_or(Error::Malformed)?;
        let mut value = None;
        for command in commands(action.trim_matches('-'))? {
            let words: Vec<&str> = command.iter().map(String::as_str).collect();
            value = Some(match value {
                None => source(&words, all)?,
                Some(Value::Interfaces(list)) => apply(&words, list)?,
                Some(Value::Text(_)) => return Err(unsupported(&words.join(" "))),
            });
        }
        let Some(Value::Text(result)) = value else { return Err(unsupported(action.trim())) };
        expanded.extend([before, &result]);
        text = after;
    }
    Ok(expanded + text)
}

/// Splits a pipeline into commands, and each command into words.
fn commands(action: &str) -> Result<Vec<Vec<String>>, Error> {
    let (mut commands, mut words) = (Vec::new(), Vec::new());
    let mut rest = action.trim();
    while let Some(first) = rest.chars().next() {
        let end = match first {
            '|' => 1,
            '"' | '`' => 2 + rest[1..].find(first).ok_or(Error::Malformed)?,
            _ => rest.find(|c: char| c.is_whitespace() || c == '|').unwrap_or(rest.len()),
        };
        let (word, after) = rest.split_at(end);
        match first {
            '|' => commands.push(std::mem::take(&mut words)),
            '"' => words.push(serde_json::from_str(word).map_err(|_| Error::Malformed)?),
            _ => words.push(word.trim_matches('`').to_owned()),
        }
        rest = after.trim_start();
    }
    commands.push(words);
    Ok(commands)
}

fn source<'a>(words: &[&str], all: &'a [Interface]) -> Result<Value<'a>, Error> {
    let all = || all.iter().collect::<Interfaces<'a>>();
    let routable = |private: bool| {
        let mut list = select(all(), "flag", "forwardable|up", true)?;
        list.retain(|it| it.is_private() == private);
        sort(list, "default,type,size")
    };
    let named = |name| sort(select(all(), "name", name, true)?, "type,size");
    let (first, every) = (["attr", "address"], ["join", "address", " "]);
    match *words {
        ["GetAllInterfaces"] => Ok(Value::Interfaces(all())),
        ["GetDefaultInterfaces"] => {
            Ok(Value::Interfaces(all().into_iter().filter(|it| it.is_default).collect()))
        }
        ["GetPrivateInterfaces"] => routable(true).map(Value::Interfaces),
        ["GetPublicInterfaces"] => routable(false).map(Value::Interfaces),
        ["GetPrivateIP"] => apply(&first, routable(true)?),
        ["GetPublicIP"] => apply(&first, routable(false)?),
        ["GetPrivateIPs"] => apply(&every, routable(true)?),
        ["GetPublicIPs"] => apply(&every, routable(false)?),
        ["GetInterfaceIP", name] => {
            apply(&first, select(named(name)?, "flag", "forwardable", true)?)
        }
        ["GetInterfaceIPs", name] => apply(&every, named(name)?),
        _ => Err(unsupported(&words.join(" "))),
    }
}

fn apply<'a>(words: &[&str], mut list: Interfaces<'a>) -> Result<Value<'a>, Error> {
    let count = |text: &str| text.parse::<usize>().map_err(|_| unsupported(&words.join(" ")));
    match *words {
        ["include", by, wanted] => list = select(list, by, wanted, true)?,
        ["exclude", by, wanted] => list = select(list, by, wanted, false)?,
        ["sort", keys] => list = sort(list, keys)?,
        ["limit", limit] => list.truncate(count(limit)?),
        ["offset", offset] => list = list.into_iter().skip(count(offset)?).collect(),
        ["unique", "name"] => list.dedup_by_key(|it| it.name.clone()),
        ["unique", "address"] => list.dedup_by_key(|it| it.ip),
        ["attr", "address"] => {
            return Ok(Value::Text(list.first().map(|it| it.ip.to_string()).unwrap_or_default()));
        }
        ["join", "address", separator] => {
            let addresses: Vec<_> = list.iter().map(|it| it.ip.to_string()).collect();
            return Ok(Value::Text(addresses.join(separator)));
        }
        _ => return Err(unsupported(&words.join(" "))),
    }
    Ok(Value::Interfaces(list))
}

fn select<'a>(
    list: Interfaces<'a>,
    by: &str,
    wanted: &str,
    keep: bool,
) -> Result<Interfaces<'a>, Error> {
    let mut kept = Vec::new();
    for interface in list {
        let matches = matches(interface, by, wanted);
        if matches.ok_or_else(|| unsupported(&format!("{by} {wanted}")))? == keep {
            kept.push(interface);
        }
    }
    Ok(kept)
}

fn matches(it: &Interface, by: &str, wanted: &str) -> Option<bool> {
    let lower = wanted.to_lowercase();
    let mut parts = lower.split('|').map(str::trim);
    let mut any = |test: &dyn Fn(&str) -> Option<bool>| {
        parts.try_fold(false, |found, part| Some(found | test(part)?))
    };
    match by.to_lowercase().as_str() {
        "name" => Some(Regex::new(wanted).ok()?.is_match(&it.name)),
        "address" => Some(Regex::new(wanted).ok()?.is_match(&format!("{}/{}", it.ip, it.prefix))),
        "network" => any(&|network| it.is_in(network)),
        "rfc" => any(&|number| it.is_in_rfc(number)),
        "size" => any(&|bits| Some(bits.parse::<u8>().ok()? == it.prefix)),
        "type" => any(&|kind| match kind {
            "ip" => Some(true),
            "ipv4" => Some(it.ip.is_ipv4()),
            "ipv6" => Some(it.ip.is_ipv6()),
            _ => None,
        }),
        // All the flags must match, whereas for the other selectors one match is enough.
        "flag" | "flags" => any(&|flag| has_flag(it, flag).map(|has| !has)).map(|lacks| !lacks),
        _ => None,
    }
}

fn has_flag(it: &Interface, flag: &str) -> Option<bool> {
    Some(match flag {
        "up" => it.is_up,
        "down" => !it.is_up,
        "loopback" => it.ip.is_loopback(),
        "forwardable" => it.is_forwardable(),
        "link-local unicast" => it.is_link_local(),
        "global unicast" => !it.ip.is_loopback() && !it.is_link_local(),
        _ => return None,
    })
}

fn sort<'a>(mut list: Interfaces<'a>, keys: &str) -> Result<Interfaces<'a>, Error> {
    // The sort is stable, so the key that is applied last decides first.
    for key in keys.to_lowercase().rsplit(',').map(str::trim) {
        let compare: fn(&Interface, &Interface) -> Ordering = match key.trim_matches(['+', '-']) {
            "address" => |a, b| a.ip.cmp(&b.ip),
            "default" => |a, b| b.is_default.cmp(&a.is_default),
            "name" => |a, b| a.name.cmp(&b.name),
            "private" => |a, b| b.is_private().cmp(&a.is_private()),
            "size" => |a, b| a.prefix.cmp(&b.prefix),
            "type" => |a, b| a.ip.is_ipv6().cmp(&b.ip.is_ipv6()),
            _ => return Err(unsupported(&format!("sort {key}"))),
        };
        list.sort_by(|a, b| if key.starts_with('-') { compare(b, a) } else { compare(a, b) });
    }
    Ok(list)
}

fn unsupported(what: &str) -> Error {
    Error::Unsupported(what.to_owned())
}
