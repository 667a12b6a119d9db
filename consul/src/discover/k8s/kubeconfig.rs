//! Reads the current context of kubeconfig files. If several files set a value, the first one wins.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_norway::Value;

use super::access::{Access, Trust};
use crate::discover::DiscoverError;
use crate::discover::environment::{bad_file, read, read_token};
use crate::discover::fetch::{URL_RULE, Url};

/// A mapping in a file. Paths in it are relative to that file.
struct Section<'a> {
    file: &'a Path,
    value: Value,
}

pub(super) fn load(paths: &[PathBuf]) -> Result<Access, DiscoverError> {
    let files = paths.iter().map(|path| Section::of_file(path)).collect::<Result<Vec<_>, _>>()?;
    let Some(current) = files.iter().find(|file| file.text("current-context").is_some()) else {
        let problem = "the kubeconfig has no current-context; run `kubectl config use-context`";
        return Err(DiscoverError::Setup(problem.to_owned()));
    };
    let context = current.follow("current-context", "context", &files)?;
    let cluster = context.follow("cluster", "cluster", &files)?;
    cluster.refuse(&["proxy-url"], "let serin reach the server directly")?;
    let server = cluster.text("server").and_then(|text| Url::parse(&text));
    let mut access = Access {
        server: server.ok_or_else(|| cluster.bad(format!("server {URL_RULE}")))?,
        server_name: cluster.text("tls-server-name"),
        trust: match cluster.pem("certificate-authority")? {
            Some(pem) => Trust::Pem(pem),
            None if cluster.value["insecure-skip-tls-verify"] == true => Trust::Anyone,
            None => Trust::System,
        },
        token: None,
        identity: None,
    };
    if context.text("user").is_some() {
        let user = context.follow("user", "user", &files)?;
        let unsupported = ["exec", "auth-provider", "username", "as"];
        user.refuse(&unsupported, "give the user a token, tokenFile or client certificate")?;
        access.token = match user.path("tokenFile") {
            Some(path) => Some(read_token(&path)?),
            None => user.text("token"),
        };
        access.identity = match (user.pem("client-certificate")?, user.pem("client-key")?) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(user.bad("client-certificate and client-key go together".to_owned())),
        };
    }
    Ok(access)
}

impl<'a> Section<'a> {
    fn of_file(file: &'a Path) -> Result<Self, DiscoverError> {
        // The parser's own message can quote a secret.
        let value = serde_norway::from_str(&read(file)?).map_err(|error| {
            let line = error.location().map(|at| format!(" (line {})", at.line()));
            bad_file(file, format!("it is not valid YAML{}", line.unwrap_or_default()))
        })?;
        Ok(Self { file, value })
    }

    /// Returns the context, cluster or user that `key` names.
    fn follow(&self, key: &str, kind: &str, files: &[Self]) -> Result<Self, DiscoverError> {
        let name = self.text(key).ok_or_else(|| self.bad(format!("the context has no {key}")))?;
        let found = files.iter().find_map(|Self { file, value }| {
            let entries = value[format!("{kind}s")].as_sequence()?;
            let entry =
                entries.iter().find(|entry| text(&entry["name"]).as_ref() == Some(&name))?;
            Some(Self { file, value: entry[kind].clone() })
        });
        found.ok_or_else(|| self.bad(format!("there is no {kind} {name:?}")))
    }

    fn text(&self, key: &str) -> Option<String> {
        text(&self.value[key])
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        Some(self.file.parent()?.join(self.text(key)?))
    }

    /// Reads PEM from `KEY-data`, or else from the file that `KEY` names.
    fn pem(&self, key: &str) -> Result<Option<String>, DiscoverError> {
        let Some(data) = self.text(&format!("{key}-data")) else {
            return self.path(key).map(|path| read(&path)).transpose();
        };
        let bytes = BASE64_STANDARD
            .decode(data.split_whitespace().collect::<String>())
            .map_err(|_| self.bad(format!("{key}-data is not base64")))?;
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn refuse(&self, keys: &[&str], advice: &str) -> Result<(), DiscoverError> {
        match keys.iter().find(|key| self.value[**key].is_mapping() || self.text(key).is_some()) {
            Some(key) => Err(self.bad(format!("`{key}` is not supported; {advice}"))),
            None => Ok(()),
        }
    }

    fn bad(&self, problem: String) -> DiscoverError {
        bad_file(self.file, problem)
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.trim().is_empty() => Some(text.trim().to_owned()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}
