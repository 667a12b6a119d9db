//! Decodes the HTTP API's JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::error::Error;
use crate::query::NoRows;
use crate::records::{Catalog, Instance, KvEntry, Registration};
use crate::session::Locks;
use crate::wire;

/// Data that can be decoded from a JSON reply. Its default value stands for an empty reply.
pub(crate) trait FromJson: Default {
    fn from_json(body: &[u8]) -> Result<Self, Error>;
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    key: Option<String>,
    value: Option<String>,
    modify_index: Option<u64>,
    session: Option<String>,
}

impl FromJson for Vec<KvEntry> {
    fn from_json(body: &[u8]) -> Result<Self, Error> {
        let mut entries = Vec::new();
        for entry in parse::<Option<Vec<Option<Entry>>>>(body)?.into_iter().flatten().flatten() {
            let Some(key) = entry.key else { continue };
            // A skipped key would look like a deleted one, so the whole reply fails.
            let value = BASE64_STANDARD
                .decode(entry.value.unwrap_or_default())
                .map_err(|_| Error::Unexpected(format!("the value of {key:?} is not base64")))?;
            entries.push(KvEntry { key, value, modify_index: entry.modify_index.unwrap_or(0) });
        }
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(entries)
    }
}

impl FromJson for Locks {
    fn from_json(body: &[u8]) -> Result<Self, Error> {
        let entries = parse::<Option<Vec<Option<Entry>>>>(body)?.into_iter().flatten().flatten();
        Ok(entries.filter_map(|entry| Some((entry.key?, entry.session))).collect())
    }
}

impl FromJson for Vec<String> {
    fn from_json(body: &[u8]) -> Result<Self, Error> {
        let mut names = parse::<Option<Self>>(body)?.unwrap_or_default();
        names.sort();
        Ok(names)
    }
}

impl FromJson for NoRows {
    fn from_json(_: &[u8]) -> Result<Self, Error> {
        Ok(Self)
    }
}

impl FromJson for Vec<Instance> {
    fn from_json(body: &[u8]) -> Result<Self, Error> {
        Vec::from_json(body).map(wire::instances)
    }
}

impl FromJson for Vec<Registration> {
    fn from_json(body: &[u8]) -> Result<Self, Error> {
        let entries = parse::<Option<Vec<&RawValue>>>(body)?.unwrap_or_default();
        let decode =
            |entry: &RawValue| serde_json::from_str(entry.get()).map_err(|error| error.to_string());
        Ok(wire::registrations(entries.into_iter().map(decode)))
    }
}

impl FromJson for Catalog {
    fn from_json(body: &[u8]) -> Result<Self, Error> {
        parse(body).map(wire::Services::into_catalog)
    }
}

pub(super) fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
    // serde's own message quotes the data, which may be secret.
    serde_json::from_slice(body).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        Error::Unexpected(format!("not Consul's JSON at line {line}, column {column}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::{Health, Weights};

    fn instances(json: &str) -> Vec<Instance> {
        Vec::from_json(json.as_bytes()).unwrap()
    }

    #[test]
    fn missing_null_and_unknown_fields_are_tolerated() {
        let found = instances(
            r#"[{"Node":{"Node":"n","Address":"h"},"New":[1],"Checks":null,
                "Service":{"ID":"a","Address":"","Tags":null,"Meta":{"k":null},"Weights":null}}]"#,
        );
        assert_eq!((&*found[0].address, found[0].port), ("h", 0));
        assert_eq!((found[0].weights, found[0].health), (Weights::default(), Health::Passing));
    }

    #[test]
    fn the_zone_is_that_of_the_locality_then_the_meta_then_the_node() {
        let (locality, meta) = (r#""Locality":{"Zone":"locality"}"#, r#""Meta":{"zone":"meta"}"#);
        let both = format!("{locality},{meta}");
        for (of_node, of_service, zone) in [
            (r#""Meta":{"zone":"node"}"#, &*both, Some("locality")),
            (locality, meta, Some("meta")),
            (&both, r#""Meta":{"zone":" "}"#, Some("locality")),
            (meta, r#""Locality":{"Zone":""}"#, Some("meta")),
            (r#""Meta":null"#, r#""Locality":null"#, None),
        ] {
            let json = format!(
                r#"[{{"Node":{{"Node":"n",{of_node}}},"Service":{{"ID":"a",{of_service}}}}}]"#
            );
            assert_eq!(instances(&json)[0].zone(), zone, "{json}");
        }
    }

    #[test]
    fn records_of_newer_and_older_versions_read_alike() {
        let old = r#"[{"Node":{"Node":"n","Address":"h"},"Service":{"Service":"web","Port":80}}]"#;
        let new = r#"[{"Node":{"Node":"n","Address":"h","PeerName":"","Locality":null},
            "Service":{"ID":"web","Port":80,"Weights":{"Passing":1,"Warning":1},"SocketPath":"",
                "Ports":[],"Locality":{"Region":"a"}},
            "Checks":[{"Status":"passing","Definition":{"Interval":"1s"},"ExposedPort":0}]}]"#;
        assert_eq!((instances(old).len(), instances(old)), (1, instances(new)));

        let keys = br#"[{"Key":"k","Value":null,"Partition":"default"},null,{"Flags":1}]"#;
        let key = KvEntry { key: "k".into(), value: Vec::new(), modify_index: 0 };
        assert_eq!(Vec::<KvEntry>::from_json(keys).unwrap(), [key]);
    }

    #[test]
    fn a_malformed_instance_is_skipped() {
        let found = instances(
            r#"[{"Service":{"Port":70000}},{"Service":{"Port":-1}},{"Service":{"Tags":3}},null,{},
                {"Service":{"ID":"b"}},{"Service":{"ID":"a"}}]"#,
        );
        assert_eq!(found.iter().map(|one| &*one.id).collect::<Vec<_>>(), ["a", "b"]);
    }

    #[test]
    fn the_worst_check_decides() {
        for (check, health) in [
            (r#"{"Status":"warning"}"#, Health::Warning),
            (r#"{"Status":"novel"}"#, Health::Critical),
            (r#"{"CheckID":"_node_maintenance","Status":"critical"}"#, Health::Maintenance),
            (r#"{"CheckID":"_service_maintenance:a"}"#, Health::Maintenance),
        ] {
            let json = format!(r#"[{{"Service":{{}},"Checks":[{check},{{"Status":"passing"}}]}}]"#);
            assert_eq!(instances(&json)[0].health, health);
        }
    }

    #[test]
    fn shuffled_catalog_tags_are_no_change() {
        let read = |json: &str| Catalog::from_json(json.as_bytes()).unwrap();
        assert_eq!(read(r#"{"a":["y","x"],"b":null}"#), read(r#"{"b":[],"a":["x","y"]}"#));
    }

    #[test]
    fn a_damaged_value_is_not_taken_for_a_deletion() {
        assert!(Vec::<KvEntry>::from_json(br#"[{"Key":"k","Value":"!"}]"#).is_err());
    }
}
